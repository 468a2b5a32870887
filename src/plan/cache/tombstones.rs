//! What is known of objects that are not held, so that a late message cannot bring back an old state.

use std::collections::{BTreeMap, VecDeque};

use isospin_model::PortId;

use super::{item::FixedIp, knowledge::Tick, query::Id};

/// A message that is later than this many others is put right by the next pull.
const REMEMBERED: usize = 8192;

#[derive(Default)]
pub(super) struct Tombstones {
    /// Apart from the revisions, whose much greater number would crowd them out.
    deleted: Recent<Id, Tick>,
    revisions: Recent<Id, (u64, Tick)>,
    /// The port that each address was last pushed with.
    holders: Recent<FixedIp, PortId>,
}

impl Tombstones {
    pub(super) fn delete(&mut self, id: Id, when: Tick) {
        self.deleted.insert(id, when);
    }

    pub(super) fn is_deleted(&self, id: Id) -> bool {
        self.deleted.values.contains_key(&id)
    }

    pub(super) fn was_deleted_before(&self, id: Id, time: Tick) -> bool {
        self.deleted.values.get(&id).is_some_and(|&when| when < time)
    }

    pub(super) fn saw(&mut self, id: Id, revision: u64, when: Tick) {
        let (seen, then) = self.revisions.values.get(&id).copied().unwrap_or_default();
        self.revisions.insert(id, (seen.max(revision), then.max(when)));
    }

    /// Returns the port that the address was pushed with before.
    pub(super) fn replace_holder(&mut self, address: FixedIp, port: PortId) -> Option<PortId> {
        let earlier = self.holders.values.get(&address).copied();
        self.holders.insert(address, port);
        earlier
    }

    /// Whether a higher revision was seen after `since`.
    pub(super) fn outdates(&self, id: Id, revision: u64, since: Tick) -> bool {
        self.saw_higher(id, revision).is_some_and(|when| when > since)
    }

    /// When a higher revision was seen, if one was.
    pub(super) fn saw_higher(&self, id: Id, revision: u64) -> Option<Tick> {
        self.revisions.values.get(&id).filter(|&&(seen, _)| seen > revision).map(|&(_, when)| when)
    }
}

struct Recent<K, T> {
    values: BTreeMap<K, T>,
    order: VecDeque<K>,
}

impl<K, T> Default for Recent<K, T> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), order: VecDeque::new() }
    }
}

impl<K: Ord + Copy, T> Recent<K, T> {
    fn insert(&mut self, id: K, value: T) {
        if self.values.insert(id, value).is_some() {
            return;
        }
        if self.order.len() == REMEMBERED
            && let Some(oldest) = self.order.pop_front()
        {
            self.values.remove(&oldest);
        }
        self.order.push_back(id);
    }
}
