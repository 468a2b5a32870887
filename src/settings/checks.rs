//! Values that are each well-formed, but cannot work, alone or together.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{NetworkType, TunnelType};
use isospin_oslo::{config::DEFAULT, messaging::TransportUrl};
use isospin_store::DatabaseUrl;

use super::{
    AgentExtension, AuthStrategy, FirewallDriver,
    foreign::AUTH_TYPES,
    report::{Remark, Verdict},
    role::{Program, Role, SERVER},
    sections::Settings,
};

const LONGEST_DEVICE_NAME: usize = 15;
/// A group is one OpenFlow message.
const MOST_BALANCERS: usize = 1000;

pub(super) fn contradictions(settings: &Settings) -> Vec<Remark> {
    let mut checker = Checker { settings, remarks: Vec::new() };
    checker.bus();
    checker.notifications();
    checker.switch();
    checker.balancers();
    checker.placement();
    checker.fdb();
    checker.log();
    checker.namespaces();
    checker.api();
    checker.ml2();
    checker.router_kinds();
    checker.remarks
}

struct Checker<'a> {
    settings: &'a Settings,
    remarks: Vec<Remark>,
}

impl Checker<'_> {
    /// Blames an option unless `holds`. One that no role here reads, or that is already refused, is let be.
    fn require(&mut self, holds: bool, section: &str, option: &str, reason: impl Into<String>) {
        if let Some(entry) = self.settings.report.find(section, option).filter(|_| !holds) {
            let (section, option, origin) = (section.to_owned(), option.to_owned(), entry.origin.clone());
            let reason = reason.into();
            self.remarks.push(Remark { section, option, origin, verdict: Verdict::of_refusal(&reason), reason });
        }
    }

    fn bus(&mut self) {
        let Settings { common, rabbit, program, .. } = self.settings;
        let section = "oslo_messaging_rabbit";
        self.require(!common.host.is_empty(), DEFAULT, "host", "must not be empty");
        if program.has_any(SERVER) && common.uses_memory_bus() {
            return;
        }
        if let Err(error) = common.transport_url.expose().parse::<TransportUrl>() {
            self.require(false, DEFAULT, "transport_url", error.to_string());
        }
        let quorum = rabbit.rabbit_quorum_queue || rabbit.rabbit_transient_quorum_queue;
        self.require(!(quorum && rabbit.rabbit_ha_queues), section, "rabbit_ha_queues", "excludes quorum queues");
        self.require(
            !rabbit.rabbit_stream_fanout
                || (rabbit.rabbit_transient_quorum_queue && rabbit.rabbit_qos_prefetch_count > 0),
            section,
            "rabbit_stream_fanout",
            "needs rabbit_transient_quorum_queue and a rabbit_qos_prefetch_count above 0",
        );
    }

    fn notifications(&mut self) {
        let Settings { common, notifications, .. } = self.settings;
        let section = "oslo_messaging_notifications";
        if !notifications.use_broker() {
            return;
        }
        self.require(!notifications.topics.is_empty(), section, "topics", "needs at least one topic");
        let Some(url) = &notifications.transport_url else {
            let reason = "nothing listens on the bus in memory; name a broker in this section's transport_url";
            return self.require(!common.uses_memory_bus(), section, "driver", reason);
        };
        if let Err(error) = url.expose().parse::<TransportUrl>() {
            self.require(false, section, "transport_url", error.to_string());
        }
    }

    fn switch(&mut self) {
        let Settings { agent, ovs, .. } = self.settings;
        let endpoint = ovs.local_ip.is_some_and(|address| !address.is_unspecified());
        let misspelt = self.settings.report.find("ovs", "local_ip").is_none();
        self.require(
            agent.tunnel_types.is_empty() || endpoint || misspelt,
            "agent",
            "tunnel_types",
            "needs an address in [ovs] local_ip",
        );
        self.require(
            !agent.enable_distributed_routing || agent.tunnel_types.is_empty() || agent.l2_population,
            "agent",
            "enable_distributed_routing",
            "with tunnel_types, needs l2_population",
        );
        let connection = ovs.ovsdb_connection.parse::<isospin_ovs::Endpoint>().is_ok();
        self.require(connection, "ovs", "ovsdb_connection", "isospin supports unix:PATH and tcp:HOST:PORT");

        let own = [("integration_bridge", &ovs.integration_bridge), ("tunnel_bridge", &ovs.tunnel_bridge)];
        let mapped = ovs.bridge_mappings.values().map(|bridge| ("bridge_mappings", bridge));
        let mut seen = BTreeSet::new();
        for (option, bridge) in own.into_iter().chain(mapped) {
            let plain = !bridge.contains(|c: char| c.is_whitespace() || c == '/' || c == ':');
            let valid = plain && (1..=LONGEST_DEVICE_NAME).contains(&bridge.len());
            let rule = "a bridge's name has 1 to 15 characters, without spaces, '/' or ':'";
            self.require(valid, "ovs", option, format!("{bridge:?}: {rule}"));
            self.require(seen.insert(bridge), "ovs", option, format!("bridge {bridge} is used twice"));
        }
    }

    fn balancers(&mut self) {
        let Settings { agent, ovs, isospin, .. } = self.settings;
        let (option, balancers) = ("idc_lb_vxlan_remote_ips", &ovs.idc_lb_vxlan_remote_ips);
        if balancers.is_empty() {
            return;
        }
        self.require(
            agent.tunnel_types.contains(&TunnelType::Vxlan),
            "ovs",
            option,
            "needs vxlan in [agent] tunnel_types",
        );
        self.require(agent.answers_arp(), "ovs", option, "needs [agent] l2_population and arp_responder");
        self.require(
            balancers.len() <= MOST_BALANCERS,
            "ovs",
            option,
            format!("at most {MOST_BALANCERS} fit in a group"),
        );
        for address in balancers {
            let remote = !address.is_unspecified() && !address.is_multicast() && ovs.local_ip != Some(*address);
            self.require(remote, "ovs", option, format!("{address} is not another host's address"));
            let reachable = ovs.local_ip.is_none_or(|local| local.is_ipv4() == address.is_ipv4());
            self.require(reachable, "ovs", option, format!("{address} and local_ip are of different IP versions"));
        }
        self.require(!ovs.to_idc_lb_hash_fields.is_empty(), "ovs", "to_idc_lb_hash_fields", "needs at least one field");
        self.require(!isospin.vip_device_owners.is_empty(), "isospin", "vip_device_owners", "needs at least one owner");
    }

    fn placement(&mut self) {
        let Settings { common, ovs, placement, .. } = self.settings;
        let mut providers: BTreeSet<_> = ovs.bridge_mappings.values().collect();
        providers.insert(&placement.tunnelled_network_rp_name);
        for name in ovs.resource_provider_bandwidths.iter().map(|capacity| &capacity.name) {
            let reason = format!("{name} is named twice, or is not a bridge of bridge_mappings");
            self.require(providers.remove(name), "ovs", "resource_provider_bandwidths", reason);
        }
        let directed = &ovs.resource_provider_packet_processing_with_direction;
        let undirected = &ovs.resource_provider_packet_processing_without_direction;
        for (option, names) in [
            ("resource_provider_packet_processing_with_direction", Vec::from_iter(directed.iter().map(|it| &it.name))),
            ("resource_provider_packet_processing_without_direction", undirected.iter().map(|it| &it.name).collect()),
        ] {
            let mut seen = BTreeSet::new();
            for name in names.into_iter().map(|name| if name.is_empty() { &common.host } else { name }) {
                self.require(seen.insert(name), "ovs", option, format!("hypervisor {name} is named twice"));
            }
        }
        self.require(
            directed.is_empty() || undirected.is_empty(),
            "ovs",
            "resource_provider_packet_processing_with_direction",
            "excludes resource_provider_packet_processing_without_direction",
        );
        for (option, fields) in [
            ("resource_provider_inventory_defaults", &ovs.resource_provider_inventory_defaults),
            (
                "resource_provider_packet_processing_inventory_defaults",
                &ovs.resource_provider_packet_processing_inventory_defaults,
            ),
        ] {
            for (field, &value) in fields {
                let whole = ["min_unit", "max_unit", "reserved", "step_size"].contains(&field.as_str());
                let in_range = value.is_finite() && value >= 0.0;
                let valid = in_range && (field == "allocation_ratio" || (whole && value.fract() == 0.0));
                let rule = "expected allocation_ratio, or a whole min_unit, max_unit, reserved or step_size, from 0 up";
                self.require(valid, "ovs", option, format!("{field}:{value}: {rule}"));
            }
        }
    }

    fn fdb(&mut self) {
        let Settings { agent, fdb, .. } = self.settings;
        if agent.extensions.contains(&AgentExtension::Fdb) {
            let is_mapped = self.settings.has_role(Role::Ovs) && !fdb.shared_physical_device_mappings.is_empty();
            let rule = "fdb is the OVS agent's, and needs [fdb] shared_physical_device_mappings";
            self.require(is_mapped, "agent", "extensions", rule);
        }
    }

    fn log(&mut self) {
        let Settings { agent, securitygroup, .. } = self.settings;
        if agent.extensions.contains(&AgentExtension::Log) {
            let filters = securitygroup.enable_security_group && securitygroup.firewall_driver != FirewallDriver::Noop;
            let rule = "log is the OVS agent's, and needs security groups and a [securitygroup] firewall_driver";
            self.require(self.settings.has_role(Role::Ovs) && filters, "agent", "extensions", rule);
        }
    }

    fn namespaces(&mut self) {
        let unmet = self.settings.agent.extensions.contains(&AgentExtension::Qos) && !self.settings.has_role(Role::Ovs);
        self.require(!unmet, "agent", "extensions", "qos is the OVS agent's; routers have fip_qos and gateway_ip_qos");
        let Settings { l3, metadata_rate_limiting: limits, .. } = self.settings;
        let spaced = u64::from(l3.min_rtr_adv_interval) * 4 <= u64::from(l3.max_rtr_adv_interval) * 3;
        self.require(spaced, DEFAULT, "min_rtr_adv_interval", "must be at most three quarters of max_rtr_adv_interval");
        // keepalived's syntax has no way to quote these that a stock peer would read alike.
        let is_plain = |letter: char| letter.is_ascii_graphic() && !"\"'\\#!{}".contains(letter);
        let is_usable =
            l3.ha_vrrp_auth_password.as_ref().is_none_or(|password| password.expose().chars().all(is_plain));
        self.require(
            is_usable,
            DEFAULT,
            "ha_vrrp_auth_password",
            "must be ASCII without spaces, quotes, \\, #, ! or braces",
        );
        // keepalived.conf names the health check by its path, inside two pairs of quotes.
        let breaks_out = |letter: char| letter.is_control() || "\"'\\#!$".contains(letter);
        self.require(
            l3.ha_vrrp_health_check_interval.is_zero() || !l3.ha_confs_path.to_string_lossy().contains(breaks_out),
            DEFAULT,
            "ha_confs_path",
            "with ha_vrrp_health_check_interval, must have no control characters, quotes, \\, #, ! or $",
        );
        for (option, reason) in l3.ha_refusals() {
            self.require(false, DEFAULT, option, reason);
        }
        let versions = limits.ip_versions.iter().all(|version| matches!(version, 4 | 6));
        self.require(versions, "metadata_rate_limiting", "ip_versions", "expected 4, 6 or both");
        let host = &self.settings.metadata.nova_metadata_host;
        let is_name = !host.is_empty() && host.chars().all(|letter| letter.is_alphanumeric() || "-._".contains(letter));
        self.require(
            is_name || host.parse::<IpAddr>().is_ok(),
            DEFAULT,
            "nova_metadata_host",
            "expected a host's name or address, with no scheme or port",
        );
    }

    fn router_kinds(&mut self) {
        let server = &self.settings.server;
        self.require(
            server.enable_dvr || !server.router_distributed,
            DEFAULT,
            "router_distributed",
            "needs enable_dvr",
        );
        let cidr = server.l3_ha_net_cidr;
        let usable = cidr.trunc() == cidr && cidr.prefix_len() <= 30;
        self.require(usable, DEFAULT, "l3_ha_net_cidr", "must be a network's address, and /30 or larger");
        let typed = server.l3_ha_network_physical_name.is_none() || server.l3_ha_network_type.is_some();
        self.require(typed, DEFAULT, "l3_ha_network_physical_name", "needs l3_ha_network_type");
    }

    fn api(&mut self) {
        let Settings { server, program, keystone, nova, ironic, ironic_account, database, .. } = self.settings;
        if !self.settings.has_role(Role::Server) {
            return;
        }
        let host = &server.bind_host;
        let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let implied = *program == Program::Standalone && !self.settings.report.is_given(DEFAULT, "auth_strategy");
        self.require(
            loopback || !(implied && server.auth_strategy == AuthStrategy::NoAuth),
            DEFAULT,
            "bind_host",
            "would let the network act as admin; set auth_strategy to keystone, or to noauth if that is intended",
        );
        if server.auth_strategy == AuthStrategy::Keystone {
            let section = keystone.auth_section.as_deref().unwrap_or("keystone_authtoken");
            let lack = keystone.lack().map(|lack| format!("keystone needs {lack} in [{section}]"));
            self.require(lack.is_none(), DEFAULT, "auth_strategy", lack.unwrap_or_default());
        }
        if let Some(lack) = nova.lack() {
            self.require(nova.auth_url.is_none(), "nova", "auth_url", format!("logging in also needs {lack}"));
        }
        if ironic.enable_notifications {
            let section = ironic_account.auth_section.as_deref().unwrap_or("ironic");
            let lack = ironic_account.lack().map(|lack| format!("needs {lack} in [{section}]"));
            self.require(lack.is_none(), "ironic", "enable_notifications", lack.unwrap_or_default());
            let is_known = ironic.auth_type.as_deref().is_none_or(|name| AUTH_TYPES.contains(&name));
            self.require(is_known, "ironic", "auth_type", format!("isospin supports {}", AUTH_TYPES.join(", ")));
        }
        if let Err(error) = database.connection.expose().parse::<DatabaseUrl>() {
            self.require(false, "database", "connection", error.to_string());
        }
        let certified = server.ssl_cert_file.is_some();
        self.require(!server.use_ssl || certified, DEFAULT, "use_ssl", "needs [ssl] cert_file");
        self.require(!server.base_mac.is_multicast(), DEFAULT, "base_mac", "must not be a multicast address");
    }

    fn ml2(&mut self) {
        let ml2 = &self.settings.ml2;
        self.require(matches!(ml2.overlay_ip_version, 4 | 6), "ml2", "overlay_ip_version", "expected 4 or 6");
        // A wrong list of drivers has fallen back to all of them, so it adds no remark here.
        let wanted = ml2.project_network_types.iter().map(|kind| ("project_network_types", kind));
        for (option, kind) in wanted.chain(ml2.external_network_type.iter().map(|kind| ("external_network_type", kind)))
        {
            self.require(ml2.type_drivers.contains(kind), "ml2", option, format!("{kind} is not in type_drivers"));
        }
        for (kind, section, option, ranges) in [
            (NetworkType::Vxlan, "ml2_type_vxlan", "vni_ranges", &ml2.vxlan_vni_ranges),
            (NetworkType::Gre, "ml2_type_gre", "tunnel_id_ranges", &ml2.gre_id_ranges),
            (NetworkType::Geneve, "ml2_type_geneve", "vni_ranges", &ml2.geneve_vni_ranges),
        ] {
            let fits = ranges.iter().all(|range| *range.start() >= 1 && *range.end() <= kind.highest_id());
            self.require(fits, section, option, format!("{kind} ids go from 1 to {}", kind.highest_id()));
        }
    }
}
