//! Owners' changes that wait for a bundle, and whose turn it is.
//!
//! The agent does not know projects, so networks share the writer: the one that has had least since it began to wait
//! goes first. Within a network, changes go in the order they came, but for its own first flows.
//! Networks also take [turns](Rotation), or a steady supply of new changes would keep out one that has had much.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::PortId;
use isospin_ovs::{Field, Flow, OfPort};

use super::{
    FlowSet, LocalVlan, Owner,
    desired_flows::{DesiredFlows, Edit},
    tunnel,
};
use crate::plan::firewall::{priority, table};

/// A change up to this size is atomic. The switch needs about 10 µs for a flow, and does nothing else meanwhile.
pub(super) const LARGEST_ATOMIC: usize = 1000;
/// A bundle takes no more changes once it has this many, or [`LARGEST_ATOMIC`] if only one network's are waiting.
pub(super) const FULL_BUNDLE: usize = 250;
/// One bundle in this many also serves whoever is next in the rotation.
pub(super) const ROTATION_PERIOD: u8 = 8;

/// Picks each of those who wait in turn, however much it has had.
pub(super) struct Rotation<T> {
    bundles: u8,
    last: Option<T>,
}

impl<T> Default for Rotation<T> {
    fn default() -> Self {
        Self { bundles: 0, last: None }
    }
}

impl<T: Copy + Ord> Rotation<T> {
    /// To be called once for each bundle, with those that it has passed over.
    pub(super) fn next(&mut self, waiting: impl Iterator<Item = T>) -> Option<T> {
        self.bundles = (self.bundles + 1) % ROTATION_PERIOD;
        if self.bundles != 0 {
            return None;
        }
        let next = waiting.min_by_key(|&one| (Some(one) <= self.last, one))?;
        self.last = Some(next);
        self.last
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    waiting: BTreeMap<Owner, Waiting>,
    /// Of each port that has or wants flows.
    places: BTreeMap<PortId, (LocalVlan, OfPort)>,
    /// The flows that each share has had written since it last had nothing waiting.
    served: BTreeMap<Share, usize>,
    rotation: Rotation<Share>,
    /// Admitted, and not confirmed by the switch yet.
    unconfirmed: BTreeSet<Owner>,
}

struct Waiting {
    /// The revision from which the owner has waited.
    since: u64,
    is_withdrawal: bool,
    /// It is a network's, of which the bridge has nothing yet. None of its ports works before it, so it passes them.
    is_first: bool,
    /// Goes first, and in one bundle.
    atomic: Edit,
    /// Goes in slices, removals first. It has only flows that [`stands_alone`] picks.
    rest: Edit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Share {
    /// What no project controls the size of. It is in every bundle, because ports and networks rely on it.
    Host,
    Network(LocalVlan),
    /// The slices of a network's large changes, which its small ones do not wait for.
    Slices(LocalVlan),
}

impl Backlog {
    pub(crate) fn place(&mut self, port: PortId, vlan: LocalVlan, ofport: OfPort) {
        self.places.insert(port, (vlan, ofport));
    }

    /// Says whether the owner has to wait for a bundle, or had to until now.
    pub(super) fn set(&mut self, flows: &mut DesiredFlows, owner: Owner, wanted: FlowSet, revision: u64) -> bool {
        let is_withdrawal = wanted.flows.is_empty();
        let mut atomic = flows.edit_towards(owner, wanted);
        let since = self.waiting.remove(&owner).map(|earlier| earlier.since);
        if atomic.is_empty() {
            self.tidy(flows, owner);
            return since.is_some();
        }
        let mut rest = Edit::default();
        if atomic.len() > LARGEST_ATOMIC && self.network_of(owner).is_some() {
            rest.removed = atomic.removed.extract_if(.., |flow| stands_alone(flow)).collect();
            rest.added = atomic.added.extract_if(.., |flow| stands_alone(flow)).collect();
        }
        let is_first = matches!(owner, Owner::Network(vlan) if self.is_unused(flows, vlan));
        self.waiting.insert(owner, Waiting { since: since.unwrap_or(revision), is_withdrawal, is_first, atomic, rest });
        true
    }

    /// Whether the network has no flows of its own, and no change waits for a port that has flows in its VLAN.
    fn is_unused(&self, flows: &DesiredFlows, vlan: LocalVlan) -> bool {
        !flows.has(Owner::Network(vlan))
            && !self.waiting.keys().any(|&other| self.network_of(other) == Some(vlan) && flows.has(other))
    }

    pub(super) fn cancel(&mut self, owner: Owner) {
        self.waiting.remove(&owner);
    }

    /// Moves a bundle's worth into the desired flows.
    pub(super) fn admit(&mut self, flows: &mut DesiredFlows) {
        let mut admitted = 0;
        // The first owner of each share that the bundle has no room for.
        let mut passed_over = BTreeMap::new();
        let order = self.order();
        // Each bundle of new ports is followed by a transaction, after which ovs-vswitchd goes over every port.
        let shares = BTreeSet::from_iter(order.iter().map(|&(share, _)| share).filter(|&share| share != Share::Host));
        let is_uncontended = shares.len() == 1 && matches!(shares.first(), Some(Share::Network(_)));
        let room = if is_uncontended { LARGEST_ATOMIC } else { FULL_BUNDLE };
        for (share, owner) in order {
            if admitted < room {
                admitted += self.admit_one(flows, share, owner);
            } else {
                passed_over.entry(share).or_insert(owner);
            }
        }
        if let Some(share) = self.rotation.next(passed_over.keys().copied()) {
            self.admit_one(flows, share, passed_over[&share]);
        }
        let busy = BTreeSet::from_iter(self.waiting.iter().map(|(&owner, waiting)| self.share(owner, waiting)));
        self.served.retain(|share, _| busy.contains(share));
    }

    /// Says how many flows that counts as.
    fn admit_one(&mut self, flows: &mut DesiredFlows, share: Share, owner: Owner) -> usize {
        let Some(waiting) = self.waiting.get_mut(&owner) else { return 0 };
        let edit = waiting.take();
        if waiting.rest.is_empty() {
            self.waiting.remove(&owner);
        }
        let counted = if share == Share::Host { 0 } else { edit.len() };
        *self.served.entry(share).or_default() += counted;
        flows.apply(owner, edit);
        self.unconfirmed.insert(owner);
        self.tidy(flows, owner);
        counted
    }

    /// The waiting owners, by how much their share will have had when their turn comes.
    fn order(&self) -> Vec<(Share, Owner)> {
        let mut owners = Vec::from_iter(&self.waiting);
        // One port's revocation does not wait for the slices that another adds.
        owners.sort_by_key(|(_, waiting)| {
            (waiting.atomic.is_empty() && waiting.rest.removed.is_empty(), !waiting.is_first, waiting.since)
        });
        let mut served = self.served.clone();
        let mut order = Vec::new();
        for (&owner, waiting) in owners {
            let share = self.share(owner, waiting);
            let so_far = served.entry(share).or_default();
            order.push((*so_far, share, owner));
            *so_far += match share {
                Share::Host => 0,
                Share::Network(_) => waiting.atomic.len(),
                Share::Slices(_) => waiting.rest.len().min(FULL_BUNDLE),
            };
        }
        order.sort_unstable();
        order.into_iter().map(|(_, share, owner)| (share, owner)).collect()
    }

    fn share(&self, owner: Owner, waiting: &Waiting) -> Share {
        match self.network_of(owner) {
            None => Share::Host,
            // The next port with its number waits only for the port's own flows, so these must not go later.
            Some(_) if matches!(owner, Owner::Log(_)) && waiting.is_withdrawal && !waiting.atomic.is_empty() => {
                Share::Host
            }
            Some(vlan) if waiting.atomic.is_empty() => Share::Slices(vlan),
            Some(vlan) => Share::Network(vlan),
        }
    }

    fn network_of(&self, owner: Owner) -> Option<LocalVlan> {
        match owner {
            Owner::Network(vlan) => Some(vlan),
            Owner::Port(port) | Owner::Log(port) => self.places.get(&port).map(|&(vlan, _)| vlan),
            _ => None,
        }
    }

    fn tidy(&mut self, flows: &DesiredFlows, owner: Owner) {
        if let Owner::Port(port) = owner
            && !flows.has(owner)
            && !self.waiting.contains_key(&owner)
        {
            self.places.remove(&port);
        }
    }

    pub(super) fn confirm(&mut self) {
        self.unconfirmed.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn is_confirmed(&self, owner: Owner) -> bool {
        !self.waiting.contains_key(&owner) && !self.unconfirmed.contains(&owner)
    }

    /// Whether a port of the network has an atomic change that the switch has yet to confirm.
    pub(crate) fn has_ports_waiting(&self, vlan: LocalVlan) -> bool {
        let atomic = self.waiting.iter().filter(|(_, waiting)| !waiting.atomic.is_empty()).map(|(owner, _)| owner);
        let mut owners = self.unconfirmed.iter().chain(atomic);
        owners.any(|&owner| matches!(owner, Owner::Port(_)) && self.network_of(owner) == Some(vlan))
    }

    /// Whether a withdrawal waits that is `owner`'s, or of flows for `ofport`. Until it is through, the rules of the
    /// number's last user would apply to the next.
    pub(crate) fn is_vacating(&self, owner: Owner, ofport: OfPort) -> bool {
        let had_number = |other: Owner| match other {
            Owner::Port(port) => self.places.get(&port).is_some_and(|&(_, number)| number == ofport),
            _ => false,
        };
        self.waiting.iter().any(|(&other, waiting)| waiting.is_withdrawal && (other == owner || had_number(other)))
    }

    /// The revision from which an atomic change has waited longest.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.waiting.values().filter(|waiting| !waiting.atomic.is_empty()).map(|waiting| waiting.since).min()
    }

    /// How many flows wait to go in slices.
    pub(super) fn unfinished(&self) -> usize {
        self.waiting.values().map(|waiting| waiting.rest.len()).sum()
    }
}

impl Waiting {
    fn take(&mut self) -> Edit {
        if !self.atomic.is_empty() {
            return std::mem::take(&mut self.atomic);
        }
        let Edit { removed, added, .. } = &mut self.rest;
        let removed = removed.split_off(removed.len().saturating_sub(FULL_BUNDLE));
        let added = added.split_off(added.len().saturating_sub(FULL_BUNDLE - removed.len()));
        Edit { removed, added, meters: None }
    }
}

/// Whether the flow only lets something through or saves a flood, whatever other flows there are. While some of these
/// are missing, less passes and never more.
fn stands_alone(flow: &Flow) -> bool {
    let names = |field| flow.matches.get(field).is_some();
    !flow.actions.is_empty()
        && match flow.table {
            table::SOURCE => names(Field::EthSrc),
            table::EGRESS_RULES | table::INGRESS_RULES => {
                [priority::RULE, priority::REMOTE_RULE, priority::CONTROL].contains(&flow.priority)
            }
            tunnel::table::UNICAST => names(Field::EthDst),
            tunnel::table::ARP_RESPONDER => names(Field::ArpTpa),
            _ => false,
        }
}
