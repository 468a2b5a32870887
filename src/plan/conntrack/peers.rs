//! Who owns the addresses on other hosts to which connections lead, so that a change shows even if its push is missed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{NetworkId, PortId};

use super::{Zone, Zones, sweep::Tenure};
use crate::plan::flows::LocalVlan;

/// The last port that had each address as a fixed IP. `None` if the server was asked and knew of none.
pub(crate) type Peers = BTreeMap<NetworkId, BTreeMap<IpAddr, Option<PortId>>>;

/// Addresses to ask the server about, with what was known of their owners beforehand.
pub(crate) struct Question {
    network: NetworkId,
    known: BTreeMap<IpAddr, Option<Option<PortId>>>,
}

impl Zones {
    pub(crate) fn has_ports(&self) -> bool {
        !self.places.is_empty()
    }

    /// Takes what an earlier agent knew.
    pub(crate) fn recall(&mut self, peers: Peers) {
        for (network, owners) in peers {
            self.peers.entry(network).or_insert(owners);
        }
    }

    /// What the next agent must know. `None` while connections to a past owner remain, which it would take for the
    /// new owner's.
    pub(crate) fn peers(&self) -> Option<&Peers> {
        self.zones.values().flat_map(|zone| &zone.losses).all(|loss| loss.port.is_some()).then_some(&self.peers)
    }

    /// Picks, from the zones and destinations of all connections, those that are no local port's own. Forgets the
    /// owners of all others.
    pub(crate) fn track(&mut self, destinations: BTreeSet<(u16, IpAddr)>) -> BTreeMap<NetworkId, BTreeSet<IpAddr>> {
        let mut tracked = BTreeMap::<_, BTreeSet<_>>::new();
        for (zone, address) in destinations {
            if let Some(zone) = LocalVlan::new(zone).and_then(|vlan| self.zones.get(&vlan))
                && !zone.holders.is_empty()
            {
                tracked.entry(zone.network).or_default().insert(address);
            }
        }
        for zone in self.zones.values() {
            let Some(addresses) = tracked.get_mut(&zone.network) else { continue };
            for (prefix, &tenure) in zone.holders.values().flat_map(|holder| &holder.settled) {
                if tenure == Tenure::Sole {
                    addresses.remove(&prefix.addr());
                }
            }
        }
        tracked.retain(|_, addresses| !addresses.is_empty());
        self.peers.retain(|network, owners| {
            owners.retain(|address, _| tracked.get(network).is_some_and(|addresses| addresses.contains(address)));
            !owners.is_empty()
        });
        tracked
    }

    pub(crate) fn question(&self, network: NetworkId, addresses: &[IpAddr]) -> Question {
        let known = addresses.iter().map(|&address| (address, self.last_owner(network, address))).collect();
        Question { network, known }
    }

    /// The server says that these ports have these fixed IPs.
    pub(crate) fn answer(&mut self, Question { network, known }: Question, owners: &BTreeMap<IpAddr, PortId>) {
        let mut moved = Vec::new();
        for (address, before) in known {
            let (last, owner) = (self.last_owner(network, address), owners.get(&address).copied());
            // A push that has come meanwhile may be newer than the answer.
            let owner = if last == before { owner.or(last.flatten()) } else { last.flatten() };
            moved.extend(last.is_some_and(|last| last != owner).then_some(address));
            self.peers.entry(network).or_default().insert(address, owner);
        }
        for zone in self.zones.values_mut().filter(|zone| zone.network == network) {
            for address in &moved {
                zone.owners.remove(address);
            }
            zone.lose_remote(moved.clone(), &mut self.clock);
        }
    }

    fn last_owner(&self, network: NetworkId, address: IpAddr) -> Option<Option<PortId>> {
        let pushed = |zone: &Zone| zone.owners.get(&address)?.1;
        let asked = self.peers.get(&network).and_then(|owners| owners.get(&address)).copied();
        asked.or_else(|| self.zones.values().filter(|zone| zone.network == network).find_map(pushed).map(Some))
    }
}
