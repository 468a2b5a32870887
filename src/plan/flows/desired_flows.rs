//! What one bridge should hold: every owner's set of flows and meters, merged.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    rc::Rc,
};

use isospin_model::{PortId, TunnelType};
use isospin_ovs::{Change, Flow, FlowKey, Match, Meter};

use super::{COOKIE, LocalVlan, flood};
use crate::plan::firewall::remote::RemoteSet;

/// Who asked for a set of flows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Bridge,
    /// The set of tunnels as a whole.
    Tunnels,
    Tunnel(TunnelType, IpAddr),
    /// The external load balancers as a whole.
    Balancers,
    /// The other hosts' DVR MACs.
    DvrMacs,
    /// The members of multicast groups.
    Snooping,
    /// The ports that hold too many of the tracked connections.
    ConnectionShares,
    Network(LocalVlan),
    Port(PortId),
    /// A set that security group rules name, without its addresses.
    Remote(RemoteSet),
    /// What a port has for as long as the stock agent's iptables rules filter it too.
    Overlap(PortId),
    /// What reports a port's packets to the `log` extension.
    Log(PortId),
}

/// All that one owner wants on one bridge.
#[derive(Debug, Clone, Default)]
pub(crate) struct FlowSet {
    pub flows: Vec<Flow>,
    pub meters: Vec<Meter>,
}

impl From<Vec<Flow>> for FlowSet {
    fn from(flows: Vec<Flow>) -> Self {
        Self { flows, meters: Vec::new() }
    }
}

/// A change to what one owner has in the desired flows.
#[derive(Debug, Default)]
pub(super) struct Edit {
    pub removed: Vec<Rc<Flow>>,
    pub added: Vec<Flow>,
    /// All its meters, if they change.
    pub meters: Option<Vec<Meter>>,
}

impl Edit {
    pub(super) fn len(&self) -> usize {
        self.removed.len() + self.added.len() + usize::from(self.meters.is_some())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A flow that compares by what identifies it on the bridge.
#[derive(Clone)]
struct Slot(Rc<Flow>);

impl Slot {
    fn at(key: FlowKey) -> Self {
        Self(Rc::new(Flow::new(key.table, key.priority, key.matches, [])))
    }

    fn key(&self) -> (u8, u16, &Match) {
        (self.0.table, self.0.priority, &self.0.matches)
    }
}

impl Ord for Slot {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Slot {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Slot {}

#[derive(Default)]
struct Holding {
    flows: BTreeSet<Rc<Flow>>,
    meters: Vec<Meter>,
    /// Why the switch refused this set. A refused set is kept, to be recognised, but none of it is wanted.
    refusal: Option<String>,
}

/// Owners may want flows with the same table, priority and match. Those that only take part in conjunctions, and the
/// entries of a flood's list, become one flow that does it all. Otherwise the first owner, in [`Owner`]'s order, has its
/// way.
#[derive(Default)]
pub(crate) struct DesiredFlows {
    holdings: BTreeMap<Owner, Holding>,
    claims: BTreeMap<Slot, Vec<(Owner, Rc<Flow>)>>,
    meters: BTreeMap<u32, (Owner, Meter)>,
    changed_flows: BTreeSet<Slot>,
    changed_meters: BTreeSet<u32>,
}

impl DesiredFlows {
    /// Replaces what `owner` wants, and says whether that is a change. An empty set withdraws the owner.
    #[cfg(test)]
    pub(crate) fn set(&mut self, owner: Owner, wanted: FlowSet) -> bool {
        let edit = self.edit_towards(owner, wanted);
        let is_change = !edit.is_empty();
        self.apply(owner, edit);
        is_change
    }

    /// What turns the owner's set into this one. A refusal is forgotten, unless it was of this very set.
    pub(super) fn edit_towards(&mut self, owner: Owner, FlowSet { mut flows, meters }: FlowSet) -> Edit {
        flows.sort_unstable();
        flows.dedup();
        if let Some(old) = self.holdings.get(&owner) {
            if old.flows.iter().map(Rc::as_ref).eq(&flows) && old.meters == meters {
                return Edit::default();
            }
            if old.refusal.is_some() {
                self.holdings.remove(&owner);
            }
        }
        let nothing = Holding::default();
        let old = self.holdings.get(&owner).unwrap_or(&nothing);
        let mut edit = Edit { meters: (old.meters != meters).then_some(meters), ..Edit::default() };
        let mut held = old.flows.iter().peekable();
        for flow in flows {
            while let Some(gone) = held.next_if(|held| held.as_ref() < &flow) {
                edit.removed.push(gone.clone());
            }
            if held.next_if(|held| held.as_ref() == &flow).is_none() {
                edit.added.push(flow);
            }
        }
        edit.removed.extend(held.cloned());
        edit
    }

    /// Makes the whole or a part of the owner's latest [`DesiredFlows::edit_towards`].
    pub(super) fn apply(&mut self, owner: Owner, edit: Edit) {
        let mut holding = self.holdings.remove(&owner).unwrap_or_default();
        for flow in &edit.removed {
            holding.flows.remove(flow);
            self.unclaim(owner, flow);
        }
        isospin_supervision::fault_point();
        for flow in &edit.added {
            holding.flows.insert(self.claim(owner, flow));
        }
        if let Some(meters) = edit.meters {
            self.drop_meters(owner, &holding.meters);
            self.meters.extend(meters.iter().map(|&meter| (meter.id, (owner, meter))));
            self.changed_meters.extend(meters.iter().map(|meter| meter.id));
            holding.meters = meters;
        }
        if !(holding.flows.is_empty() && holding.meters.is_empty()) {
            self.holdings.insert(owner, holding);
        }
    }

    pub(super) fn has(&self, owner: Owner) -> bool {
        self.holdings.contains_key(&owner)
    }

    fn claim(&mut self, owner: Owner, flow: &Flow) -> Rc<Flow> {
        // A copy has none of the spare room that building the flow left in its vectors.
        let flow = Rc::new(flow.clone());
        let claims = self.claims.entry(Slot(flow.clone())).or_insert_with(|| Vec::with_capacity(1));
        let place = claims.partition_point(|(other, theirs)| (other, theirs) < (&owner, &flow));
        claims.insert(place, (owner, flow.clone()));
        self.changed_flows.insert(Slot(flow.clone()));
        flow
    }

    fn unclaim(&mut self, owner: Owner, flow: &Rc<Flow>) {
        let slot = Slot(flow.clone());
        if let Some(claims) = self.claims.get_mut(&slot) {
            claims.retain(|(other, theirs)| *other != owner || !Rc::ptr_eq(theirs, flow));
            if claims.is_empty() {
                self.claims.remove(&slot);
            }
        }
        self.changed_flows.insert(slot);
    }

    fn drop_meters(&mut self, owner: Owner, meters: &[Meter]) {
        for meter in meters {
            if self.meters.get(&meter.id).is_some_and(|&(holder, _)| holder == owner) {
                self.meters.remove(&meter.id);
                self.changed_meters.insert(meter.id);
            }
        }
    }

    /// Takes back `changes`, whose bundle the switch rejected at `index`. If that is one of them, the sets that it came
    /// from are no longer wanted, and their owners are returned.
    pub(crate) fn refuse(&mut self, changes: &[Change], index: usize, reason: &str) -> BTreeSet<Owner> {
        for change in changes {
            match change {
                Change::Add(flow) => _ = self.changed_flows.insert(Slot::at(flow.key())),
                Change::Remove(key) => _ = self.changed_flows.insert(Slot::at(key.clone())),
                Change::SetMeter(Meter { id, .. }) | Change::RemoveMeter(id) => _ = self.changed_meters.insert(*id),
                _ => {}
            }
        }
        let owners: BTreeSet<Owner> = match changes.get(index) {
            Some(Change::Add(flow)) => self.claims_on(flow).iter().map(|&(owner, _)| owner).collect(),
            Some(Change::SetMeter(meter)) => self.meters.get(&meter.id).map(|&(owner, _)| owner).into_iter().collect(),
            _ => BTreeSet::new(),
        };
        for &owner in &owners {
            let Some(holding) = self.holdings.remove(&owner) else { continue };
            for flow in &holding.flows {
                self.unclaim(owner, flow);
            }
            self.drop_meters(owner, &holding.meters);
            self.holdings.insert(owner, Holding { refusal: Some(reason.to_owned()), ..holding });
        }
        owners
    }

    /// The refusals that their owners have not taken.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = (Owner, &str)> {
        self.holdings.iter().filter_map(|(&owner, holding)| Some((owner, holding.refusal.as_deref()?)))
    }

    /// Why the switch refused what `owner` wants now, if it did. Once told, the owner may offer the set again.
    pub(crate) fn take_refusal(&mut self, owner: Owner) -> Option<String> {
        let refusal = self.holdings.get_mut(&owner)?.refusal.take()?;
        self.holdings.remove(&owner);
        Some(refusal)
    }

    /// What turns the bridge from how it was at the last call into how it should be.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let meter = |id| self.meters.get(&id).map_or(Change::RemoveMeter(id), |&(_, meter)| Change::SetMeter(meter));
        let meters = std::mem::take(&mut self.changed_meters).into_iter().map(meter);
        let flows = std::mem::take(&mut self.changed_flows).into_iter().map(|slot| match self.claims.get(&slot) {
            Some(claims) => Change::Add(merge(claims)),
            None => Change::Remove(slot.0.key()),
        });
        meters.chain(flows).collect()
    }

    /// What turns a bridge with any flows, and these meters, into how it should be. It leaves the `spared` tables alone.
    pub(crate) fn take_replacement(&mut self, found_meters: &[Meter], spared: &[u8]) -> Vec<Change> {
        let clear = |table| Change::RemoveAll { table: Some(table), cookie: 0, mask: 0, matches: Match::new() };
        // Table 254 is the switch's own.
        let cleared = (0..254).filter(|table| !spared.contains(table)).map(clear);
        cleared.chain(self.take_meters(found_meters)).chain(self.flows().map(Change::Add)).collect()
    }

    /// The least that turns a bridge with just these flows and meters into how it should be.
    pub(crate) fn take_reconciliation(&mut self, found: Vec<Flow>, found_meters: &[Meter]) -> Vec<Change> {
        let mut changes = self.take_meters(found_meters);
        let mut found: BTreeSet<Slot> = found.into_iter().map(|flow| Slot(Rc::new(flow))).collect();
        for (slot, claims) in &self.claims {
            let wanted = merge(claims);
            if found.take(slot).is_none_or(|Slot(flow)| *flow != wanted) {
                changes.push(Change::Add(wanted));
            }
        }
        changes.extend(found.iter().map(|Slot(flow)| Change::Remove(flow.key())));
        changes
    }

    /// Starts afresh: sets every meter, and leaves no change to be taken.
    fn take_meters(&mut self, found: &[Meter]) -> Vec<Change> {
        self.changed_flows.clear();
        self.changed_meters.clear();
        let unwanted = found.iter().filter(|meter| !self.meters.contains_key(&meter.id));
        self.meters().map(Change::SetMeter).chain(unwanted.map(|meter| Change::RemoveMeter(meter.id))).collect()
    }

    /// How a bridge with these flows and meters differs from the changes taken so far, in words.
    pub(crate) fn differences(&self, flows: Vec<Flow>, meters: Vec<Meter>) -> Vec<String> {
        let mut found: BTreeSet<Slot> = flows.into_iter().map(|flow| Slot(Rc::new(flow))).collect();
        found.retain(|slot| !self.changed_flows.contains(slot));
        let mut differences = Vec::new();
        for (slot, claims) in self.claims.iter().filter(|(slot, _)| !self.changed_flows.contains(slot)) {
            match (merge(claims), found.take(slot)) {
                (wanted, None) => differences.push(format!("missing flow {wanted}")),
                (wanted, Some(Slot(flow))) if *flow != wanted => {
                    differences.push(format!("altered flow {flow}, wanted as {wanted}"));
                }
                _ => {}
            }
        }
        differences.extend(found.iter().map(|Slot(flow)| format!("unwanted flow {flow}")));
        let settled = |meter: &Meter| !self.changed_meters.contains(&meter.id);
        let wanted: BTreeSet<Meter> = self.meters().filter(settled).collect();
        let found: BTreeSet<Meter> = meters.into_iter().filter(settled).collect();
        differences.extend(wanted.difference(&found).map(|meter| format!("missing {meter}")));
        differences.extend(found.difference(&wanted).map(|meter| format!("unwanted {meter}")));
        differences
    }

    /// Every wanted flow, in the order of their keys.
    pub(crate) fn flows(&self) -> impl Iterator<Item = Flow> {
        self.claims.values().map(|claims| merge(claims))
    }

    fn meters(&self) -> impl Iterator<Item = Meter> {
        self.meters.values().map(|&(_, meter)| meter)
    }

    pub(crate) fn flow_count(&self) -> usize {
        self.claims.len()
    }

    /// The flow that is wanted in the place of `flow`.
    pub(crate) fn in_place_of(&self, flow: &Flow) -> Option<Flow> {
        Some(self.claims_on(flow)).filter(|claims| !claims.is_empty()).map(merge)
    }

    fn claims_on(&self, flow: &Flow) -> &[(Owner, Rc<Flow>)] {
        self.claims.get(&Slot::at(flow.key())).map_or(&[], Vec::as_slice)
    }
}

/// `claims` is not empty.
fn merge(claims: &[(Owner, Rc<Flow>)]) -> Flow {
    let flows = || claims.iter().map(|(_, flow)| flow.as_ref());
    let mut merged = claims[0].1.as_ref().clone().with_cookie(COOKIE);
    if flood::is_list(merged.table) {
        merged.actions = flood::join(flows());
    } else if claims.len() > 1 && flows().all(Flow::is_conjunctive) {
        merged.actions = flows().flat_map(|flow| flow.actions.iter().cloned()).collect();
        merged.actions.sort_unstable();
        merged.actions.dedup();
    }
    merged
}
