//! The flows for the addresses of remote groups and address groups, of which a host may have half a million.
//!
//! Each only allows, and only through a rule that names its set, so they can be written a few at a time. They are kept
//! as addresses and made into flows when they leave. Their cookies divide them into pages, because a switch that is
//! asked for all of them at once does nothing else until it has answered.

mod inherited;
mod inheriting;
mod page;

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    iter::repeat_n,
};

use inherited::{Inherited, PAGES};
use isospin_ovs::{Change, Flow};
use page::page_of;
pub(crate) use page::{COOKIE_FLAG, Page, is_ours, removal};

use super::backlog::{FULL_BUNDLE, LARGEST_ATOMIC, Rotation};
use crate::plan::firewall::remote::{Conjunction, Peer, PeerEdit};

const FLOWS_PER_PEER: usize = 2;
/// Up to this many addresses are read back in one request.
const MOST_UNPAGED: usize = 2000;
/// How many are admitted in one go when no bundle has to carry them.
const COMPARISON_SLICE: usize = 2000;

#[derive(Default)]
pub(crate) struct AddressFlows {
    /// Each set's peers, with how often it lists them.
    wanted: BTreeMap<Conjunction, BTreeMap<Peer, u32>>,
    /// How `wanted` differs from `admitted`. No queue is empty.
    queues: BTreeMap<Conjunction, Queue>,
    rotation: Rotation<Conjunction>,
    /// By page, the sorted sets of each peer that the switch has, or gets with the next bundle.
    admitted: BTreeMap<u16, BTreeMap<Peer, Vec<Conjunction>>>,
    /// The peers that the next bundle writes, and the sets that it adds them to.
    unconfirmed: BTreeSet<Peer>,
    unconfirmed_sets: BTreeSet<Conjunction>,
    /// Sets with peers that were admitted for a comparison, which has not come to its end.
    uncompared: BTreeSet<Conjunction>,
    inherited: Inherited,
    /// What each set that is being listed afresh had before, which counts in `wanted` until the list is complete.
    superseded: BTreeMap<Conjunction, BTreeMap<Peer, u32>>,
    /// These sets want nothing until they are withdrawn.
    refusals: BTreeMap<Conjunction, String>,
}

#[derive(Default)]
struct Queue {
    removed: BTreeSet<Peer>,
    added: BTreeSet<Peer>,
    /// The peers that have been admitted since the queue was last empty.
    served: usize,
}

impl Queue {
    fn len(&self) -> usize {
        self.removed.len() + self.added.len()
    }
}

impl AddressFlows {
    /// Says whether the set has something to write, or had until now.
    pub(crate) fn edit(&mut self, set: Conjunction, edits: Vec<PeerEdit>) -> bool {
        if edits.is_empty() || self.refusals.contains_key(&set) {
            return false;
        }
        let (wanted, queue) = (self.wanted.entry(set).or_default(), self.queues.entry(set).or_default());
        for edit in edits {
            match edit {
                PeerEdit::Add(peer) => {
                    let count = wanted.entry(peer).or_default();
                    *count += 1;
                    if *count == 1 && !queue.removed.remove(&peer) {
                        queue.added.insert(peer);
                    }
                }
                PeerEdit::Remove(peer) => {
                    let Entry::Occupied(mut count) = wanted.entry(peer) else { continue };
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                        if !queue.added.remove(&peer) {
                            queue.removed.insert(peer);
                        }
                    }
                }
            }
        }
        isospin_supervision::fault_point();
        if queue.len() == 0 {
            self.queues.remove(&set);
        }
        true
    }

    /// The edits that follow list the set from nothing. It keeps what it has until [`AddressFlows::end_refill`].
    pub(crate) fn begin_refill(&mut self, set: Conjunction) {
        let Some(mut listed) = self.wanted.get(&set).cloned() else { return };
        for peer in self.inherited.peers(set) {
            listed.entry(peer).and_modify(|count| *count -= 1);
        }
        self.superseded.insert(set, listed);
    }

    /// Says whether the set had been listed before.
    pub(crate) fn end_refill(&mut self, set: Conjunction) -> bool {
        let listed = self.superseded.remove(&set).unwrap_or_default().into_iter();
        self.edit(set, listed.flat_map(|(peer, count)| repeat_n(PeerEdit::Remove(peer), count as usize)).collect())
    }

    /// Empties a set, and forgets its refusal. Says whether it had anything.
    pub(crate) fn withdraw(&mut self, set: Conjunction) -> bool {
        self.refusals.remove(&set);
        self.inherited.forget(set);
        self.superseded.remove(&set);
        self.uncompared.remove(&set);
        let Some(wanted) = self.wanted.remove(&set) else { return false };
        let mut queue = self.queues.remove(&set).unwrap_or_default();
        let unwritten = std::mem::take(&mut queue.added);
        queue.removed.append(&mut wanted.into_keys().filter(|peer| !unwritten.contains(peer)).collect());
        if queue.len() > 0 {
            self.queues.insert(set, queue);
        }
        true
    }

    /// Admits a bundle's worth: everything if that is little, and otherwise a slice.
    pub(super) fn admit(&mut self) {
        let is_little = self.waiting() * FLOWS_PER_PEER <= LARGEST_ATOMIC;
        let mut taken = self.admit_up_to(if is_little { LARGEST_ATOMIC } else { FULL_BUNDLE } / FLOWS_PER_PEER);
        let passed_over = self.queues.keys().copied().filter(|&set| taken.last().is_none_or(|last| last.0 != set));
        if let Some(set) = self.rotation.next(passed_over) {
            taken.extend(self.admit_from(set, FULL_BUNDLE / FLOWS_PER_PEER));
        }
        for (set, peer) in taken {
            self.unconfirmed.insert(peer);
            self.unconfirmed_sets.insert(set);
        }
    }

    /// Admits some that [`AddressFlows::corrections`] will write, if the switch lacks them.
    pub(super) fn admit_for_comparison(&mut self) {
        let admitted = self.admit_up_to(COMPARISON_SLICE);
        self.uncompared.extend(admitted.into_iter().map(|(set, _)| set));
    }

    /// The comparison will go page by page. The smallest sets do not wait for it, and are in the next bundle.
    pub(super) fn write_small_sets(&mut self) {
        let mut sets = Vec::from_iter(self.wanted.iter().filter(|(set, _)| self.uncompared.contains(*set)));
        sets.sort_by_key(|(_, peers)| peers.len());
        for (set, peers) in sets {
            if (self.unconfirmed.len() + peers.len()) * FLOWS_PER_PEER > LARGEST_ATOMIC {
                break;
            }
            self.unconfirmed.extend(peers.keys());
            self.unconfirmed_sets.insert(*set);
            self.uncompared.remove(set);
        }
    }

    /// The next bundle has the last corrections.
    pub(super) fn end_comparison(&mut self) {
        self.unconfirmed_sets.append(&mut self.uncompared);
    }

    /// The set that has had least goes first.
    fn admit_up_to(&mut self, most: usize) -> Vec<(Conjunction, Peer)> {
        let mut order = Vec::from_iter(self.queues.iter().map(|(&set, queue)| (queue.served, queue.len(), set)));
        order.sort_unstable();
        let mut taken = Vec::new();
        for (.., set) in order {
            if taken.len() == most {
                break;
            }
            taken.extend(self.admit_from(set, most - taken.len()));
        }
        taken
    }

    /// Removals go first.
    fn admit_from(&mut self, set: Conjunction, most: usize) -> Vec<(Conjunction, Peer)> {
        let Some(mut queue) = self.queues.remove(&set) else { return Vec::new() };
        let mut taken = Vec::new();
        while taken.len() < most {
            let removed = queue.removed.pop_first();
            let Some(peer) = removed.or_else(|| queue.added.pop_first()) else { break };
            self.place(set, peer, removed.is_none());
            queue.served += 1;
            taken.push((set, peer));
        }
        if queue.len() > 0 {
            self.queues.insert(set, queue);
        }
        taken
    }

    fn place(&mut self, set: Conjunction, peer: Peer, is_member: bool) {
        let page = self.admitted.entry(page_of(peer)).or_default();
        let sets = page.entry(peer).or_insert_with(|| Vec::with_capacity(1));
        match (sets.binary_search(&set), is_member) {
            (Err(index), true) => sets.insert(index, set),
            (Ok(index), false) => _ = sets.remove(index),
            _ => {}
        }
        if sets.is_empty() {
            page.remove(&peer);
        }
    }

    pub(super) fn unconfirmed_changes(&self) -> impl Iterator<Item = Change> {
        self.unconfirmed.iter().flat_map(|&peer| {
            match self.admitted.get(&page_of(peer)).and_then(|page| page.get(&peer)) {
                Some(sets) => flows(peer, sets).map(Change::Add),
                None => flows(peer, &[]).map(|flow| Change::Remove(flow.key())),
            }
        })
    }

    pub(super) fn confirm(&mut self) {
        self.unconfirmed.clear();
        self.unconfirmed_sets.clear();
    }

    /// Empties the sets of a flow that the switch has rejected, and says whether it had any.
    pub(super) fn refuse(&mut self, flow: &Flow, reason: &str) -> bool {
        for set in Conjunction::of(flow) {
            self.withdraw(set);
            self.refusals.insert(set, reason.to_owned());
            // The next bundle must not be rejected for this set again.
            for peer in self.unconfirmed.clone() {
                self.place(set, peer, false);
            }
        }
        Conjunction::of(flow).next().is_some()
    }

    pub(crate) fn refusal(&self, set: Conjunction) -> Option<&str> {
        self.refusals.get(&set).map(String::as_str)
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = &str> {
        self.refusals.values().map(String::as_str)
    }

    /// Whether no address of the set waits to be added.
    pub(crate) fn is_installed(&self, set: Conjunction) -> bool {
        self.queues.get(&set).is_none_or(|queue| queue.added.is_empty())
            && !self.unconfirmed_sets.contains(&set)
            && !self.uncompared.contains(&set)
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.queues.is_empty() || !self.unconfirmed.is_empty()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queues.values().map(Queue::len).sum()
    }

    /// How many flows wait that one bundle cannot take.
    pub(super) fn unfinished(&self) -> usize {
        Some(self.waiting() * FLOWS_PER_PEER).filter(|&flows| flows > LARGEST_ATOMIC).unwrap_or(0)
    }

    pub(super) fn flow_count(&self) -> usize {
        self.admitted.values().map(BTreeMap::len).sum::<usize>() * FLOWS_PER_PEER
    }

    /// Whether they are too many to read back at once.
    pub(crate) fn is_large(&self) -> bool {
        self.flow_count() / FLOWS_PER_PEER + self.waiting() > MOST_UNPAGED || self.inherited.estimate() > MOST_UNPAGED
    }

    /// The requests that read them all.
    pub(crate) fn pages(&self) -> Vec<Page> {
        if self.is_large() { Page::each() } else { vec![Page::All] }
    }

    /// The least that turns a page with just these flows into what has been admitted.
    pub(super) fn corrections(&self, page: Page, found: Vec<Flow>) -> Vec<Change> {
        let pages = match page {
            Page::All => 0..=u16::MAX,
            Page::One(page) => page..=page,
        };
        let mut found = BTreeMap::from_iter(found.into_iter().map(|flow| (flow.key(), flow)));
        let wanted = self.admitted.range(pages).flat_map(|(_, page)| page).flat_map(|(&peer, sets)| flows(peer, sets));
        let mut changes = Vec::new();
        for flow in wanted {
            if found.remove(&flow.key()).as_ref() != Some(&flow) {
                changes.push(Change::Add(flow));
            }
        }
        changes.extend(found.into_keys().map(Change::Remove));
        changes
    }

    /// Whether it may hold inherited addresses that are not known yet.
    pub(crate) fn is_unread(&self, page: Page) -> bool {
        let Inherited { sets, read } = &self.inherited;
        !sets.is_empty()
            && match page {
                Page::All => read.len() < PAGES,
                Page::One(page) => !read.contains(&page),
            }
    }

    /// [`corrections`](Self::corrections) in words.
    pub(crate) fn differences(&self, page: Page, found: Vec<Flow>) -> impl Iterator<Item = String> {
        let corrections = if self.is_unread(page) { Vec::new() } else { self.corrections(page, found) };
        corrections.into_iter().map(|change| match change {
            Change::Remove(key) => format!("unwanted flow {key}"),
            addition => format!("missing or altered {addition}"),
        })
    }
}

fn flows(peer: Peer, sets: &[Conjunction]) -> [Flow; FLOWS_PER_PEER] {
    let (cookie, _) = Page::One(page_of(peer)).cookies();
    peer.flows(sets).map(|flow| flow.with_cookie(cookie))
}
