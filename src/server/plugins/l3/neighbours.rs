//! Tells distributed routers the MAC of each address on their subnets. They cannot ask: every host's part of a router
//! has the same MAC, so an answer would stay on the host that gave it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, SubnetId};
use isospin_store::Change;

use super::host_bindings;
use crate::{
    api::Result,
    msgs::{
        Method, Target,
        l3::{AddArpEntry, ArpChange, ArpEntry, DelArpEntry, single_address},
        topics::L3_AGENT,
    },
    server::{
        framework::{
            Changes, Context,
            outbox::{
                self,
                renewal::{self, Renewer},
            },
        },
        records::{Port, Subnet, address_number},
    },
};

type Entries = BTreeSet<(SubnetId, IpAddr, Mac)>;

/// An unbound port only reserves an address, which another port may use as an allowed pair.
pub(crate) fn is_neighbour(port: &Port) -> bool {
    port.binding().level.is_some() && !port.is_router_interface()
}

fn entries(cx: &Context, port: Option<&Port>) -> Result<Entries> {
    let Some(port) = port.filter(|port| is_neighbour(port)) else { return Ok(BTreeSet::new()) };
    let mut entries: BTreeSet<_> =
        port.fixed_ips.iter().map(|ip| (ip.subnet_id, ip.ip_address, port.mac_address)).collect();
    if port.admin_state_up && !port.allowed_address_pairs.is_empty() {
        let subnets = cx.find(Subnet::BY_NETWORK_ID, port.network_id)?;
        entries.extend(port.allowed_address_pairs.iter().filter_map(|pair| {
            let address = single_address(&pair.ip_address)?;
            Some((subnets.iter().find(|subnet| subnet.cidr.contains(&address))?.id, address, pair.mac_address))
        }));
    }
    Ok(entries)
}

/// The ids of the ports that have the address as a fixed IP or as a pair.
fn listers(cx: &Context, subnet: SubnetId, address: IpAddr) -> Result<Vec<String>> {
    let Some(network) = cx.shared::<Subnet>(subnet)?.map(|subnet| subnet.network_id) else { return Ok(Vec::new()) };
    let mut ids = cx.find_ids(Port::BY_PAIR, [Port::pair_key(network, address)])?;
    ids.extend(cx.holder(&Port::address_space(subnet), address_number(address))?);
    Ok(ids)
}

/// The entries that ports still have for addresses that `gone` names as pairs.
fn survivors(cx: &Context, changes: &[Change<Port>], gone: &Entries) -> Result<Entries> {
    let pairs = changes.iter().filter_map(|change| change.before.as_ref()).flat_map(|port| &port.allowed_address_pairs);
    let paired: BTreeSet<_> = pairs.filter_map(|pair| single_address(&pair.ip_address)).collect();
    let places: BTreeSet<_> = gone.iter().filter(|it| paired.contains(&it.1)).map(|it| (it.0, it.1)).collect();
    let mut ids = BTreeSet::new();
    for &(subnet, address) in &places {
        ids.extend(listers(cx, subnet, address)?);
    }
    let mut survivors = Entries::new();
    for port in cx.get_many::<Port>(ids)? {
        survivors.extend(entries(cx, Some(&port))?.into_iter().filter(|it| places.contains(&(it.0, it.1))));
    }
    Ok(survivors)
}

/// The MACs that the address has now. The ports that give them cannot change before this transaction ends.
fn macs_at(cx: &Context, subnet: SubnetId, address: IpAddr) -> Result<BTreeSet<Mac>> {
    let mut macs = BTreeSet::new();
    for id in listers(cx, subnet, address)? {
        let entries = entries(cx, cx.lock_shared::<Port>(id)?.as_ref())?;
        macs.extend(entries.into_iter().filter(|it| (it.0, it.1) == (subnet, address)).map(|it| it.2));
    }
    Ok(macs)
}

pub(super) const RENEWER: Renewer = Renewer(&[AddArpEntry::NAME, DelArpEntry::NAME], |cx, old| {
    let entry = renewal::arguments::<AddArpEntry>(old)?.payload.arp_table;
    let macs = macs_at(cx, entry.subnet_id, entry.ip_address)?;
    // A stock agent removes an address's entry whatever MAC it is told.
    let holds = if old.method == AddArpEntry::NAME { macs.contains(&entry.mac_address) } else { macs.is_empty() };
    Ok(renewal::repeat_if(holds, old))
});

pub(super) fn notify(cx: &Context, changes: &Changes) -> Result<()> {
    let ports = changes.of::<Port>()?;
    let (mut gone, mut new) = (Entries::new(), Entries::new());
    for change in ports.iter() {
        let (before, after) = (entries(cx, change.before.as_ref())?, entries(cx, change.after.as_ref())?);
        gone.extend(&before - &after);
        new.extend(&after - &before);
    }
    let mut routers = BTreeMap::new();
    for subnet in gone.iter().chain(&new).map(|entry| entry.0).collect::<BTreeSet<_>>() {
        routers.insert(subnet, host_bindings::routers_of(cx, [subnet])?);
    }
    let routers_of = |subnet| routers.get(&subnet).into_iter().flatten();
    gone.retain(|entry| routers_of(entry.0).next().is_some());

    // Two ports may list one pair, MAC address and all. And a stock agent removes an address's entry whatever MAC
    // address it is told, so the others that list the address follow.
    let survivors = survivors(cx, &ports, &gone)?;
    let gone = &gone - &survivors;
    let removed: BTreeSet<_> = gone.iter().map(|entry| (entry.0, entry.1)).collect();
    new.extend(survivors.into_iter().filter(|entry| removed.contains(&(entry.0, entry.1))));

    let payloads = |entries: Entries| {
        entries.into_iter().flat_map(|(subnet_id, ip_address, mac_address)| {
            let arp_table = ArpEntry { ip_address, mac_address, subnet_id };
            routers_of(subnet_id)
                .map(move |router| (&router.meta.project_id, ArpChange { router_id: router.id, arp_table }))
        })
    };
    for (project, payload) in payloads(gone) {
        outbox::cast_for(cx, &format!("{project}/arp"), Target::fanout(L3_AGENT), &DelArpEntry { payload })?;
    }
    for (project, payload) in payloads(new) {
        outbox::cast_for(cx, &format!("{project}/arp"), Target::fanout(L3_AGENT), &AddArpEntry { payload })?;
    }
    Ok(())
}
