//! How owners give a bridge their flows, and learn that the switch has them.

use anyhow::{Result, anyhow};
use isospin_model::PortId;
use isospin_ovs::{Flow, HashGroup, OfPort, OpenFlow};

use super::bridge::{Bridge, Progress};
use crate::plan::{
    firewall::remote::{Conjunction, PeerEdit},
    flows::{
        FlowSet, LocalVlan, Owner,
        addresses::{self, Page},
        desired::Desired,
    },
};

impl Bridge {
    /// Replaces all that `owner` wants on this bridge. The set outlasts the owner's restarts.
    pub(crate) fn set(&self, owner: Owner, wanted: impl Into<FlowSet>) {
        self.revise(|desired| desired.set(owner, wanted.into()));
    }

    /// The same for a port, whose changes count against its network's share of the bridge's writer.
    pub(super) fn set_port(&self, port: PortId, vlan: LocalVlan, ofport: OfPort, wanted: FlowSet) {
        self.desired.borrow_mut().backlog.place(port, vlan, ofport);
        self.set(Owner::Port(port), wanted);
    }

    pub(crate) fn withdraw(&self, owner: Owner) {
        self.set(owner, FlowSet::default());
    }

    /// The switch gets the group before any flow that is set from now on.
    pub(super) fn set_group(&self, group: HashGroup) {
        self.revise(|_| self.groups.want(Some(group)));
    }

    pub(super) fn edit_addresses(&self, set: Conjunction, edits: Vec<PeerEdit>) {
        self.revise(|desired| desired.addresses.edit(set, edits));
    }

    /// Empties a set, and forgets that the switch has refused it.
    pub(super) fn withdraw_addresses(&self, set: Conjunction) {
        self.revise(|desired| desired.addresses.withdraw(set));
    }

    /// The set keeps the addresses that the switch has for it. Only before the take-over.
    pub(super) fn inherit_addresses(&self, set: Conjunction) {
        self.desired.borrow_mut().addresses.inherit(set);
    }

    pub(super) fn end_inheritance(&self, set: Conjunction, has_writing_begun: bool) {
        self.revise(|desired| desired.addresses.end_inheritance(set, has_writing_begun));
    }

    /// `change` says whether it changed anything.
    fn revise(&self, change: impl FnOnce(&mut Desired) -> bool) {
        let mut desired = self.desired.borrow_mut();
        if change(&mut desired) {
            desired.revision += 1;
            self.revised.notify_one();
        }
    }

    /// Waits until the switch holds the set of a port or network; for any other owner, until [`Bridge::committed`].
    /// It is an error if the switch refused `owner`'s set.
    pub(crate) async fn confirmed(&self, owner: Owner) -> Result<()> {
        match owner {
            Owner::Port(_) | Owner::Network(_) => self.until(|desired| desired.backlog.is_confirmed(owner)).await,
            _ => self.committed().await,
        }
        self.desired.borrow_mut().ledger.take_refusal(owner).map_or(Ok(()), |refusal| Err(anyhow!(refusal)))
    }

    /// Waits until the switch holds all that has been set so far, but for changes that take many bundles.
    pub(super) async fn committed(&self) {
        let awaited = self.desired.borrow().revision;
        let reached = |progress: &Progress| matches!(progress, Progress::Committed(revision) if *revision >= awaited);
        drop(self.progress.subscribe().wait_for(reached).await);
    }

    /// Waits until nothing at all is left to write.
    pub(super) async fn drained(&self) {
        self.until(|desired| !desired.has_backlog()).await;
    }

    /// Whether flows that were withdrawn for this port, or for its number, are still to be removed.
    pub(super) fn is_vacating(&self, owner: Owner, ofport: OfPort) -> bool {
        self.desired.borrow().backlog.is_vacating(owner, ofport)
    }

    pub(super) async fn vacated(&self, owner: Owner, ofport: OfPort) {
        self.until(|desired| !desired.backlog.is_vacating(owner, ofport)).await;
    }

    pub(super) async fn addresses_installed(&self, set: Conjunction) {
        self.until(|desired| desired.addresses.is_installed(set)).await;
    }

    /// Waits until the switch refuses an address of the set, and says why it did.
    pub(super) async fn addresses_refused(&self, set: Conjunction) -> String {
        let mut refusals = self.refusals.subscribe();
        loop {
            if let Some(refusal) = self.desired.borrow().addresses.refusal(set) {
                return refusal.to_owned();
            }
            super::change_of(Some(&mut refusals)).await;
        }
    }

    /// Looks now and after each bundle, while the bridge has a writer.
    async fn until(&self, holds: impl Fn(&Desired) -> bool) {
        let reached = |progress: &Progress| matches!(progress, Progress::Committed(_)) && holds(&self.desired.borrow());
        drop(self.progress.subscribe().wait_for(reached).await);
    }

    /// How the bridge differs from what is wanted, in words. What it has learned does not count.
    pub(super) async fn drift(&self, openflow: &OpenFlow) -> Result<Vec<String>> {
        let mut drift = self.outside_changes(openflow).await?;
        drift.extend(self.desired.borrow().shortfalls());
        Ok(drift)
    }

    /// How the bridge differs from what has been written to it, in words.
    pub(super) async fn outside_changes(&self, openflow: &OpenFlow) -> Result<Vec<String>> {
        let no_commit = self.turn.lock().await;
        let (flows, meters) = (self.owners_flows(openflow).await?, openflow.meters().await?);
        let mut changes = self.groups.drift(openflow).await?;
        changes.extend(self.desired.borrow().ledger.differences(flows, meters));
        drop(no_commit);

        let pages = self.desired.borrow().addresses.pages();
        for page in pages {
            let _no_commit = self.turn.lock().await;
            let found = address_flows(openflow, page).await?;
            changes.extend(self.desired.borrow().addresses.differences(page, found));
        }
        Ok(changes)
    }

    /// The flows on the switch that are neither learned nor, by their cookie, those of a set's address.
    pub(super) async fn owners_flows(&self, openflow: &OpenFlow) -> Result<Vec<Flow>> {
        let mut flows = openflow.flows_with_cookie(None, 0, addresses::COOKIE_FLAG).await?;
        flows.retain(|flow| !self.has_learned(flow));
        Ok(flows)
    }
}

pub(super) async fn address_flows(openflow: &OpenFlow, page: Page) -> Result<Vec<Flow>> {
    let (cookie, mask) = page.cookies();
    Ok(openflow.flows_with_cookie(None, cookie, mask).await?)
}
