//! The broker's `max_message_size`, which it tells only by closing the channel of a message that exceeds it.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::bus::link::{LinkError, Refusal};

/// An operator may raise the limit on a running broker.
const BELIEVED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct SizeLimit(Mutex<Option<(usize, Instant)>>);

impl SizeLimit {
    /// Reads "message size 17900000 is larger than configured max size 16777216".
    pub(super) fn learn(&self, error: &LinkError) {
        if let Some(limit) = error.0.split_once(" max size ").and_then(|(_, limit)| limit.trim().parse().ok()) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((limit, Instant::now()));
        }
    }

    pub(super) fn refusal(&self, size: usize) -> Option<Refusal> {
        let (limit, learned) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        (size > limit && learned.elapsed() < BELIEVED_FOR).then_some(Refusal::TooLarge { size, limit })
    }
}
