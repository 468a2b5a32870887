//! Which of the firewall's tracked connections must go because an address or a zone has changed hands.
//!
//! A record names its ends by address alone, so the next port with that address would be sent its replies whatever its
//! rules, and have its own TCP handshakes judged by the old sequence numbers. [`Zones`] follows who has which address,
//! and yields a [`Sweep`] for each zone in which that has changed.

pub(crate) mod shares;
mod sweep;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId};

use self::sweep::{AddressOwnership, Prefixes};
pub(crate) use self::{
    shares::{ConnectionOwners, Usage},
    sweep::Sweep,
};
use super::flows::LocalVlan;
use crate::msgs::objects::Port;

/// A zone forgets the other hosts' ports when it knows of more addresses than this.
const MOST_REMOTE: usize = 200_000;

type Addresses = BTreeMap<IpNet, AddressOwnership>;

/// `places` names a zone for a port just if the port is among that zone's `holders`.
#[derive(Default)]
pub(crate) struct Zones {
    zones: BTreeMap<LocalVlan, Zone>,
    /// The zone of each local port.
    places: BTreeMap<PortId, LocalVlan>,
    /// Counts changes, so that a sweep settles only those that it has seen.
    clock: u64,
}

/// `given`, each loss and each holder's gained addresses stay until a sweep that began after them has ended.
/// `gaining` names just the holders that have gained addresses.
struct Zone {
    network: NetworkId,
    /// When the network got the zone, until that has been emptied.
    given: Option<u64>,
    /// Boxed, since a map takes room for eleven, and a DHCP host has one port in each of many zones.
    holders: BTreeMap<PortId, Box<Holder>>,
    gaining: BTreeSet<PortId>,
    losses: Vec<Loss>,
    /// The last known owners of fixed IPs, on any host. Forwarding entries name no port.
    owners: BTreeMap<IpAddr, (Mac, Option<PortId>)>,
    heard_of: BTreeSet<PortId>,
}

/// A local port.
#[derive(Default)]
struct Holder {
    project: String,
    /// Addresses whose records are its own.
    settled: Addresses,
    /// Addresses that it may not use before a sweep, and when it last got one.
    gained: Addresses,
    gained_at: u64,
    /// Whether its addresses are in use on other hosts too, so that its coming and going is no change of owner.
    is_roaming: bool,
}

struct Loss {
    at: u64,
    /// The local port whose flows have to change first, or it would make new records.
    port: Option<PortId>,
    addresses: Addresses,
}

/// What a port's row in OVSDB says about its past in the zone.
pub(crate) enum ZoneRecord<'a> {
    /// It has just been plugged, or was in another zone.
    None,
    /// An agent that kept no record has wired it.
    Unrecorded,
    /// As [`Zones::record`] wrote it.
    Recorded(&'a str),
}

/// What a port has to do without until its zone has been swept.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Withheld {
    Nothing,
    Addresses(BTreeSet<IpNet>),
    Everything,
}

impl Zones {
    /// A network has come to the host. `is_new` unless a port's row says that the zone was the network's already.
    pub(crate) fn open(&mut self, vlan: LocalVlan, network: NetworkId, is_new: bool) {
        if is_new || self.zones.get(&vlan).is_none_or(|zone| zone.network != network) {
            self.clock += 1;
            self.places.retain(|_, place| *place != vlan);
            let zone = Zone {
                network,
                given: is_new.then_some(self.clock),
                holders: BTreeMap::new(),
                gaining: BTreeSet::new(),
                losses: Vec::new(),
                owners: BTreeMap::new(),
                heard_of: BTreeSet::new(),
            };
            self.zones.insert(vlan, zone);
        }
    }

    /// A port is about to be wired in a zone that is open. `record` counts only if it is not known to be there.
    pub(crate) fn arrive(&mut self, port: &Port, vlan: LocalVlan, is_roaming: bool, record: ZoneRecord) -> Withheld {
        if self.places.get(&port.id) != Some(&vlan) {
            self.leave(port.id);
        }
        let Some(zone) = self.zones.get_mut(&vlan) else { return Withheld::Nothing };
        self.places.insert(port.id, vlan);
        isospin_supervision::fault_point();
        let wanted = addresses(port);
        let holder = zone.holders.entry(port.id).or_insert_with(|| {
            let settled = match record {
                ZoneRecord::None => Addresses::new(),
                ZoneRecord::Unrecorded => wanted.clone(),
                ZoneRecord::Recorded(record) => read_record(port.id, record),
            };
            Box::new(Holder { project: port.project_id.clone(), settled, ..Holder::default() })
        });
        let gained =
            Addresses::from_iter(wanted.into_iter().filter(|(prefix, _)| !holder.settled.contains_key(prefix)));
        if gained.keys().any(|prefix| !holder.gained.contains_key(prefix)) {
            self.clock += 1;
            holder.gained_at = self.clock;
        }
        (holder.gained, holder.is_roaming) = (gained, is_roaming);
        if holder.gained.is_empty() {
            zone.gaining.remove(&port.id);
        } else {
            zone.gaining.insert(port.id);
        }
        match (holder.gained.is_empty(), holder.settled.is_empty()) {
            (true, _) => Withheld::Nothing,
            (false, false) => Withheld::Addresses(holder.gained.keys().copied().collect()),
            (false, true) => Withheld::Everything,
        }
    }

    /// The bridge has been given the port's flows, which are for no other addresses than these.
    pub(crate) fn wired(&mut self, port: &Port) {
        let Some(zone) = self.places.get(&port.id).and_then(|vlan| self.zones.get_mut(vlan)) else { return };
        let Some(holder) = zone.holders.get_mut(&port.id) else { return };
        let kept = addresses(port);
        let lost = Addresses::from_iter(holder.settled.extract_if(.., |prefix, _| !kept.contains_key(prefix)));
        for (prefix, ownership) in &mut holder.settled {
            *ownership = kept[prefix];
        }
        if !lost.is_empty() {
            self.clock += 1;
            zone.losses.push(Loss { at: self.clock, port: Some(port.id), addresses: lost });
        }
    }

    /// The port's flows have been withdrawn for good.
    pub(crate) fn leave(&mut self, port: PortId) {
        let Some(zone) = self.places.remove(&port).and_then(|vlan| self.zones.get_mut(&vlan)) else { return };
        zone.gaining.remove(&port);
        if let Some(holder) = zone.holders.remove(&port) {
            self.clock += 1;
            zone.losses.push(Loss { at: self.clock, port: Some(port), addresses: holder.moving(&holder.settled) });
        }
        if zone.holders.is_empty() {
            zone.owners.clear();
            zone.heard_of.clear();
        }
    }

    /// Every other port has left.
    pub(crate) fn retain(&mut self, ports: &BTreeSet<PortId>) {
        for port in Vec::from_iter(self.places.keys().copied().filter(|port| !ports.contains(port))) {
            self.leave(port);
        }
    }

    /// The server has told of a port, which may be on any host.
    pub(crate) fn hear(&mut self, port: &Port) {
        let is_local = self.places.contains_key(&port.id);
        let zones = self.zones.values_mut().filter(|zone| zone.network == port.network_id && !zone.holders.is_empty());
        for zone in zones {
            // An address of a port that has been heard of before, and was not among its addresses then, is new to it.
            let is_new = !zone.heard_of.insert(port.id) || has_no_connections(port);
            let mut moved = Vec::new();
            for &address in &port.fixed_ips {
                let has_moved = match zone.owners.insert(address, (port.mac, Some(port.id))) {
                    Some((_, Some(owner))) => owner != port.id,
                    Some((mac, None)) => mac != port.mac,
                    None => is_new,
                };
                moved.extend((has_moved && !is_local).then_some(address));
            }
            zone.lose_remote(moved, &mut self.clock);
        }
    }

    /// l2population says that these addresses are behind these MAC addresses on other hosts.
    pub(crate) fn hear_entries(&mut self, vlan: LocalVlan, entries: &BTreeMap<IpAddr, Mac>) {
        let Some(zone) = self.zones.get_mut(&vlan) else { return };
        let mut moved = Vec::new();
        for (&address, &mac) in entries {
            let owner = zone.owners.entry(address).or_insert((mac, None));
            // An entry may be older than what the server has said about a port.
            if owner.0 != mac && owner.1.is_none() {
                owner.0 = mac;
                moved.push(address);
            }
        }
        zone.lose_remote(moved, &mut self.clock);
    }

    pub(crate) fn is_withholding(&self, port: PortId) -> bool {
        self.holder(port).is_some_and(|holder| !holder.gained.is_empty())
    }

    /// What the port's row must say, so that the next agent can tell what has changed in between.
    pub(crate) fn record(&self, port: PortId) -> Option<String> {
        let words = self.holder(port)?.settled.iter().map(|(prefix, &ownership)| match ownership {
            AddressOwnership::Sole => format!(" {}", prefix.addr()),
            _ => format!(" {prefix}"),
        });
        Some([port.to_string()].into_iter().chain(words).collect())
    }

    fn holder(&self, port: PortId) -> Option<&Holder> {
        self.zones.get(self.places.get(&port)?)?.holders.get(&port).map(Box::as_ref)
    }

    /// The zones that need a sweep, each with whether a port waits for it; the oldest losses first.
    pub(crate) fn due(&self) -> Vec<(LocalVlan, bool)> {
        let mut due = Vec::new();
        for (&vlan, zone) in &self.zones {
            let is_awaited = !zone.gaining.is_empty();
            if is_awaited || !zone.losses.is_empty() {
                due.push((zone.losses.first().map(|loss| loss.at), vlan, is_awaited));
            }
        }
        due.sort_unstable();
        due.into_iter().map(|(_, vlan, is_awaited)| (vlan, is_awaited)).collect()
    }

    /// The ports whose latest flows the switch must have before the zone's sweep, or they would make new records.
    pub(crate) fn losers(&self, vlan: LocalVlan) -> Vec<PortId> {
        self.zones.get(&vlan).iter().flat_map(|zone| &zone.losses).filter_map(|loss| loss.port).collect()
    }

    /// `knows_all_ports` once every port on the host has arrived.
    pub(crate) fn sweep(&self, vlan: LocalVlan, knows_all_ports: bool) -> Sweep {
        let (mut changed, mut held, mut is_whole) = (Vec::new(), Vec::new(), false);
        if let Some(zone) = self.zones.get(&vlan) {
            for holder in zone.gaining.iter().map(|port| &zone.holders[port]) {
                changed.extend(holder.moving(&holder.gained));
            }
            changed.extend(zone.losses.iter().flat_map(|loss| loss.addresses.clone()));
            let settled = zone.holders.values().flat_map(|holder| &holder.settled);
            held.extend(settled.map(|(&prefix, &ownership)| (prefix, ownership)));
            is_whole = zone.given.is_some();
        }
        let (changed, held) = (Prefixes::new(changed), Prefixes::new(held));
        Sweep { zone: vlan, is_whole, seen: self.clock, changed, held, knows_all_ports }
    }

    /// The datapath has forgotten what `sweep` picks.
    pub(crate) fn swept(&mut self, sweep: &Sweep) {
        let Some(zone) = self.zones.get_mut(&sweep.zone) else { return };
        zone.given.take_if(|at| *at <= sweep.seen);
        zone.losses.retain(|loss| loss.at > sweep.seen);
        zone.gaining.retain(|port| match zone.holders.get_mut(port).filter(|holder| holder.gained_at <= sweep.seen) {
            Some(holder) => {
                holder.settled.append(&mut holder.gained);
                false
            }
            None => true,
        });
    }
}

impl Zone {
    fn lose_remote(&mut self, moved: Vec<IpAddr>, clock: &mut u64) {
        if !moved.is_empty() {
            *clock += 1;
            let addresses = moved.into_iter().map(|address| (address.into(), AddressOwnership::Sole)).collect();
            self.losses.push(Loss { at: *clock, port: None, addresses });
        }
        if self.owners.len().max(self.heard_of.len()) > MOST_REMOTE {
            self.owners.clear();
            self.heard_of.clear();
        }
    }
}

impl Holder {
    /// What it means for `addresses` that this port comes or goes.
    fn moving(&self, addresses: &Addresses) -> Addresses {
        let ownership = |ownership| if self.is_roaming { AddressOwnership::Nominal } else { ownership };
        addresses.iter().map(|(&prefix, &held)| (prefix, ownership(held))).collect()
    }
}

/// The port without `withheld`.
pub(crate) fn without(port: &Port, withheld: &BTreeSet<IpNet>) -> Port {
    let mut port = port.clone();
    port.fixed_ips.retain(|&address| !withheld.contains(&IpNet::from(address)));
    port.subnets.retain(|&(address, _)| !withheld.contains(&IpNet::from(address)));
    port.allowed_address_pairs.retain(|pair| !withheld.contains(&pair.ip.trunc()));
    port
}

/// All that the port may send from.
fn addresses(port: &Port) -> Addresses {
    let link_local = |mac: Mac| IpAddr::V6(mac.link_local());
    let own = Vec::from_iter(port.fixed_ips.iter().copied().chain([link_local(port.mac)]));
    let mut addresses = Addresses::new();
    for pair in &port.allowed_address_pairs {
        let is_wide = pair.ip.prefix_len() == 0 || own.iter().any(|address| pair.ip.contains(address));
        addresses.insert(pair.ip.trunc(), if is_wide { AddressOwnership::Nominal } else { AddressOwnership::Shared });
        addresses.insert(link_local(pair.mac).into(), AddressOwnership::Shared);
    }
    addresses.extend(own.into_iter().map(|address| (IpNet::from(address), AddressOwnership::Sole)));
    addresses
}

/// A record of another port, whose device this one has been given, says nothing.
fn read_record(port: PortId, record: &str) -> Addresses {
    let mut words = record.split(' ');
    if words.next() != Some(port.to_string().as_str()) {
        return Addresses::new();
    }
    let read = |word: &str| match word.parse::<IpAddr>() {
        Ok(address) => Some((IpNet::from(address), AddressOwnership::Sole)),
        Err(_) => Some((word.parse::<IpNet>().ok()?, AddressOwnership::Nominal)),
    };
    words.filter_map(read).collect()
}

/// Whether the port has just been made, or is waiting for its guest. One that only reserves an address for others'
/// pairs is DOWN as well, but never bound.
fn has_no_connections(port: &Port) -> bool {
    let is_starting = match &port.bindings[..] {
        [only] => !only.host.is_empty() && only.migrating_to.is_none() && port.admin_state_up,
        _ => false,
    };
    port.status == "DOWN" && (is_starting || port.revision <= 1)
}
