//! What is wanted on this host, by network or router, with a supervised subtree for each.
//!
//! It is never saved to disk: an address that was revived from there might by then be another host's.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use actix::Recipient;
use isospin_supervision::{Call, Child, Group, change_of, fault_point};
use tokio::sync::watch;

use crate::msgs::actors::pulls::Leave;

/// What an owner builds its [`Registry`] from.
pub(crate) struct Subtrees<K: Send, V> {
    pub group: Group<K>,
    pub owner: Recipient<Leave<K>>,
    pub build: Box<dyn Fn(Member<K, V>) -> Child>,
}

/// A part of one actor's state. Exactly the keys of `members` are in the group.
pub(crate) struct Registry<K: Send, V> {
    subtrees: Rc<Subtrees<K, V>>,
    /// `None` while a member removes what it left on the host.
    members: BTreeMap<K, watch::Sender<Option<Arc<V>>>>,
}

/// One subtree's view of the registry.
pub(crate) struct Member<K: Send, V> {
    pub key: K,
    wanted: watch::Receiver<Option<Arc<V>>>,
    owner: Recipient<Leave<K>>,
}

impl<K: Copy + Ord + Send + 'static, V: Clone + PartialEq> Registry<K, V> {
    /// Ends an earlier registry's subtrees. What they kept on the host stays, as when the process starts.
    pub(crate) fn new(subtrees: &Rc<Subtrees<K, V>>) -> Self {
        for key in subtrees.group.keys().iter() {
            subtrees.group.remove(key);
        }
        Self { subtrees: subtrees.clone(), members: BTreeMap::new() }
    }

    pub(crate) fn get(&self, key: K) -> Option<Arc<V>> {
        self.members.get(&key)?.borrow().clone()
    }

    pub(crate) fn wanted(&self) -> Vec<Arc<V>> {
        self.members.values().filter_map(|wanted| wanted.borrow().clone()).collect()
    }

    pub(crate) fn contains(&self, key: K) -> bool {
        self.members.contains_key(&key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.members.keys().copied()
    }

    /// `None` has a member remove whatever the key has on the host.
    pub(crate) fn set(&mut self, key: K, value: Option<V>) {
        let Subtrees { group, owner, build } = &*self.subtrees;
        let wanted = self.members.entry(key).or_default();
        if wanted.borrow().as_deref() != value.as_ref() {
            wanted.send_replace(value.map(Arc::new));
            group.retry(&key);
        }
        fault_point();
        group.ensure(key, || build(Member { key, wanted: wanted.subscribe(), owner: owner.clone() }));
    }

    /// Changes a wanted member in place. `change` says whether it did, and so does this.
    pub(crate) fn modify(&mut self, key: K, change: impl FnOnce(&mut V) -> bool) -> bool {
        let modify = |wanted: &mut Option<Arc<V>>| wanted.as_mut().is_some_and(|wanted| change(Arc::make_mut(wanted)));
        let is_modified = self.members.get(&key).is_some_and(|wanted| wanted.send_if_modified(modify));
        if is_modified {
            self.subtrees.group.retry(&key);
        }
        is_modified
    }

    /// Has a member that is wanted remove what it has on the host.
    pub(crate) fn withdraw(&mut self, key: K) {
        if self.get(key).is_some() {
            self.set(key, None);
        }
    }

    /// Ends the subtree unless it is wanted again, and says whether it did.
    pub(crate) fn remove_if_unwanted(&mut self, key: K) -> bool {
        let is_unwanted = self.get(key).is_none();
        if is_unwanted {
            self.members.remove(&key);
            fault_point();
            self.subtrees.group.remove(&key);
        }
        is_unwanted
    }
}

impl<K: Copy + Send + 'static, V> Member<K, V> {
    pub(crate) fn wanted(&mut self) -> Option<Arc<V>> {
        self.wanted.borrow_and_update().clone()
    }

    /// Waits until [`wanted`](Self::wanted) has something new.
    pub(crate) async fn changed(&mut self) {
        change_of(Some(&mut self.wanted)).await;
    }

    /// For a member that has left nothing on the host: ends its subtree, or returns if it is wanted again.
    pub(crate) async fn leave(&mut self) {
        self.owner.call(Leave(self.key)).await;
        if self.wanted.has_changed().is_err() {
            std::future::pending().await
        }
    }
}

impl<K: Copy + Send, V> Clone for Member<K, V> {
    fn clone(&self) -> Self {
        Self { key: self.key, wanted: self.wanted.clone(), owner: self.owner.clone() }
    }
}
