//! Tells distributed routers the MAC of each address on their subnets. They cannot ask: every host's part of a router
//! has the same MAC, so an answer would stay on the host that gave it.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{Mac, SubnetId};
use isospin_store::Change;

use super::outposts;
use crate::{
    msgs::{
        Target,
        l3::{AddArpEntry, ArpChange, ArpEntry, DelArpEntry, single_address},
        topics::L3_AGENT,
    },
    server::{
        Context, Result, notify,
        records::{Port, Subnet},
    },
};

/// An unbound port only reserves an address, which another port may use as an allowed pair.
pub(crate) fn is_neighbour(port: &Port) -> bool {
    port.binding().level.is_some() && !port.is_router_interface()
}

fn entries(cx: &Context, port: Option<&Port>) -> Result<BTreeSet<(SubnetId, IpAddr, Mac)>> {
    let Some(port) = port.filter(|port| is_neighbour(port)) else { return Ok(BTreeSet::new()) };
    let mut entries: BTreeSet<_> =
        port.fixed_ips.iter().map(|ip| (ip.subnet_id, ip.ip_address, port.mac_address)).collect();
    if port.admin_state_up && !port.allowed_address_pairs.is_empty() {
        let subnets = cx.find::<Subnet>("network_id", port.network_id)?;
        entries.extend(port.allowed_address_pairs.iter().filter_map(|pair| {
            let address = single_address(&pair.ip_address)?;
            Some((subnets.iter().find(|subnet| subnet.cidr.contains(&address))?.id, address, pair.mac_address))
        }));
    }
    Ok(entries)
}

pub(crate) fn follow_ports(cx: &Context, changes: &[Change<Port>]) -> Result<()> {
    let (mut gone, mut new) = (BTreeSet::new(), BTreeSet::new());
    for change in changes {
        let (before, after) = (entries(cx, change.before.as_ref())?, entries(cx, change.after.as_ref())?);
        gone.extend(&before - &after);
        new.extend(&after - &before);
    }
    for subnet in gone.iter().chain(&new).map(|entry| entry.0).collect::<BTreeSet<_>>() {
        for router in outposts::routers_of(cx, [subnet])? {
            let payloads = |entries: &BTreeSet<(SubnetId, IpAddr, Mac)>| -> Vec<ArpChange> {
                let here = entries.iter().filter(|entry| entry.0 == subnet);
                here.map(|&(subnet_id, ip_address, mac_address)| ArpEntry { ip_address, mac_address, subnet_id })
                    .map(|arp_table| ArpChange { router_id: router.id, arp_table })
                    .collect()
            };
            for payload in payloads(&gone) {
                notify::cast(cx, Target::fanout(L3_AGENT), &DelArpEntry { payload })?;
            }
            for payload in payloads(&new) {
                notify::cast(cx, Target::fanout(L3_AGENT), &AddArpEntry { payload })?;
            }
        }
    }
    Ok(())
}
