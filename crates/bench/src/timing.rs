//! Clocks: polling whose error is a fixed share of the time measured, and work by several clients.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicUsize, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// The longest wait for anything.
pub(crate) const LIMIT: Duration = Duration::from_secs(400);
pub(crate) const CLIENTS: usize = 8;

/// The time until the next look: 2% of the time since `start`, between 1 ms and 250 ms.
pub(crate) fn pause(start: Instant) -> Duration {
    (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

/// The seconds from `start` until `check` is true. Looking takes at most half of the time, as it loads what is timed.
pub(crate) fn until(start: Instant, what: &str, check: impl FnMut() -> Result<bool>) -> Result<f64> {
    until_within(LIMIT, start, what, check)
}

pub(crate) fn until_within(
    limit: Duration,
    start: Instant,
    what: &str,
    mut check: impl FnMut() -> Result<bool>,
) -> Result<f64> {
    loop {
        let asked = Instant::now();
        if check()? {
            return Ok(start.elapsed().as_secs_f64());
        }
        ensure!(start.elapsed() < limit, "waited {limit:?} in vain for {what}");
        sleep(pause(start).max(asked.elapsed()));
    }
}

pub(crate) fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

pub(crate) fn trials<T>(count: usize, trial: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(trial).collect()
}

/// Works through `items` on `threads` threads, and keeps their order.
pub(crate) fn in_parallel<I: Sync, T: Send>(
    threads: usize,
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let client = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|index| Some(work(items.get(index)?).map(|done| (index, done)))).collect::<Result<Vec<_>>>()
    };
    let shares: Result<Vec<_>> = thread::scope(|scope| {
        let clients = Vec::from_iter((0..threads).map(|_| scope.spawn(client)));
        clients.into_iter().map(|client| client.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    let mut done = Vec::from_iter(shares?.into_iter().flatten());
    done.sort_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, done)| done).collect())
}
