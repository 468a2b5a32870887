//! Notices a cast that has been overtaken by newer ones.
//!
//! A server gives up on a frozen broker and sends its batch again through another. When the first broker thaws, it
//! delivers its own copy, which may bring back what has been removed since. The server cannot know when that happens.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::msgs::history::History;

/// Casts take different queues, so one counts as late only this long after a newer batch was heard of.
const LATE_AFTER: Duration = Duration::from_secs(3);
const RESOLUTION: Duration = Duration::from_millis(500);
/// An agent that is merely behind with its queues must not pull without a pause.
const REST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct LateCasts {
    /// What had been heard by each time. The oldest comes first, and only it may be older than [`LATE_AFTER`].
    heard: VecDeque<(Instant, History)>,
    last_found: Option<Instant>,
}

impl LateCasts {
    pub(super) fn note(&mut self, known: &History) {
        let now = Instant::now();
        match self.heard.back_mut() {
            Some((by, history)) if now < *by => history.clone_from(known),
            _ => self.heard.push_back((now + RESOLUTION, known.clone())),
        }
        while self.heard.get(1).is_some_and(|(by, _)| *by + LATE_AFTER <= now) {
            self.heard.pop_front();
        }
    }

    /// Whether a cast with this stamp, which has been noted, is cause to pull everything.
    pub(super) fn calls_for_pull(&mut self, stamp: &History) -> bool {
        let now = Instant::now();
        let is_late = self.heard.front().is_some_and(|(by, history)| *by + LATE_AFTER <= now && history.is_past(stamp));
        let is_due = is_late && self.last_found.is_none_or(|last| last + REST <= now);
        if is_due {
            self.last_found = Some(now);
        }
        is_due
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_cast_that_was_overtaken_seconds_ago_calls_for_a_pull() {
    let (mut late, mut known) = (LateCasts::default(), History::default());
    let mut hear = async |after: u64, batch: u64| {
        tokio::time::sleep(Duration::from_secs(after)).await;
        let stamp = History { epoch: 0, batches: [("server".to_owned(), batch)].into() };
        known.merge(&stamp);
        late.note(&known);
        late.calls_for_pull(&stamp)
    };
    assert!(!hear(0, 2).await);
    assert!(!hear(1, 1).await, "it only took another queue");
    assert!(!hear(10, 2).await, "it is of the newest batch");
    assert!(hear(0, 1).await);
    assert!(!hear(1, 1).await, "the agent has just pulled");
    assert!(hear(30, 1).await);
}
