//! How word of ports reaches the routers' `neighbours` actors, and how many of their pulls run at once.

use std::sync::Arc;

use isospin_model::PortId;
use tokio::sync::{Semaphore, broadcast};

use crate::msgs::{l3::ArpChange, objects::Port};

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

pub(super) struct Subnets {
    pub updates: broadcast::Sender<Arc<ArpUpdate>>,
    /// For pulls without which a router lacks neighbour entries.
    pub awaited_pulls: Semaphore,
    pub routine_pulls: Semaphore,
    pub slow_pulls: Semaphore,
}

impl Subnets {
    pub(super) fn new() -> Self {
        Self {
            updates: broadcast::Sender::new(QUEUED_MESSAGES),
            awaited_pulls: Semaphore::new(AWAITED_PULLS_AT_ONCE),
            routine_pulls: Semaphore::new(ROUTINE_PULLS_AT_ONCE),
            slow_pulls: Semaphore::new(SLOW_PULLS_AT_ONCE),
        }
    }

    pub(super) fn publish(&self, update: ArpUpdate) {
        self.updates.send(Arc::new(update)).ok();
    }
}
