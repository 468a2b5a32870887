//! A many-to-many relation.

use std::collections::BTreeSet;

/// Values by key. Most keys have one value, for which a set of its own would take ten times the room. Every value
/// is `Some`: `None` is where a key's values begin.
pub(crate) struct Index<K, V>(BTreeSet<(K, Option<V>)>);

impl<K: Ord + Copy, V: Ord + Copy> Index<K, V> {
    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.0.insert((key, Some(value)));
    }

    pub(crate) fn remove(&mut self, key: &K, value: &V) {
        self.0.remove(&(*key, Some(*value)));
    }

    pub(crate) fn get<'a>(&'a self, &key: &K) -> impl Iterator<Item = V> + use<'a, K, V> {
        self.0.range((key, None)..).map_while(move |&(other, value)| value.filter(|_| other == key))
    }
}

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}
