//! Tells systemd that the daemon is ready, how it is doing, and that it still answers.

use std::time::Duration;

use anyhow::Result;
use isospin_supervision::Observer;
use sd_notify::{NotifyState, notify};
use tokio::time::{Instant, sleep};

use super::health::Health;

/// A wait that lasts this long is the daemon's state, and not a step on the way to being in sync.
const SETTLING: Duration = Duration::from_secs(3);

/// Runs on the actors' own thread, so the pings stop when an actor blocks it.
pub(crate) async fn run(observer: Observer) -> Result<()> {
    let watchdog = sd_notify::watchdog_enabled();
    let period = watchdog.map_or(Duration::MAX, |limit| limit / 3).min(Duration::from_secs(1));
    let began = Instant::now();
    let mut told = String::new();
    let mut ready = false;
    loop {
        let health = Health::of(&observer);
        let status = health.to_string().replace('\n', " ");
        if status != told {
            notify(&[NotifyState::Status(&status)])?;
            told = status;
        }
        if !ready && (health.is_in_sync() || (health.has_started() && began.elapsed() > SETTLING)) {
            notify(&[NotifyState::Ready])?;
            ready = true;
        }
        if watchdog.is_some() {
            notify(&[NotifyState::Watchdog])?;
        }
        sleep(if ready { period } else { Duration::from_millis(20) }).await;
    }
}
