//! The newest that a router has heard of each port, since pushes from several servers overtake each other.

use std::collections::BTreeMap;

use hashlink::LruCache;
use isospin_model::PortId;

const REMEMBERED_DELETIONS: usize = 4096;

/// No port is in both.
pub(crate) struct Revisions {
    newest: BTreeMap<PortId, u64>,
    deleted: LruCache<PortId, ()>,
}

impl Default for Revisions {
    fn default() -> Self {
        Self { newest: BTreeMap::new(), deleted: LruCache::new(REMEMBERED_DELETIONS) }
    }
}

impl Revisions {
    /// Says whether nothing newer is known. Some changes of a binding keep the revision, so an equal one counts.
    pub(crate) fn admit(&mut self, port: PortId, revision: u64) -> bool {
        if self.deleted.contains_key(&port) {
            return false;
        }
        let newest = self.newest.entry(port).or_default();
        *newest = revision.max(*newest);
        *newest == revision
    }

    pub(crate) fn knows(&self, port: PortId) -> bool {
        self.newest.contains_key(&port) || self.deleted.contains_key(&port)
    }

    pub(crate) fn delete(&mut self, port: PortId) {
        self.newest.remove(&port);
        self.deleted.insert(port, ());
    }
}

#[test]
fn what_is_older_or_deleted_is_not_admitted() {
    let (mut revisions, port) = (Revisions::default(), PortId::random());
    assert_eq!([5, 4, 5, 6].map(|revision| revisions.admit(port, revision)), [true, false, true, true]);
    revisions.delete(port);
    assert!(!revisions.admit(port, 7));
    for _ in 0..REMEMBERED_DELETIONS {
        revisions.delete(PortId::random());
    }
    assert!(!revisions.knows(port));
}
