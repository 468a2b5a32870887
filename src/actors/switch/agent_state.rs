//! What the agent tells the server about itself.

use std::collections::BTreeMap;

use isospin_ovs::OpenVswitch;
use serde_json::{Map, Value, json};

use super::layout;
use crate::{
    actors::cache,
    host,
    msgs::agent::{AgentState, OVS_AGENT},
    settings::{AgentExtension, Capacity, FirewallDriver, Role, Settings},
};

pub(super) fn describe(settings: &Settings, switch: &OpenVswitch) -> AgentState {
    let mut configurations = configurations(settings);
    let capabilities = json!({ "datapath_types": switch.datapath_types, "iface_types": switch.iface_types });
    configurations.insert("ovs_capabilities".to_owned(), capabilities);
    AgentState {
        agent_type: OVS_AGENT.to_owned(),
        binary: Role::Ovs.stock_program().to_owned(),
        host: settings.common.host.clone(),
        topic: "N/A".to_owned(),
        configurations,
        resource_versions: Some(cache::endpoints::resource_versions()),
        ..AgentState::default()
    }
}

fn configurations(settings: &Settings) -> Map<String, Value> {
    let Settings { common, agent, ovs, securitygroup, .. } = settings;
    let hybrid = securitygroup.enable_security_group && securitygroup.firewall_driver == FirewallDriver::IptablesHybrid;
    let own = [AgentExtension::Qos, AgentExtension::Fdb, AgentExtension::Log, AgentExtension::LocalIp];
    let extensions =
        Vec::from_iter(agent.extensions.iter().filter(|name| own.contains(name)).map(AgentExtension::to_string));
    let providers = ovs.bridge_mappings.values().chain([&settings.placement.tunnelled_network_rp_name]);
    let usual = &ovs.resource_provider_default_hypervisor.clone().unwrap_or_else(host::name::hypervisor);
    let hypervisors: BTreeMap<_, _> =
        providers.map(|name| (name, ovs.resource_provider_hypervisors.get(name).unwrap_or(usual))).collect();
    let both_ways = ["egress", "ingress"];
    let Value::Object(configurations) = json!({
        "integration_bridge": ovs.integration_bridge,
        "bridge_mappings": ovs.bridge_mappings,
        "datapath_type": layout::datapath_type(settings),
        "tunnel_types": agent.tunnel_types,
        "tunneling_ip": ovs.local_ip,
        "l2_population": agent.l2_population,
        "arp_responder_enabled": agent.answers_arp(),
        "enable_distributed_routing": agent.enable_distributed_routing,
        "in_distributed_mode": false,
        "baremetal_smartnic": false,
        "ovs_hybrid_plug": hybrid,
        "vhostuser_socket_dir": ovs.vhostuser_socket_dir,
        "extensions": extensions,
        "devices": 0,
        "log_agent_heartbeats": agent.log_agent_heartbeats,
        "resource_provider_hypervisors": hypervisors,
        "resource_provider_bandwidths": capacities(&ovs.resource_provider_bandwidths, both_ways, &common.host),
        "resource_provider_inventory_defaults": inventory(&ovs.resource_provider_inventory_defaults),
        "resource_provider_packet_processing_with_direction":
            capacities(&ovs.resource_provider_packet_processing_with_direction, both_ways, &common.host),
        "resource_provider_packet_processing_without_direction":
            capacities(&ovs.resource_provider_packet_processing_without_direction, ["any"], &common.host),
        "resource_provider_packet_processing_inventory_defaults":
            inventory(&ovs.resource_provider_packet_processing_inventory_defaults),
    }) else {
        unreachable!("the literal is an object")
    };
    configurations
}

/// A capacity without a name is this host's.
fn capacities<const N: usize>(capacities: &[Capacity<N>], directions: [&str; N], host: &str) -> Value {
    let entry = |Capacity { name, amounts }: &Capacity<N>| {
        let amounts: Value = directions.into_iter().zip(*amounts).collect();
        (if name.is_empty() { host.to_owned() } else { name.clone() }, amounts)
    };
    capacities.iter().map(entry).collect()
}

/// Placement takes a fraction only for the allocation ratio.
fn inventory(fields: &BTreeMap<String, f64>) -> Value {
    let typed = |name: &str, value: f64| if name == "allocation_ratio" { json!(value) } else { json!(value as u64) };
    fields.iter().map(|(name, &value)| (name.clone(), typed(name, value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_are_reported_as_placement_takes_them() {
        let reported = configurations(&Settings::for_tests(
            "[DEFAULT]\nhost = node1\n[ovs]\nbridge_mappings = physnet1:br-ex\n\
             resource_provider_bandwidths = br-ex:1000:\n\
             resource_provider_hypervisors = br-ex:other\n\
             resource_provider_default_hypervisor = usual\n\
             resource_provider_packet_processing_without_direction = :500\n\
             resource_provider_inventory_defaults = allocation_ratio:1.5,reserved:10",
        ));
        let of = |name: &str| &reported[&format!("resource_provider_{name}")];
        assert_eq!(*of("bandwidths"), json!({"br-ex": {"egress": 1000, "ingress": null}}));
        assert_eq!(*of("hypervisors"), json!({"br-ex": "other", "rp_tunnelled": "usual"}));
        assert_eq!(*of("packet_processing_without_direction"), json!({"node1": {"any": 500}}));
        assert_eq!(*of("inventory_defaults"), json!({"allocation_ratio": 1.5, "reserved": 10}));
    }
}
