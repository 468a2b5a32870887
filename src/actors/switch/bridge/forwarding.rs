//! Reads what an earlier agent had heard from l2population, which cannot be asked for again, out of its flows.

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::NetworkId;
use isospin_ovs::{Flow, Interface, OfPort, Ovsdb};

use crate::{
    actors::switch::rows,
    plan::{
        cache::Forwarding,
        flows::tunnel,
        wiring::{self, endpoint_of},
    },
    settings::Settings,
};

/// `flows` are the tunnel bridge's.
pub(super) fn recover(settings: &Settings, ovsdb: &Ovsdb, flows: &[Flow]) -> Vec<(NetworkId, Forwarding)> {
    let remote = |interface: &Interface| Some((interface.number()?, endpoint_of(interface)?.1));
    let remotes: BTreeMap<OfPort, IpAddr> =
        ovsdb.read(|replica| wiring::interfaces_on(replica, &settings.ovs.tunnel_bridge).filter_map(remote).collect());
    let mut by_vlan = tunnel::recover(flows);
    let mut recovered = Vec::new();
    for record in rows::vlan_records(ovsdb, &settings.ovs.integration_bridge) {
        let Some((network, found)) = record.network.zip(by_vlan.remove(&record.vlan.get())) else { continue };
        let forwarding = Forwarding {
            flood: found.flood.iter().filter_map(|port| remotes.get(port).copied()).collect(),
            unicast: found.unicast.iter().filter_map(|(&mac, port)| Some((mac, *remotes.get(port)?))).collect(),
            arp: found.arp.into_iter().map(|(address, mac)| (address.into(), mac)).collect(),
        };
        recovered.push((network, forwarding));
    }
    recovered
}
