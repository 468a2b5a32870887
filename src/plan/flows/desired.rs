//! All that one bridge should hold, cut into bundles that the switch takes in a few milliseconds each.
//!
//! An owner's change waits in the [`Backlog`], is admitted to the [`DesiredFlows`] when its turn comes, and leaves with
//! the next bundle. The addresses of remote groups and address groups are far more than all other flows, and go the
//! same way in [`AddressFlows`].

use isospin_ovs::{Change, Flow, Meter};

use super::{
    FlowSet, Owner,
    addresses::{AddressFlows, Page},
    backlog::Backlog,
    desired_flows::DesiredFlows,
};

#[derive(Default)]
pub(crate) struct Desired {
    /// Counts the changes that owners have made.
    pub revision: u64,
    pub backlog: Backlog,
    pub flows: DesiredFlows,
    pub addresses: AddressFlows,
}

pub(crate) struct Bundle {
    pub changes: Vec<Change>,
    /// How many of `changes`, from the first, are the owners'. The others are those of addresses.
    from_owners: usize,
    /// Where the changes of newly admitted addresses begin, which are the last.
    first_admitted: usize,
    /// The revision that it brings the bridge to, but for changes that take many bundles.
    pub revision: u64,
}

impl Desired {
    /// Replaces what `owner` wants, and says whether that is a change. An empty set withdraws the owner.
    pub(crate) fn set(&mut self, owner: Owner, wanted: FlowSet) -> bool {
        self.backlog.set(&mut self.flows, owner, wanted, self.revision + 1)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty() || self.addresses.has_backlog()
    }

    /// The next bundle, which includes what is left of a rejected one.
    pub(crate) fn take_bundle(&mut self) -> Bundle {
        self.backlog.admit(&mut self.flows);
        self.addresses.admit();
        let changes = self.flows.take_changes();
        self.bundle(changes, Vec::new())
    }

    /// Admits some of what waits, for a reconciliation or a replacement, and says whether more is left.
    pub(crate) fn admit_for_comparison(&mut self) -> bool {
        self.backlog.admit(&mut self.flows);
        self.addresses.admit_for_comparison();
        !self.backlog.is_empty() || self.addresses.waiting() > 0
    }

    /// The least that turns a bridge with these flows and meters into what has been admitted. Without
    /// `found_addresses`, those are left to [`Desired::take_page`].
    pub(crate) fn take_reconciliation(
        &mut self,
        found: Vec<Flow>,
        found_addresses: Option<Vec<Flow>>,
        found_meters: &[Meter],
    ) -> Bundle {
        let changes = self.flows.take_reconciliation(found, found_meters);
        let Some(found) = found_addresses else {
            self.addresses.write_small_sets();
            return self.bundle(changes, Vec::new());
        };
        self.compare(changes, Page::All, found)
    }

    pub(crate) fn take_page(&mut self, page: Page, found: Vec<Flow>) -> Bundle {
        let changes = self.flows.take_changes();
        self.compare(changes, page, found)
    }

    /// `first`, and then what turns a bridge with any flows into what has been admitted.
    pub(crate) fn take_replacement(&mut self, first: Vec<Change>, found_meters: &[Meter], spared: &[u8]) -> Bundle {
        let changes = first.into_iter().chain(self.flows.take_replacement(found_meters, spared)).collect();
        self.compare(changes, Page::All, Vec::new())
    }

    fn compare(&mut self, changes: Vec<Change>, page: Page, found: Vec<Flow>) -> Bundle {
        self.addresses.adopt(page, &found);
        if page.is_last() {
            self.addresses.end_comparison();
        }
        self.bundle(changes, self.addresses.corrections(page, found))
    }

    fn bundle(&self, mut changes: Vec<Change>, corrections: Vec<Change>) -> Bundle {
        let from_owners = changes.len();
        changes.extend(corrections);
        let first_admitted = changes.len();
        changes.extend(self.addresses.unconfirmed_changes());
        let revision = self.backlog.oldest().map_or(self.revision, |since| since - 1);
        Bundle { changes, from_owners, first_admitted, revision }
    }

    /// Makes the bundle keep the addresses that have been adopted since it was taken.
    pub(crate) fn keep_adopted(&self, bundle: &mut Bundle) {
        bundle.changes.truncate(bundle.first_admitted);
        bundle.changes.extend(self.addresses.unconfirmed_changes());
    }

    /// The switch has taken the last bundle.
    pub(crate) fn confirm(&mut self) {
        self.backlog.confirm();
        self.addresses.confirm();
    }

    /// The switch has rejected the last bundle at `index`. Says whether that change had an owner to set aside.
    pub(crate) fn refuse(&mut self, bundle: &Bundle, index: usize, reason: &str) -> bool {
        let owners = self.flows.refuse(&bundle.changes[..bundle.from_owners], index, reason);
        for &owner in &owners {
            self.backlog.cancel(owner);
        }
        match &bundle.changes[index] {
            Change::Add(flow) if index >= bundle.from_owners => self.addresses.refuse(flow, reason),
            _ => !owners.is_empty(),
        }
    }

    pub(crate) fn flow_count(&self) -> usize {
        self.flows.flow_count() + self.addresses.flow_count()
    }

    /// What is wanted and has not been written, in words. A change that is about to leave does not count.
    pub(crate) fn shortfalls(&self) -> Vec<String> {
        let refusals = self.flows.refusals().map(|(_, refusal)| refusal).chain(self.addresses.refusals());
        let mut shortfalls = Vec::from_iter(refusals.map(|refusal| format!("a set of flows is left out: {refusal}")));
        let unwritten = self.backlog.unfinished() + self.addresses.unfinished();
        if unwritten > 0 {
            shortfalls.push(format!("{unwritten} flows of large changes have yet to be written"));
        }
        shortfalls
    }
}

#[cfg(test)]
mod tests;
