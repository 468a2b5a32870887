//! The newest that a router has heard of each port, since pushes from several servers overtake each other.

use std::collections::{BTreeMap, VecDeque};

use isospin_model::PortId;

const DELETED: u64 = u64::MAX;
const REMEMBERED_DELETIONS: usize = 4096;

#[derive(Default)]
pub(crate) struct Revisions {
    newest: BTreeMap<PortId, u64>,
    /// Oldest first.
    deleted: VecDeque<PortId>,
}

impl Revisions {
    /// Says whether nothing newer is known. Some changes of a binding keep the revision, so an equal one counts.
    pub(crate) fn admit(&mut self, port: PortId, revision: u64) -> bool {
        let newest = self.newest.entry(port).or_default();
        *newest = revision.max(*newest);
        *newest == revision
    }

    pub(crate) fn knows(&self, port: PortId) -> bool {
        self.newest.contains_key(&port)
    }

    pub(crate) fn delete(&mut self, port: PortId) {
        if self.newest.insert(port, DELETED) != Some(DELETED) {
            self.deleted.push_back(port);
        }
        if self.deleted.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deleted.pop_front()
        {
            self.newest.remove(&oldest);
        }
    }
}

#[test]
fn what_is_older_or_deleted_is_not_admitted() {
    let (mut revisions, port) = (Revisions::default(), PortId::random());
    assert_eq!([5, 4, 5, 6].map(|revision| revisions.admit(port, revision)), [true, false, true, true]);
    revisions.delete(port);
    assert!(!revisions.admit(port, 7));
    (0..REMEMBERED_DELETIONS).for_each(|_| revisions.delete(PortId::random()));
    assert!(!revisions.knows(port));
}
