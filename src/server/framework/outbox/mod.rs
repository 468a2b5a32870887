//! What agents are told.
//!
//! Messages go into the outbox inside the transaction, so they exist exactly if it commits. Each project has a queue there,
//! and only a queue's own messages keep their order, so all that is said of one resource must go through the same.

pub(crate) mod events;
pub(crate) mod history;
mod merge;
mod queues;
pub(crate) mod renewal;
mod split;

pub(crate) use merge::merge;
pub(crate) use queues::{BUS_QUEUE, cast, cast_for, enqueue, queue_name};
pub(crate) use split::split;
