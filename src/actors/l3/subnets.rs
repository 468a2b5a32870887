//! What the routers' actors share of the ports on their subnets.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use isospin_model::{PortId, RouterId};
use tokio::sync::{Semaphore, broadcast};

use crate::{
    msgs::{l3::ArpChange, objects::Port},
    plan::router::neighbours::Neighbours,
};

/// A router that falls further behind pulls its subnets again.
pub(super) const QUEUED_MESSAGES: usize = 4096;
const AWAITED_PULLS_AT_ONCE: usize = 8;
const ROUTINE_PULLS_AT_ONCE: usize = 2;
const SLOW_PULLS_AT_ONCE: usize = 32;

/// What one of the server's messages says.
pub(super) enum ArpUpdate {
    Came(ArpChange),
    Went(ArpChange),
    Updated(Vec<Port>),
    Deleted(Vec<PortId>),
}

/// What the routers' actors share.
pub(super) struct Subnets {
    pub news: broadcast::Sender<Arc<ArpUpdate>>,
    pub known: RefCell<BTreeMap<RouterId, Neighbours>>,
    /// For pulls without which a router lacks neighbour entries.
    pub awaited_pulls: Semaphore,
    pub routine_pulls: Semaphore,
    pub slow_pulls: Semaphore,
}

impl Subnets {
    pub(super) fn new() -> Self {
        Self {
            news: broadcast::Sender::new(QUEUED_MESSAGES),
            known: RefCell::default(),
            awaited_pulls: Semaphore::new(AWAITED_PULLS_AT_ONCE),
            routine_pulls: Semaphore::new(ROUTINE_PULLS_AT_ONCE),
            slow_pulls: Semaphore::new(SLOW_PULLS_AT_ONCE),
        }
    }

    pub(super) fn neighbours(&self, router: RouterId) -> Neighbours {
        self.known.borrow().get(&router).cloned().unwrap_or_default()
    }
}
