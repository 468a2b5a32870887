//! Faults that strike an actor in the middle of its work, to show that its restart recovers from any point.

use std::{cell::RefCell, future::poll_fn, time::Duration};

use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Exit, Life, quiet::count_poll};

/// A fault that has not struck within this time is called off.
const ARMED_FOR: Duration = Duration::from_secs(10);

thread_local! {
    /// The actor that is being polled, and whether a fault is armed for it.
    static POLLED: RefCell<Option<(Life, bool)>> = const { RefCell::new(None) };
}

/// What [`Observer::inject`](crate::Observer::inject) does to an actor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// It panics at the point, on its own stack.
    Panic,
    /// It stops at its next await or message, with all that it holds. An actix actor is left to its probe, and a task
    /// to a deadline of five seconds.
    Hang,
}

pub(crate) struct Armed {
    /// The path of the actor, or of a supervisor above it.
    top: String,
    fault: Fault,
    points_to_pass: u32,
    until: Instant,
}

impl Armed {
    pub(crate) fn new(top: &str, fault: Fault, points_to_pass: u32) -> Self {
        Self { top: top.trim_end_matches('/').to_owned(), fault, points_to_pass, until: Instant::now() + ARMED_FOR }
    }

    fn covers(&self, path: &str) -> bool {
        let is_below = path.strip_prefix(&self.top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        is_below && Instant::now() < self.until
    }
}

/// Marks a place between two steps of a change to an actor's state. It does nothing unless a fault has been injected.
///
/// Every message that is sent or handled, and every word to the supervisor, is such a place too.
pub fn fault_point() {
    let target = POLLED.with_borrow(|polled| polled.as_ref().filter(|(_, is_target)| *is_target).cloned());
    let Some((life, _)) = target.filter(|_| !std::thread::panicking()) else { return };
    let struck = life.node().armed().take_if(|armed| match armed.points_to_pass.checked_sub(1) {
        Some(left) => {
            armed.points_to_pass = left;
            false
        }
        None => true,
    });
    let Some(Armed { fault, .. }) = struck else { return };
    life.node().count_strike();
    match fault {
        Fault::Panic => panic!("requested by an operator, in the middle of its work"),
        Fault::Hang => life.signal(|signals| signals.is_stalled = true),
    }
}

/// The actor whose work is being done, if this is an actor's.
pub(crate) fn polled_actor() -> Option<Life> {
    POLLED.with_borrow(|polled| polled.as_ref().map(|(life, _)| life.clone()))
}

/// The body of an actor, with its fault points live while a fault is armed for it.
pub(crate) fn exposed(mut body: LocalBoxFuture<'static, Exit>, life: Life) -> LocalBoxFuture<'static, Exit> {
    struct EndOfPoll;

    impl Drop for EndOfPoll {
        fn drop(&mut self) {
            POLLED.take();
        }
    }

    Box::pin(poll_fn(move |task| {
        let is_target = life.node().armed().as_ref().is_some_and(|armed| armed.covers(life.path()));
        POLLED.set(Some((life.clone(), is_target)));
        let _end = EndOfPoll;
        count_poll();
        body.as_mut().poll(task)
    }))
}
