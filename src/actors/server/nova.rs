//! Sends the outbox's events to Nova, and removes them once Nova has answered for them.
//!
//! Any server sends any server's events. Batches and the retries of single instances run side by side.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use chrono::Utc;
use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use isospin_store::OutboxRow;
use isospin_supervision::{Backoff, Child, Life};
use reqwest::{StatusCode, header::CONTENT_TYPE};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, error, warn};
use uuid::Uuid;

use super::store::Database;
use crate::{
    api::keystone::Session,
    server::nova::{
        QUEUE,
        queue::{self, Answer, SetAside},
    },
    settings::Settings,
    telemetry::metrics,
};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// How often instances that are set aside are looked at, while there are any.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Instances that have failed alone get only half of these, since their requests may hang.
const RETRIES_AT_ONCE: usize = 32;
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

#[derive(Default)]
struct Survey {
    /// What is set aside, for the tree.
    summary: Option<String>,
    taken: Vec<(Uuid, Vec<OutboxRow>)>,
}

impl Sender {
    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        let interval = self.settings.server.send_events_interval.max(SHORTEST_INTERVAL);
        let mut batch = pin!(self.send_batch_after(Duration::ZERO));
        let mut retries = FuturesUnordered::new();
        let (mut outage, mut set_aside, mut failures) = (None, None, 0);
        let (mut surveying, mut survey_at) = (pin!(Fuse::terminated()), Instant::now());
        loop {
            // No branch may wait: the others would keep their places in the line for the database, and never use them.
            tokio::select! {
                outcome = &mut batch => {
                    let pause = match outcome {
                        Ok(true) => Duration::ZERO,
                        Ok(false) => interval,
                        Err(_) => Backoff::REMOTE.delay(failures),
                    };
                    outage = outcome.err().map(|error| format!("Nova: {error:#}"));
                    failures = if outage.is_some() { failures + 1 } else { 0 };
                    batch.set(self.send_batch_after(pause));
                    survey_at = Instant::now();
                }
                () = sleep_until(survey_at), if surveying.is_terminated() => {
                    // The batches show a database that is away.
                    surveying.set(self.survey(retries.len()).map(Result::unwrap_or_default).fuse());
                    survey_at = Instant::now() + interval * 2;
                }
                Survey { summary, taken } = &mut surveying => {
                    retries.extend(taken.into_iter().map(|(instance, rows)| self.retry(instance, rows)));
                    set_aside = summary;
                    if set_aside.is_some() {
                        survey_at = survey_at.min(Instant::now() + RETRY_INTERVAL);
                    }
                }
                Some(outcome) = retries.next() => {
                    if let Err(error) = outcome {
                        warn!("some events will go to Nova again: {error:#}");
                    }
                }
            }
            match outage.as_ref().or(set_aside.as_ref()) {
                Some(what) => life.waiting(what),
                None => life.ready(),
            }
        }
    }

    fn lease(&self) -> Duration {
        self.settings.nova.timeout + LEASE_MARGIN
    }

    /// Answers whether more events are waiting.
    async fn send_batch_after(&self, pause: Duration) -> Result<bool> {
        sleep(pause).await;
        let waiting = self.database.read(|cx| Ok(cx.outbox_len(QUEUE)?)).await?;
        metrics::queue_depth("nova events", waiting);
        if waiting == 0 {
            return Ok(false);
        }
        let (id, lease) = (self.id, self.lease());
        let queue::Batch { rows, is_full } = self.database.write(move |cx| queue::take_batch(cx, id, lease)).await?;
        if !rows.is_empty() {
            let answer = self.post(&rows).await?;
            self.database.write(move |cx| queue::end_batch(cx, id, &rows, &answer)).await?;
        }
        Ok(is_full)
    }

    /// Takes as many of the instances that are due as there is room for.
    async fn survey(&self, in_flight: usize) -> Result<Survey> {
        let mut all = self.database.read(|cx| Ok(cx.all::<SetAside>()?)).await?;
        metrics::queue_depth("nova instances set aside", all.len());
        let summary = all.iter().max_by_key(|it| it.failures).map(|SetAside { instance, reason, .. }| {
            format!("Nova to take the events of instance {instance} ({} set aside): {reason}", all.len())
        });
        let now = Utc::now();
        all.retain(|it| it.due <= now);
        all.sort_by_key(|it| (it.failures > 0, it.due));
        let room = |it: &SetAside| if it.failures > 0 { RETRIES_AT_ONCE / 2 } else { RETRIES_AT_ONCE };
        let fitting = all.iter().zip(in_flight..).take_while(|(it, busy)| *busy < room(it));
        let due: Vec<Uuid> = fitting.map(|(it, _)| it.instance).collect();
        if due.is_empty() {
            return Ok(Survey { summary, taken: Vec::new() });
        }
        let lease = self.lease();
        Ok(Survey { summary, taken: self.database.write(move |cx| queue::take_retries(cx, &due, lease)).await? })
    }

    async fn retry(&self, instance: Uuid, rows: Vec<OutboxRow>) -> Result<()> {
        let answer = self.post(&rows).await.unwrap_or_else(|error| Answer::Failed(format!("{error:#}")));
        if let (Answer::Rejected, [event]) = (&answer, &rows[..]) {
            error!("Nova rejected this event, which is dropped: {}", event.payload);
        }
        Ok(self.database.write(move |cx| queue::end_retry(cx, instance, &rows, &answer)).await?)
    }

    /// Fails if Nova cannot be asked at all, so that no instance is to blame.
    async fn post(&self, rows: &[OutboxRow]) -> Result<Answer> {
        let events: Vec<&str> = rows.iter().map(|row| row.payload.as_str()).collect();
        let body = format!(r#"{{"events":[{}]}}"#, events.join(","));
        let sending = self.session.send(|client, login| {
            let url = format!("{}/os-server-external-events", login.nova(&self.settings.nova_endpoint)?);
            Ok(client.post(url).header(CONTENT_TYPE, "application/json").body(body.clone()))
        });
        let is_timeout = |error: &anyhow::Error| error.downcast_ref().is_some_and(reqwest::Error::is_timeout);
        let status = match timeout(self.settings.nova.timeout, sending).await {
            Ok(Ok(response)) => response.status(),
            Ok(Err(error)) if !is_timeout(&error) => return Err(error),
            _ => return Ok(Answer::Failed("no answer in time".to_owned())),
        };
        match status {
            StatusCode::OK => {}
            StatusCode::MULTI_STATUS | StatusCode::NOT_FOUND => debug!("some events were for instances that are gone"),
            StatusCode::BAD_REQUEST => return Ok(Answer::Rejected),
            _ if status.is_server_error() => return Ok(Answer::Failed(format!("it answered {status}"))),
            _ => bail!("it answered {status}"),
        }
        Ok(Answer::Taken)
    }
}
