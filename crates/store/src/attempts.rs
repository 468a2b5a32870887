//! Whether a transaction that failed is tried again, and how long each attempt may wait.

use std::time::{Duration, Instant};

use crate::Error;

const MOST_RACES: u32 = 20;
/// How long after its first failure a transaction is still tried again. Galera drops a silent node after 5 s, and a load
/// balancer takes up to 12 s.
const PATIENCE: Duration = Duration::from_secs(20);
/// In seconds, the wait for a lock and for a Galera node's answer. Each attempt that runs into one moves on to the next.
///
/// The first wait for a lock is shorter than the silence after which a transaction is ended. Otherwise each waiting
/// transaction of a frozen server would get the lock in turn, and keep it for that long.
const WAITS: [(u64, u64); 3] = [(3, 4), (9, 10), (18, 60)];
pub(crate) const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// For the first half of [`PATIENCE`], since a load balancer may pass the next attempt to another node.
const CONNECT_TO_GALERA_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backend {
    Sqlite,
    /// PostgreSQL, or MariaDB without Galera.
    OneServer,
    Galera,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) connect: Duration,
    pub(crate) lock_wait: Duration,
    /// For one query, on Galera.
    pub(crate) answer: Duration,
}

#[derive(Default)]
pub(crate) struct Attempts {
    /// How many ended in a conflict.
    pub(crate) races_lost: u32,
    /// An index of [`WAITS`].
    timeouts: usize,
    first_outage: Option<Instant>,
}

impl Attempts {
    pub(crate) fn limits(&self, backend: Backend) -> Limits {
        let (lock_wait, answer) = WAITS[self.timeouts];
        let is_early = self.first_outage.is_none_or(|since| since.elapsed() < PATIENCE / 2);
        Limits {
            connect: if backend == Backend::Galera && is_early { CONNECT_TO_GALERA_WITHIN } else { CONNECT_WITHIN },
            lock_wait: Duration::from_secs(lock_wait),
            answer: Duration::from_secs(answer),
        }
    }

    /// The pause before the next attempt, or `None` if there is to be none. The last one `took` that long.
    pub(crate) fn pause_after(&mut self, error: &Error, took: Duration, backend: Backend) -> Option<Duration> {
        match error {
            Error::Conflict(_) => {
                self.races_lost += 1;
                let pause = Duration::from_micros(fastrand::u64(0..u64::from(self.races_lost) * 1000));
                (self.races_lost < MOST_RACES).then_some(pause)
            }
            Error::Unavailable(_) if backend != Backend::Sqlite => {
                let timed_out = took >= self.limits(backend).lock_wait;
                if timed_out {
                    self.timeouts = (self.timeouts + 1).min(WAITS.len() - 1);
                }
                let is_patient = self.first_outage.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
                // One server that refuses at once is down, and no other will take its place.
                let may_pass = timed_out || backend == Backend::Galera;
                (is_patient && may_pass).then(|| Duration::from_millis(fastrand::u64(50..250)))
            }
            _ => None,
        }
    }
}
