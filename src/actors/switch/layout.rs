//! The bridges that the settings call for.

use std::net::SocketAddr;

use isospin_ovs::Map;

use crate::{
    actors::cache::OWN_PROBE_MS,
    plan::{
        flows::learned,
        wiring::{BridgeSetup, End, Pair, TunnelSetup, end_name},
    },
    settings::{DatapathType, Settings},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Integration,
    Tunnel,
    Physical,
}

pub(crate) struct BridgeSpec {
    pub kind: Kind,
    pub setup: BridgeSetup,
    /// Its link to the integration bridge.
    pub pair: Option<Pair>,
}

impl BridgeSpec {
    pub(crate) fn name(&self) -> &str {
        &self.setup.name
    }
}

pub(super) fn integration(settings: &Settings, controller: SocketAddr) -> BridgeSpec {
    let ovs = &settings.ovs;
    let learned = Some((learned::INTEGRATION, ovs.bridge_mac_table_size));
    let mut setup = BridgeSetup {
        snooping: Some(ovs.igmp_snooping_enable),
        learned,
        ..setup(settings, controller, &ovs.integration_bridge)
    };
    setup.other_config.extend(entries([("mcast-snooping-disable-flood-unregistered", !ovs.igmp_flood_unregistered)]));
    BridgeSpec { kind: Kind::Integration, setup, pair: None }
}

pub(super) fn physical(settings: &Settings, controller: SocketAddr, name: &str) -> BridgeSpec {
    let ends = pair(settings, name, end_name("int-", name), end_name("phy-", name));
    let ends = Pair { veth: settings.ovs.use_veth_interconnection, ..ends };
    let setup = BridgeSetup { create: false, ..setup(settings, controller, name) };
    BridgeSpec { kind: Kind::Physical, setup, pair: Some(ends) }
}

pub(crate) fn tunnel_setup(settings: &Settings) -> Option<TunnelSetup> {
    let Settings { ovs, agent, .. } = settings;
    let dscp = agent.dscp.filter(|&dscp| dscp != 0).map(|dscp| (dscp << 2).to_string());
    Some(TunnelSetup {
        bridge: ovs.tunnel_bridge.clone(),
        local_ip: ovs.local_ip.filter(|_| !agent.tunnel_types.is_empty())?,
        vxlan_udp_port: agent.vxlan_udp_port,
        dont_fragment: agent.dont_fragment,
        checksum: agent.tunnel_csum,
        tos: if agent.dscp_inherit { Some("inherit".to_owned()) } else { dscp },
        balancers: ovs.idc_lb_vxlan_remote_ips.iter().copied().collect(),
    })
}

pub(super) fn tunnels(settings: &Settings, controller: SocketAddr) -> Option<BridgeSpec> {
    let (ovs, tunnels) = (&settings.ovs, tunnel_setup(settings)?);
    let ends = pair(settings, &ovs.tunnel_bridge, ovs.int_peer_patch_port.clone(), ovs.tun_peer_patch_port.clone());
    let learned = Some((learned::TUNNEL, ovs.bridge_mac_table_size));
    let setup = BridgeSetup {
        hashing: !tunnels.balancers.is_empty(),
        learned,
        ..setup(settings, controller, &ovs.tunnel_bridge)
    };
    Some(BridgeSpec { kind: Kind::Tunnel, setup, pair: Some(ends) })
}

pub(super) fn datapath_type(settings: &Settings) -> &'static str {
    match settings.ovs.datapath_type {
        DatapathType::System => "system",
        DatapathType::Netdev => "netdev",
    }
}

fn setup(settings: &Settings, controller: SocketAddr, name: &str) -> BridgeSetup {
    let ovs = &settings.ovs;
    let table_size = ovs.bridge_mac_table_size.to_string();
    BridgeSetup {
        name: name.to_owned(),
        create: true,
        datapath_type: datapath_type(settings),
        controller,
        probe_ms: (ovs.of_inactivity_probe.as_secs() * 1000 + OWN_PROBE_MS) as i64,
        hashing: false,
        snooping: None,
        learned: None,
        other_config: entries([("disable-in-band", "true"), ("mac-table-size", &table_size)]),
    }
}

fn pair(settings: &Settings, bridge: &str, inner: String, outer: String) -> Pair {
    let ovs = &settings.ovs;
    let flooding = [("mcast-snooping-flood", ovs.igmp_flood), ("mcast-snooping-flood-reports", ovs.igmp_flood_reports)];
    Pair {
        inner: End { bridge: ovs.integration_bridge.clone(), name: inner },
        outer: End { bridge: bridge.to_owned(), name: outer },
        veth: false,
        inner_config: entries(flooding),
    }
}

fn entries<const N: usize>(entries: [(&str, impl ToString); N]) -> Map {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
}
