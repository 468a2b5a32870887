//! Waiting for the other actors to have nothing more to do for now.

use std::cell::Cell;

use tokio::task::yield_now;

/// So that actors which are always busy hold nobody up for long.
const MOST_ROUNDS: usize = 32;

thread_local! {
    /// How often actors have been polled, other than to wait here.
    static POLLS: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn count_poll() {
    POLLS.set(POLLS.get().wrapping_add(1));
}

/// For an actor that gathers changes into one write. What one event sets off reaches it through several actors, each
/// a round later than the last. This yields until a round in which no actor has run, which takes no time on a quiet host.
pub async fn others_are_idle() {
    for _ in 0..MOST_ROUNDS {
        let before = POLLS.get();
        yield_now().await;
        POLLS.set(POLLS.get().wrapping_sub(1));
        if POLLS.get() == before {
            return;
        }
    }
}
