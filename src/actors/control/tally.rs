//! Counts the tree's restarts and recoveries for the metrics.

use anyhow::Result;
use isospin_supervision::{EventKind, Observer};
use tokio::sync::broadcast::error::RecvError;

use crate::telemetry::metrics;

pub(crate) async fn run(observer: Observer) -> Result<()> {
    let mut events = observer.recoveries();
    loop {
        match events.recv().await {
            Ok(event) => match event.kind {
                EventKind::Restarting { exit, .. } => metrics::restarted(&event.pattern, exit.kind.as_str()),
                EventKind::Ready { down_for: Some(after) } => metrics::recovered(&event.pattern, after),
                _ => {}
            },
            Err(RecvError::Lagged(missed)) => tracing::warn!("the metrics missed {missed} restarts and recoveries"),
            Err(closed) => return Err(closed.into()),
        }
    }
}
