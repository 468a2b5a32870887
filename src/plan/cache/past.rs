//! What is known of objects that are not held, so that a late message cannot bring back an old state.

use std::collections::{BTreeMap, VecDeque};

use super::{Id, Tick};

/// A message that is later than this many others is put right by the next pull.
const REMEMBERED: usize = 8192;

#[derive(Default)]
pub(super) struct Past {
    /// Apart from the revisions, whose much greater number would crowd them out.
    deleted: Recent<()>,
    revisions: Recent<(u64, Tick)>,
}

impl Past {
    pub(super) fn delete(&mut self, id: Id) {
        self.deleted.insert(id, ());
    }

    pub(super) fn is_deleted(&self, id: Id) -> bool {
        self.deleted.values.contains_key(&id)
    }

    pub(super) fn saw(&mut self, id: Id, revision: u64, when: Tick) {
        let highest = self.revisions.values.get(&id).map_or(revision, |&(seen, _)| seen.max(revision));
        self.revisions.insert(id, (highest, when));
    }

    /// Whether a higher revision was seen after `since`.
    pub(super) fn outdates(&self, id: Id, revision: u64, since: Tick) -> bool {
        self.revisions.values.get(&id).is_some_and(|&(seen, when)| seen > revision && when > since)
    }
}

#[derive(Default)]
struct Recent<T> {
    values: BTreeMap<Id, T>,
    order: VecDeque<Id>,
}

impl<T> Recent<T> {
    fn insert(&mut self, id: Id, value: T) {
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
