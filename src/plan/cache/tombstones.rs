//! What is known of objects that are not held, so that a late message cannot bring back an old state.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use hashlink::LruCache;
use isospin_model::PortId;

use super::{item::FixedIp, query::Id, sync_state::Tick};

/// A message that is later than this many others is put right by the next pull.
const DELETIONS: usize = 8192;
/// The same for updates. Past 7,168 entries, a hash table whose keys keep changing doubles in size.
const UPDATES: usize = 7000;

/// Stands for a key in the tables that every agent fills, whatever it serves. They take a third less room so.
type Digest = u64;

fn digest(key: impl Hash) -> Digest {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
}

pub(super) struct Tombstones {
    /// Apart from the revisions, whose much greater number would crowd them out.
    deleted: LruCache<Id, Tick>,
    revisions: LruCache<Digest, (u64, Tick)>,
    /// The port that each address was last pushed with.
    holders: LruCache<Digest, PortId>,
}

impl Default for Tombstones {
    fn default() -> Self {
        Self { deleted: LruCache::new(DELETIONS), revisions: LruCache::new(UPDATES), holders: LruCache::new(UPDATES) }
    }
}

impl Tombstones {
    pub(super) fn delete(&mut self, id: Id, when: Tick) {
        self.deleted.insert(id, when);
    }

    pub(super) fn is_deleted(&self, id: Id) -> bool {
        self.deleted.contains_key(&id)
    }

    pub(super) fn was_deleted_before(&self, id: Id, time: Tick) -> bool {
        self.deleted.peek(&id).is_some_and(|&when| when < time)
    }

    pub(super) fn saw(&mut self, id: Id, revision: u64, when: Tick) {
        let key = digest(id);
        let (seen, then) = self.revisions.peek(&key).copied().unwrap_or_default();
        self.revisions.insert(key, (seen.max(revision), then.max(when)));
    }

    /// Returns the port that the address was pushed with before.
    pub(super) fn replace_holder(&mut self, address: FixedIp, port: PortId) -> Option<PortId> {
        self.holders.insert(digest(address), port)
    }

    /// Whether a higher revision was seen after `since`.
    pub(super) fn outdates(&self, id: Id, revision: u64, since: Tick) -> bool {
        self.saw_higher(id, revision).is_some_and(|when| when > since)
    }

    /// When a higher revision was seen, if one was.
    pub(super) fn saw_higher(&self, id: Id, revision: u64) -> Option<Tick> {
        self.revisions.peek(&digest(id)).filter(|&&(seen, _)| seen > revision).map(|&(_, when)| when)
    }
}
