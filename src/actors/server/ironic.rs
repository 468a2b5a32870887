//! Sends the outbox's events to Ironic, from one server at a time, and removes them once Ironic has taken them.

use std::{rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use isospin_supervision::{Backoff, Child, Life};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::nova::{LEASE_MARGIN, SHORTEST_INTERVAL};
use crate::{
    api::ironic::Ironic,
    server::{framework::Database, plugins::ironic::QUEUE, records::Lease},
    settings::Settings,
    telemetry::metrics,
};

const BATCH: usize = 200;

/// `None` if no events are wanted.
pub(crate) fn child(database: &Database, settings: &Arc<Settings>) -> Result<Option<Child>> {
    if !settings.ironic.enable_notifications {
        return Ok(None);
    }
    let sender = Rc::new(Sender {
        id: Uuid::new_v4(),
        database: database.clone(),
        ironic: Ironic::new(settings)?,
        interval: settings.server.send_events_interval.max(SHORTEST_INTERVAL),
        timeout: settings.ironic_account.timeout,
    });
    Ok(Some(Child::task("ironic", move |life| sender.clone().run(life))))
}

struct Sender {
    id: Uuid,
    database: Database,
    ironic: Ironic,
    interval: Duration,
    timeout: Duration,
}

impl Sender {
    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        let mut failures = 0;
        loop {
            match self.send_batch().await {
                Ok(is_full) => {
                    failures = 0;
                    life.ready();
                    if !is_full {
                        sleep(self.interval).await;
                    }
                }
                Err(error) => {
                    life.waiting_for_item(format_args!("Ironic: {error:#}"));
                    sleep(Backoff::REMOTE.delay(failures)).await;
                    failures += 1;
                }
            }
        }
    }

    /// Answers whether more events may be waiting.
    async fn send_batch(&self) -> Result<bool> {
        let waiting = self.database.read(|cx| Ok(cx.outbox_len(QUEUE)?)).await?;
        metrics::queue_depth("ironic events", waiting);
        if waiting == 0 {
            return Ok(false);
        }
        let (id, lease) = (self.id, self.timeout + LEASE_MARGIN);
        let taking = self.database.write(move |cx| {
            let rows = if Lease::is_free(cx, QUEUE, id)? { cx.outbox_peek(QUEUE, BATCH)? } else { Vec::new() };
            if !rows.is_empty() {
                Lease::take(cx, QUEUE, id, lease)?;
            }
            Ok(rows)
        });
        let rows = taking.await?;
        if rows.is_empty() {
            return Ok(false);
        }
        let events = Vec::from_iter(rows.iter().map(|row| row.payload.as_str()));
        let outcome = timeout(self.timeout, self.ironic.post(&events)).await.context("no answer in time").flatten();
        let taken = Vec::from_iter(rows.iter().filter(|_| outcome.is_ok()).map(|row| row.seq));
        let ending = self.database.write(move |cx| {
            if Lease::release(cx, QUEUE, id)? {
                cx.outbox_remove(&taken)?;
            }
            Ok(())
        });
        ending.await?;
        outcome.map(|()| rows.len() == BATCH)
    }
}
