//! The answers that a transaction has had to look-ups by key, kept true to its own writes.

use std::collections::{BTreeSet, HashMap};

use crate::Index;

/// Kind, then the key's name and value.
type Lookup = (&'static str, (String, String));

#[derive(Default)]
pub(crate) struct Found(HashMap<Lookup, BTreeSet<String>>);

impl Found {
    pub(crate) fn ids(&self, kind: &'static str, name: &str, value: &str) -> Option<Vec<String>> {
        Some(self.0.get(&(kind, (name.to_owned(), value.to_owned())))?.iter().cloned().collect())
    }

    pub(crate) fn note(&mut self, kind: &'static str, name: &str, value: &str, ids: BTreeSet<String>) {
        self.0.insert((kind, (name.to_owned(), value.to_owned())), ids);
    }

    pub(crate) fn follow(&mut self, kind: &'static str, id: &str, old: &Index, new: &Index) {
        if self.0.is_empty() {
            return;
        }
        for key in old.keys.symmetric_difference(&new.keys) {
            if let Some(ids) = self.0.get_mut(&(kind, key.clone())) {
                _ = if new.keys.contains(key) { ids.insert(id.to_owned()) } else { ids.remove(id) };
            }
        }
    }

    /// What is looked up after waiting for a lock must show what its last holder did.
    pub(crate) fn forget(&mut self) {
        self.0.clear();
    }
}
