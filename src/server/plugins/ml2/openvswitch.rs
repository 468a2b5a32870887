//! The mechanism driver that binds a port to the live OVS agent on its host.

use serde_json::{Map, Value, json};

use super::drivers::{MechanismDriver, Plug};
use crate::{
    api::Result,
    msgs::trunk,
    server::{
        framework::Context,
        records::{Agent, Binding, Network, Port, TrunkRole, VifType, lists},
    },
    settings::Settings,
};

pub(super) struct OpenVswitch;

impl MechanismDriver for OpenVswitch {
    fn name(&self) -> &'static str {
        "openvswitch"
    }

    fn bind(&self, cx: &Context, port: &Port, binding: &Binding, network: &Network) -> Result<Option<Plug>> {
        let supported = matches!(binding.vnic_type.as_str(), "normal" | "vdpa") || binding.is_offloaded();
        if cx.settings.ml2.ovs_prohibited_vnic_types.iter().any(|kind| kind.to_string() == binding.vnic_type) {
            return Ok(None);
        }
        let Some(agent) = Agent::switch_on(cx, &binding.host)?.filter(|agent| supported && agent.is_alive(cx)) else {
            return Ok(None);
        };
        let segment = network.segments.iter().find(|candidate| agent.reaches(&candidate.segment));
        Ok(segment.map(|segment| {
            let (vif_type, vif_details) = vif(&agent, port, binding, cx.settings);
            Plug { segment: segment.clone(), vif_type, vif_details }
        }))
    }
}

/// How Nova is to plug the port in.
fn vif(agent: &Agent, port: &Port, binding: &Binding, settings: &Settings) -> (VifType, Map<String, Value>) {
    let datapath = agent.setting("datapath_type").as_str().unwrap_or("system");
    let offers = |interface_type| lists(&agent.setting("ovs_capabilities")["iface_types"], interface_type);
    let dpdk = datapath == "netdev" && (offers("dpdkvhostuser") || offers("dpdkvhostuserclient"));
    let (vif_type, details) = if dpdk && binding.vnic_type != "direct" {
        let directory = agent.setting("vhostuser_socket_dir").as_str().unwrap_or("/var/run/openvswitch");
        let details = json!({
            "port_filter": false,
            "ovs_hybrid_plug": false,
            "vhostuser_mode": if offers("dpdkvhostuserclient") { "server" } else { "client" },
            "vhostuser_ovs_plug": true,
            "vhostuser_socket": format!("{}/vhu{:.11}", directory.trim_end_matches('/'), port.id.to_string()),
        });
        (VifType::Vhostuser, details)
    } else {
        let hybrid = agent.setting("ovs_hybrid_plug").as_bool().unwrap_or(false);
        let mut details =
            json!({"port_filter": settings.securitygroup.enable_security_group, "ovs_hybrid_plug": hybrid});
        // With a tap from os-vif, a live migration's target has its flows before QEMU starts there.
        if settings.ml2.ovs_create_tap && !hybrid && binding.vnic_type != "direct" {
            details["ovs_create_tap"] = true.into();
        }
        (VifType::Ovs, details)
    };
    let mut details = details.as_object().cloned().unwrap_or_default();
    details.insert("connectivity".into(), "l2".into());
    details.insert("datapath_type".into(), datapath.into());
    let bridge = match port.trunk {
        Some(TrunkRole::Parent(id)) => Some(trunk::bridge_name(id)),
        _ => agent.setting("integration_bridge").as_str().map(str::to_owned),
    };
    details.extend(bridge.map(|name| ("bridge_name".into(), name.into())));
    (vif_type, details)
}
