//! Sets that keep the addresses which an earlier agent wrote for them, until the server has listed them.
//!
//! Those are read a page at a time. Sets share a peer's flows, so nothing may be written to a page that is unread.

use std::collections::{BTreeMap, BTreeSet};

use super::page::PAGE_BITS;
use crate::plan::firewall::remote::{Conjunction, Peer};

pub(super) const PAGES: usize = 1 << PAGE_BITS;

#[derive(Default)]
pub(super) struct Inherited {
    pub sets: BTreeMap<Conjunction, Found>,
    pub read: BTreeSet<u16>,
}

#[derive(Default)]
pub(super) struct Found {
    /// Each counts once among the set's wanted peers.
    pub peers: BTreeSet<Peer>,
    pub is_listed: bool,
}

impl Inherited {
    pub(super) fn forget(&mut self, set: Conjunction) {
        self.sets.remove(&set);
    }

    pub(super) fn peers(&self, set: Conjunction) -> impl Iterator<Item = Peer> {
        self.sets.get(&set).into_iter().flat_map(|found| found.peers.iter().copied())
    }

    /// How many addresses all pages hold, going by those that have been read.
    pub(super) fn estimate(&self) -> usize {
        self.sets.values().map(|found| found.peers.len()).sum::<usize>() * PAGES / self.read.len().max(1)
    }
}
