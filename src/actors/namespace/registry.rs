//! What the server wants on this host, by network or router, with a supervised subtree for each.
//!
//! It lives outside every actor, so a restart loses none of it. It is never saved to disk: an address that was
//! revived from there might by then be another host's.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    rc::Rc,
    sync::Arc,
};

use isospin_supervision::{Child, Group};
use tokio::sync::{Notify, oneshot, watch};

type Subtree<K, V> = Box<dyn Fn(Member<K, V>) -> Child>;

pub(crate) struct ResourceRegistry<K, V> {
    group: Group<K>,
    subtree: OnceCell<Subtree<K, V>>,
    /// `None` while a member removes what it left on the host.
    members: RefCell<BTreeMap<K, watch::Sender<Option<Arc<V>>>>>,
    pub(super) asked: RefCell<Asked<K>>,
    pub(super) was_asked: Notify,
}

/// What has to be pulled.
pub(super) struct Asked<K> {
    pub everything: bool,
    pub keys: BTreeSet<K>,
    /// Withdrawn since the pull in progress began, whose answer must not bring them back.
    pub withdrawn: BTreeSet<K>,
    /// A pull of everything has been answered, so what the registry lacks is not wanted.
    pub is_complete: bool,
    /// Each gets what the next pull of everything could not learn.
    pub verifiers: Vec<oneshot::Sender<Vec<String>>>,
}

/// One subtree's view of the registry.
pub(crate) struct Member<K, V> {
    pub key: K,
    wanted: watch::Receiver<Option<Arc<V>>>,
    registry: Rc<ResourceRegistry<K, V>>,
}

impl<K: Copy + Ord + Display + 'static, V: Clone + PartialEq> ResourceRegistry<K, V> {
    pub(crate) fn new() -> Rc<Self> {
        let asked = Asked {
            everything: false,
            keys: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
            is_complete: false,
            verifiers: Vec::new(),
        };
        Rc::new(Self {
            group: Group::new(),
            subtree: OnceCell::new(),
            members: RefCell::default(),
            asked: RefCell::new(asked),
            was_asked: Notify::new(),
        })
    }

    /// The group of members, each of which is what `subtree` makes.
    pub(crate) fn child(&self, name: &str, subtree: impl Fn(Member<K, V>) -> Child + 'static) -> Child {
        self.subtree.get_or_init(|| Box::new(subtree));
        Child::group(name, &self.group)
    }

    pub(crate) fn get(&self, key: K) -> Option<Arc<V>> {
        self.members.borrow().get(&key)?.borrow().clone()
    }

    pub(crate) fn wanted(&self) -> Vec<Arc<V>> {
        self.members.borrow().values().filter_map(|wanted| wanted.borrow().clone()).collect()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.asked.borrow().is_complete
    }

    /// Changes a member in place; `change` says whether it did.
    pub(crate) fn modify(&self, key: K, change: impl FnOnce(&mut V) -> bool) {
        let modify = |wanted: &mut Option<Arc<V>>| wanted.as_mut().is_some_and(|wanted| change(Arc::make_mut(wanted)));
        if self.members.borrow().get(&key).is_some_and(|wanted| wanted.send_if_modified(modify)) {
            self.group.retry(&key);
        }
    }

    /// Has the key pulled again soon.
    pub(crate) fn refresh(&self, key: K) {
        self.asked.borrow_mut().keys.insert(key);
        self.was_asked.notify_one();
    }

    pub(crate) fn refresh_all(&self) {
        self.asked.borrow_mut().everything = true;
        self.was_asked.notify_one();
    }

    /// Takes the server's word that the key is no longer wanted here.
    pub(crate) fn withdraw(self: &Rc<Self>, key: K) {
        self.asked.borrow_mut().keys.remove(&key);
        self.asked.borrow_mut().withdrawn.insert(key);
        if self.get(key).is_some() {
            self.set(key, None);
        }
    }

    pub(super) fn keys(&self) -> Vec<K> {
        self.members.borrow().keys().copied().collect()
    }

    /// `None` has a member remove whatever the key has on the host.
    pub(crate) fn set(self: &Rc<Self>, key: K, value: Option<V>) {
        let wanted = self.members.borrow_mut().entry(key).or_default().clone();
        if wanted.borrow().as_deref() != value.as_ref() {
            wanted.send_replace(value.map(Arc::new));
            self.group.retry(&key);
        }
        if let Some(subtree) = self.subtree.get() {
            self.group.ensure(key, || subtree(Member { key, wanted: wanted.subscribe(), registry: self.clone() }));
        }
    }
}

impl<K: Copy + Ord + Display + 'static, V: Clone + PartialEq> Member<K, V> {
    pub(crate) fn wanted(&mut self) -> Option<Arc<V>> {
        self.wanted.borrow_and_update().clone()
    }

    /// Waits until [`wanted`](Self::wanted) has something new.
    pub(crate) async fn changed(&mut self) {
        if self.wanted.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// For a member that has left nothing on the host: ends its subtree, or returns if it is wanted again.
    pub(crate) async fn leave(&mut self) {
        if self.wanted().is_none() {
            self.registry.members.borrow_mut().remove(&self.key);
            self.registry.group.remove(&self.key);
            std::future::pending().await
        }
    }
}

impl<K: Copy, V> Clone for Member<K, V> {
    fn clone(&self) -> Self {
        Self { key: self.key, wanted: self.wanted.clone(), registry: self.registry.clone() }
    }
}
