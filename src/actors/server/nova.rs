//! Sends the outbox's events to Nova in batches, and removes them once Nova has answered for them.
//!
//! Any server sends any server's events. One at a time does, under a lease, which keeps them in order without
//! holding a transaction open while Nova thinks.

use std::{rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use chrono::{DateTime, Utc};
use isospin_store::{Document, Index, OutboxRow};
use isospin_supervision::{Child, Life};
use reqwest::{StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, warn};
use uuid::Uuid;

use super::store::Database;
use crate::{
    api::keystone::Session,
    server::{self, Context, nova::QUEUE},
    settings::Settings,
    telemetry::metrics,
};

const BATCH: usize = 200;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// How much longer than an attempt its lease lasts, to allow for the servers' clocks.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

/// `None` if no events are wanted, or there is no account to send them with.
pub(crate) fn child(database: &Database, settings: &Arc<Settings>) -> Result<Option<Child>> {
    if !settings.server.notify_nova_on_port_status_changes && !settings.server.notify_nova_on_port_data_changes {
        return Ok(None);
    }
    if settings.nova.auth_url.is_none() {
        warn!("[nova] has no auth_url, so Nova will not hear that its ports are ready");
        return Ok(None);
    }
    let session = Session::new(&settings.nova).context("cannot use [nova]")?;
    let sender =
        Rc::new(Sender { id: Uuid::new_v4(), database: database.clone(), settings: settings.clone(), session });
    Ok(Some(Child::task("nova", move |life| sender.clone().run(life))))
}

struct Sender {
    id: Uuid,
    database: Database,
    settings: Arc<Settings>,
    session: Session,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    holder: Uuid,
    until: DateTime<Utc>,
}

impl Document for Lease {
    const KIND: &'static str = "lease";

    fn id(&self) -> String {
        QUEUE.to_owned()
    }

    fn index(&self, _: &mut Index) {}
}

impl Sender {
    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        loop {
            let sent = life.wait_for("Nova", || async { self.send_batch().await.map_err(|e| format!("{e:#}")) }).await;
            if sent < BATCH {
                sleep(self.settings.server.send_events_interval.max(SHORTEST_INTERVAL)).await;
            }
        }
    }

    /// Answers how many events it sent.
    async fn send_batch(&self) -> Result<usize> {
        let waiting = self.database.read(|cx| Ok(cx.outbox_len(QUEUE)?)).await?;
        metrics::queue_depth("nova events", waiting);
        if waiting == 0 {
            return Ok(0);
        }
        let (id, patience) = (self.id, self.settings.nova.timeout);
        let rows = self.database.write(move |cx| take_turn(cx, id, patience + LEASE_MARGIN)).await?;
        if rows.is_empty() {
            return Ok(0);
        }
        timeout(patience, self.post(&rows)).await.context("no answer in time")??;
        let sent: Vec<i64> = rows.iter().map(|row| row.seq).collect();
        let end_turn = move |cx: &Context| {
            if let Some(lease) = cx.lock::<Lease>(QUEUE)?.filter(|lease| lease.holder == id) {
                cx.delete(&lease)?;
            }
            Ok(cx.outbox_remove(&sent)?)
        };
        self.database.write(end_turn).await?;
        Ok(rows.len())
    }

    /// Fails only if sending the same events again could help.
    async fn post(&self, rows: &[OutboxRow]) -> Result<()> {
        let events: Vec<&str> = rows.iter().map(|row| row.payload.as_str()).collect();
        let body = format!(r#"{{"events":[{}]}}"#, events.join(","));
        let sending = self.session.send(|client, login| {
            let url = format!("{}/os-server-external-events", login.nova(&self.settings.nova_endpoint)?);
            Ok(client.post(url).header(CONTENT_TYPE, "application/json").body(body.clone()))
        });
        match sending.await?.status() {
            StatusCode::OK => {}
            StatusCode::MULTI_STATUS | StatusCode::NOT_FOUND => debug!("some events were for instances that are gone"),
            StatusCode::BAD_REQUEST => error!("Nova rejected these events, which are dropped: {body}"),
            status => bail!("it answered {status}"),
        }
        Ok(())
    }
}

/// The oldest events, unless another server is sending them.
fn take_turn(cx: &Context, holder: Uuid, duration: Duration) -> server::Result<Vec<OutboxRow>> {
    cx.lock_name(QUEUE)?;
    if cx.lock::<Lease>(QUEUE)?.is_some_and(|lease| lease.holder != holder && lease.until > cx.now) {
        return Ok(Vec::new());
    }
    let rows = cx.outbox_peek(QUEUE, BATCH)?;
    if !rows.is_empty() {
        cx.put(&Lease { holder, until: cx.now + duration })?;
    }
    Ok(rows)
}
