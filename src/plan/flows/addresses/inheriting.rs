//! Reading an earlier agent's addresses from the switch, and letting them go.

use std::collections::BTreeSet;

use isospin_ovs::Flow;

use super::{
    AddressFlows,
    inherited::PAGES,
    page::{Page, is_ours, page_of},
};
use crate::plan::firewall::remote::{Conjunction, Peer, PeerEdit};

/// How many pages it takes to tell whether all can be read at once.
const SAMPLE: u16 = 16;

impl AddressFlows {
    /// Only before the first bundle.
    pub(crate) fn inherit(&mut self, set: Conjunction) {
        self.inherited.sets.entry(set).or_default();
    }

    /// The set has been given all that the server lists. Says whether it had inherited.
    pub(crate) fn end_inheritance(&mut self, set: Conjunction, has_writing_begun: bool) -> bool {
        let Some(found) = self.inherited.sets.get_mut(&set) else { return false };
        found.is_listed = true;
        if !has_writing_begun && found.peers.is_empty() {
            self.inherited.forget(set);
        }
        self.release_listed();
        true
    }

    /// What to read before asking [`AddressFlows::is_large`].
    pub(crate) fn unread_sample(&self) -> Vec<Page> {
        (0..SAMPLE).map(Page::One).filter(|&page| self.is_unread(page)).collect()
    }

    /// What to read before the next bundle leaves.
    pub(crate) fn unread_in_bundle(&self) -> Vec<Page> {
        let pages = BTreeSet::from_iter(self.unconfirmed.iter().map(|&peer| page_of(peer)));
        pages.into_iter().map(Page::One).filter(|&page| self.is_unread(page)).collect()
    }

    /// Gives the inheriting sets what the switch has for them on a page that was unread.
    pub(crate) fn adopt(&mut self, page: Page, flows: &[Flow]) {
        if !self.is_unread(page) {
            return;
        }
        for flow in flows.iter().filter(|flow| is_ours(flow)) {
            let Some(peer) = Peer::of(flow) else { continue };
            if self.inherited.read.contains(&page_of(peer)) {
                continue;
            }
            for set in Conjunction::of(flow) {
                if self.inherited.sets.get_mut(&set).is_some_and(|found| found.peers.insert(peer)) {
                    self.take_as_written(set, peer);
                }
            }
        }
        match page {
            Page::All => self.inherited.read.extend(0..PAGES as u16),
            Page::One(page) => _ = self.inherited.read.insert(page),
        }
        self.release_listed();
    }

    fn take_as_written(&mut self, set: Conjunction, peer: Peer) {
        self.edit(set, vec![PeerEdit::Add(peer)]);
        self.place(set, peer, true);
        if let Some(queue) = self.queues.get_mut(&set) {
            queue.added.remove(&peer);
            if queue.len() == 0 {
                self.queues.remove(&set);
            }
        }
    }

    /// Not before every page is read, or one would lose the listed addresses that still wait to be admitted.
    fn release_listed(&mut self) {
        if self.is_unread(Page::All) {
            return;
        }
        for (set, found) in Vec::from_iter(self.inherited.sets.extract_if(.., |_, found| found.is_listed)) {
            self.edit(set, found.peers.into_iter().map(PeerEdit::Remove).collect());
        }
    }
}
