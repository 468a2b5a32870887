//! Sends the outbox's events to Nova, and removes them once Nova has answered for them.
//!
//! Any server sends any server's events. Batches and the retries of single instances run side by side.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use chrono::Utc;
use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use isospin_store::OutboxRow;
use isospin_supervision::{Backoff, Child, Life};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{error, warn};
use uuid::Uuid;

use super::lease::{BATCH_LEASE, keep_lease};
use crate::{
    api::nova::{Answer, Nova},
    server::{
        framework::Database,
        plugins::nova::queue::{self, QUEUE, SetAside},
    },
    settings::Settings,
    telemetry::metrics,
};

pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// How often instances that are set aside are looked at, while there are any.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Instances that have failed alone get only half of these, since their requests may hang.
const RETRIES_AT_ONCE: usize = 32;
/// How much longer than a retry its lease lasts, to allow for the servers' clocks.
pub(super) const LEASE_MARGIN: Duration = Duration::from_secs(5);

/// `None` if no events are wanted, or there is no account to send them with.
pub(crate) fn child(database: &Database, settings: &Arc<Settings>) -> Result<Option<Child>> {
    if !settings.server.notify_nova_on_port_status_changes && !settings.server.notify_nova_on_port_data_changes {
        return Ok(None);
    }
    if settings.nova.auth_url.is_none() {
        warn!("[nova] has no auth_url, so Nova will not hear that its ports are ready");
        return Ok(None);
    }
    let nova = Nova::new(settings)?;
    let sender = Rc::new(Sender { id: Uuid::new_v4(), database: database.clone(), settings: settings.clone(), nova });
    Ok(Some(Child::task("nova", move |life| sender.clone().run(life))))
}

struct Sender {
    id: Uuid,
    database: Database,
    settings: Arc<Settings>,
    nova: Nova,
}

/// The instance that has failed most often, and how many are set aside.
struct Summary {
    instance: Uuid,
    reason: String,
    count: usize,
}

#[derive(Default)]
struct Survey {
    /// What is set aside, for the tree.
    summary: Option<Summary>,
    taken: Vec<(Uuid, Vec<OutboxRow>)>,
}

impl Sender {
    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        let interval = self.settings.server.send_events_interval.max(SHORTEST_INTERVAL);
        let mut batch = pin!(self.send_batch_after(Duration::ZERO));
        let mut retries = FuturesUnordered::new();
        let mut outage: Option<String> = None;
        let mut set_aside: Option<Summary> = None;
        let mut logged: Option<String> = None;
        let mut failures = 0;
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
                    outage = outcome.err().map(|error| format!("{error:#}"));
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
            match (&outage, &set_aside) {
                (Some(reason), _) => life.waiting(format_args!("Nova: {reason}")),
                (None, Some(Summary { instance, reason, count })) => life.waiting_for_item(format_args!(
                    "Nova to take the events of instance {instance} ({count} set aside): {reason}"
                )),
                (None, None) => life.ready(),
            }
            let cause = outage.as_ref().or(set_aside.as_ref().map(|summary| &summary.reason));
            if cause != logged.as_ref() {
                logged = cause.cloned();
                if let Some(cause) = cause {
                    warn!("Nova does not take events, so instances may fail to start: {cause}");
                }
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
        let id = self.id;
        let queue::Batch { rows, is_full } =
            self.database.write(move |cx| queue::take_batch(cx, id, BATCH_LEASE)).await?;
        if !rows.is_empty() {
            let answer = tokio::select! {
                answer = self.post(&rows) => answer?,
                never = keep_lease(&self.database, QUEUE, id) => match never {},
            };
            self.database.write(move |cx| queue::end_batch(cx, id, &rows, &answer)).await?;
        }
        Ok(is_full)
    }

    /// Takes as many of the instances that are due as there is room for.
    async fn survey(&self, in_flight: usize) -> Result<Survey> {
        let mut all = self.database.read(|cx| Ok(cx.all::<SetAside>()?)).await?;
        metrics::queue_depth("nova instances set aside", all.len());
        let summary = all.iter().max_by_key(|it| it.failures).map(|it| Summary {
            instance: it.instance,
            reason: it.reason.clone(),
            count: all.len(),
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
        let is_timeout = |error: &anyhow::Error| error.downcast_ref().is_some_and(reqwest::Error::is_timeout);
        match timeout(self.settings.nova.timeout, self.nova.post(&events)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if !is_timeout(&error) => Err(error),
            _ => Ok(Answer::Failed("no answer in time".to_owned())),
        }
    }
}
