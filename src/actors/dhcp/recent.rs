//! What a late message or a slow answer must not undo.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
};

use hashlink::LruCache;
use isospin_model::{NetworkId, PortId};

use crate::msgs::network_info::Port;

const REMEMBERED_DELETIONS: usize = 10_000;

pub(super) struct Recent {
    deleted: RefCell<LruCache<PortId, ()>>,
    /// One for each pull in progress.
    listeners: RefCell<Vec<Weak<RefCell<News>>>>,
    /// The networks that were only found on the host, and that no notification has named since.
    pub leftovers: RefCell<BTreeSet<NetworkId>>,
}

/// What has happened since a pull began.
#[derive(Default)]
pub(super) struct News {
    pub pushed: BTreeMap<PortId, Port>,
    pub deleted: BTreeSet<PortId>,
}

impl Default for Recent {
    fn default() -> Self {
        let deleted = RefCell::new(LruCache::new(REMEMBERED_DELETIONS));
        Self { deleted, listeners: RefCell::default(), leftovers: RefCell::default() }
    }
}

impl Recent {
    /// Gathers news until it is dropped.
    pub(super) fn listen(&self) -> Rc<RefCell<News>> {
        let news = Rc::default();
        let mut listeners = self.listeners.borrow_mut();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Rc::downgrade(&news));
        news
    }

    pub(super) fn tell(&self, tell: impl Fn(&mut News)) {
        self.listeners.borrow().iter().filter_map(Weak::upgrade).for_each(|news| tell(&mut news.borrow_mut()));
    }

    pub(super) fn forget_deletions(&self) {
        self.deleted.borrow_mut().clear();
    }

    pub(super) fn set_leftovers(&self, networks: BTreeSet<NetworkId>) {
        self.leftovers.replace(networks);
    }

    pub(super) fn is_leftover(&self, network: NetworkId) -> bool {
        self.leftovers.borrow().contains(&network)
    }

    pub(super) fn is_deleted(&self, port: PortId) -> bool {
        self.deleted.borrow().contains_key(&port)
    }

    pub(super) fn delete(&self, port: PortId) {
        self.tell(|news| _ = news.deleted.insert(port));
        self.deleted.borrow_mut().insert(port, ());
    }
}
