//! How soon, and how often, a child is restarted.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// How many restarts each child gets within [`BUDGET_PERIOD`].
const BUDGET: usize = 8;
const BUDGET_PERIOD: Duration = Duration::from_secs(30);
/// The delays before the second and later restarts.
const RESTARTS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
const PARKED_FOR: Duration = Duration::from_secs(30);
/// A child that lost its dependency sooner than this after starting is looping, and backs off.
const SHORT_LIFE: Duration = Duration::from_secs(1);

/// Delays that double from `first` up to `longest`, each shortened at random by up to a quarter.
///
/// The jitter comes from `fastrand`'s generator for the thread, so `fastrand::seed` makes a run repeatable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// For a socket on this host, whose return should be noticed at once.
    pub const LOCAL: Self = Self::new(Duration::from_millis(5), Duration::from_millis(50));
    /// For a service that many hosts share, and should not all return to together.
    pub const REMOTE: Self = Self::new(Duration::from_millis(100), Duration::from_secs(5));

    /// Delays from `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The delay after `earlier` earlier delays.
    pub fn delay(self, earlier: u32) -> Duration {
        jittered(self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest))
    }
}

fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Restart(Duration),
    Park(Duration),
}

/// One child's recent endings.
#[derive(Default)]
pub(crate) struct History {
    crashes: VecDeque<Instant>,
    parked: bool,
    short_lives: u32,
}

impl History {
    pub(crate) fn crashed(&mut self, lived: Duration) -> Verdict {
        let now = Instant::now();
        self.crashes.retain(|&at| now - at < BUDGET_PERIOD);
        self.crashes.push_back(now);
        // A parked child's crashes age out while it is down, so it earns a new budget only by staying up.
        self.parked = (self.parked && lived < BUDGET_PERIOD) || self.crashes.len() > BUDGET;
        if self.parked {
            Verdict::Park(jittered(PARKED_FOR))
        } else {
            Verdict::Restart(delay_before(self.crashes.len() as u32))
        }
    }

    pub(crate) fn lost(&mut self, lived: Duration) -> Verdict {
        self.short_lives = if lived < SHORT_LIFE { self.short_lives.saturating_add(1) } else { 1 };
        Verdict::Restart(delay_before(self.short_lives))
    }
}

fn delay_before(nth_restart: u32) -> Duration {
    nth_restart.checked_sub(2).map_or(Duration::ZERO, |earlier| RESTARTS.delay(earlier))
}
