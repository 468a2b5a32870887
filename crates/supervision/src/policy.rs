//! How soon, and how often, a child is restarted.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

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

/// What a supervisor does about a child that has spent its budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenSpent {
    /// Leave it down, showing its reason, and try again at about this interval.
    Park(Duration),
    /// Stop the other children and end, so that the supervisor above decides.
    Escalate,
}

/// A supervisor's patience. Each child has a budget of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// How many restarts a child gets...
    pub restarts: u32,
    /// ...within this time.
    pub within: Duration,
    /// The delays before the second and later restarts.
    pub backoff: Backoff,
    /// What follows the last restart.
    pub when_spent: WhenSpent,
}

impl Default for Policy {
    /// Eight restarts in 30 s, then parked and tried every 30 s.
    fn default() -> Self {
        Self {
            restarts: 8,
            within: Duration::from_secs(30),
            backoff: Backoff::new(Duration::from_millis(50), Duration::from_secs(2)),
            when_spent: WhenSpent::Park(Duration::from_secs(30)),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Restart(Duration),
    Park(Duration),
    Escalate,
}

/// One child's recent endings.
#[derive(Default)]
pub(crate) struct History {
    crashes: VecDeque<Instant>,
    parked: bool,
    short_lives: u32,
}

impl History {
    pub(crate) fn crashed(&mut self, policy: &Policy, lived: Duration) -> Verdict {
        let now = Instant::now();
        self.crashes.retain(|&at| now - at < policy.within);
        self.crashes.push_back(now);
        // A parked child's crashes age out while it is down, so it earns a new budget only by staying up.
        self.parked = (self.parked && lived < policy.within) || self.crashes.len() > policy.restarts as usize;
        match (self.parked, policy.when_spent) {
            (true, WhenSpent::Park(interval)) => Verdict::Park(jittered(interval)),
            (true, WhenSpent::Escalate) => Verdict::Escalate,
            (false, _) => Verdict::Restart(delay_before(policy, self.crashes.len() as u32)),
        }
    }

    pub(crate) fn lost(&mut self, policy: &Policy, lived: Duration) -> Verdict {
        self.short_lives = if lived < SHORT_LIFE { self.short_lives.saturating_add(1) } else { 1 };
        Verdict::Restart(delay_before(policy, self.short_lives))
    }
}

fn delay_before(policy: &Policy, nth_restart: u32) -> Duration {
    nth_restart.checked_sub(2).map_or(Duration::ZERO, |earlier| policy.backoff.delay(earlier))
}
