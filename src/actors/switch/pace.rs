//! Shares out the thread that all actors run on among those that plan flows.
//!
//! One change can wake hundreds of ports with thousands of flows each. Left to the executor they would all run before
//! anything else does, so they take turns, network by network, and leave the thread free for a part of the time.

use std::time::Duration;

use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until},
};

/// How much rest may be owed before it is taken.
const CREDIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Pace {
    /// When the work so far will have had its rest.
    rested_at: Mutex<Option<Instant>>,
}

/// Of those that wait in one queue, only the first competes with other queues.
#[derive(Default)]
pub(super) struct Queue(Mutex<()>);

/// Lasts until it is dropped, and must not be held across an await.
pub(super) struct Turn<'a> {
    began: Instant,
    rested_at: MutexGuard<'a, Option<Instant>>,
    _first: MutexGuard<'a, ()>,
}

impl Pace {
    pub(super) async fn turn<'a>(&'a self, queue: &'a Queue) -> Turn<'a> {
        let first = queue.0.lock().await;
        let rested_at = self.rested_at.lock().await;
        if let Some(due) = rested_at.filter(|&due| due > Instant::now() + CREDIT) {
            sleep_until(due).await;
        }
        Turn { began: Instant::now(), rested_at, _first: first }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let from = self.rested_at.map_or(self.began, |due| due.max(self.began));
        *self.rested_at = Some(from + self.began.elapsed() * 3 / 2);
    }
}
