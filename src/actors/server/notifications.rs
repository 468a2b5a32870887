//! Sends the outbox's notifications for other services, and removes each once the broker has confirmed it.
//!
//! Any server sends any server's rows, but one at a time from each queue, which keeps their order. Nothing here is shared
//! with the casts to agents but the table: the connection, the queues and the turns are apart.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use isospin_store::OutboxRow;
use isospin_supervision::{Backoff, Child, Life, Tree};
use tokio::time::{Instant, sleep};
use tracing::error;
use uuid::Uuid;

use super::{
    lease::{BATCH_LEASE, keep_lease},
    survey::Survey,
};
use crate::{
    actors::rpc,
    bus::{EventSender, Refusal},
    msgs::events::{Event, OutgoingEvent},
    server::{
        framework::{
            Database,
            outbox::events::{LOG_QUEUE, TOPIC_QUEUES},
        },
        records::Lease,
    },
    settings::NotificationDriver,
    telemetry::metrics,
};

const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// Between the batches of a backlog, so that it leaves the database and the actors' thread to others.
const SPACING: Duration = Duration::from_millis(20);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// Each try reads and encodes all of it.
const TOO_LARGE_RETRY: Duration = Duration::from_secs(300);
/// Counting a backlog reads all of it.
const COUNT_EVERY: Duration = Duration::from_secs(15);
/// A stop waits this long for a batch that is on its way, which would otherwise be sent again.
const FINISH_WITHIN: Duration = Duration::from_millis(400);
/// One of the [`TOPIC_QUEUES`]. What is too large for the broker waits here for a higher limit, and holds up no other.
const TOO_LARGE_QUEUE: &str = "events/topic/large";

/// `None` if no driver is set.
pub(crate) fn child(database: &Database, survey: &Survey) -> Result<Option<Child>> {
    let options = &database.settings.notifications;
    if !options.are_sent() {
        return Ok(None);
    }
    let id = Uuid::new_v4();
    let events = EventSender::new(&format!("server:{:08x}", id.as_fields().0), &database.settings)?;
    let task = |name: &'static str, queues, gauge| {
        let sender = Sender { id, queues, gauge, database: database.clone(), events: events.clone() };
        let survey = survey.clone();
        Child::task(name, move |life| sender.clone().run(survey.clone(), life)).stops_within(FINISH_WITHIN)
    };
    let tree = Tree::one_for_one()
        .children(events.bus().map(|bus| Child::tree("rpc", rpc::tree(bus, []))))
        .children(events.bus().map(|_| task("topics", TOPIC_QUEUES, "notifications for topics")))
        .children(options.has(NotificationDriver::Log).then(|| task("log", LOG_QUEUE, "notifications for the log")));
    Ok(Some(Child::tree("notifications", tree)))
}

#[derive(Clone)]
struct Sender {
    /// The holder of its leases.
    id: Uuid,
    /// How the names of its queues start.
    queues: &'static str,
    gauge: &'static str,
    database: Database,
    events: EventSender,
}

/// What a round has left.
#[derive(Clone, Copy)]
enum Backlog {
    Empty,
    /// A queue has more to send at once.
    Moving,
    Unknown,
}

/// A queue whose last batch did not all go.
struct Setback {
    reason: String,
    failures: u32,
    retry_at: Instant,
}

/// What a sender remembers between rounds.
#[derive(Default)]
struct Progress {
    /// By queue.
    setbacks: BTreeMap<String, Setback>,
    /// When the backlog was last counted, unless there is none.
    counted: Option<Instant>,
}

impl Sender {
    async fn run(self, mut survey: Survey, life: Life) -> Result<()> {
        let mut progress = Progress::default();
        self.database.server(&life).await;
        loop {
            let outcome = self.round(&mut progress).await;
            match (&outcome, progress.setbacks.values().next()) {
                (Err(error), _) => life.waiting(format_args!("another try: {error:#}")),
                (_, Some(setback)) => life.waiting_for_item(format_args!("another try: {}", setback.reason)),
                _ => life.ready(),
            }
            let pause = async {
                match outcome.ok() {
                    Some(Backlog::Empty) => survey.until(|findings| findings.has_messages).await,
                    Some(Backlog::Moving) => sleep(SPACING).await,
                    Some(Backlog::Unknown) | None => _ = survey.next().await,
                }
            };
            tokio::select! {
                biased;
                () = life.stopping() => return Ok(()),
                () = pause => {}
            }
        }
    }

    /// Sends a batch from each queue that is not pausing.
    async fn round(&self, progress: &mut Progress) -> Result<Backlog> {
        let prefix = self.queues;
        let queues = self.database.read(move |cx| Ok(cx.outbox_queues(prefix)?)).await?;
        if queues.is_empty() {
            metrics::queue_depth(self.gauge, 0);
            *progress = Progress::default();
            return Ok(Backlog::Empty);
        }
        if progress.counted.is_none_or(|at| at.elapsed() >= COUNT_EVERY) {
            metrics::queue_depth(self.gauge, self.database.read(move |cx| Ok(cx.outbox_total(prefix)?)).await?);
            progress.counted = Some(Instant::now());
        }
        // Another server may still reach the broker.
        if let Some(outage) = self.events.bus().filter(|_| prefix == TOPIC_QUEUES).and_then(|bus| bus.outage()) {
            bail!(outage);
        }
        progress.setbacks.retain(|queue, _| queues.contains(queue));
        let mut backlog = Backlog::Unknown;
        for queue in queues {
            let failures = match progress.setbacks.get(&queue) {
                Some(setback) if setback.retry_at > Instant::now() => continue,
                Some(setback) => setback.failures,
                None => 0,
            };
            // Other queues of the broker that are bound to the topic get a copy of each try.
            let limit = if failures > 0 { 1 } else { BATCH_ROWS };
            match self.send_batch(&queue, limit).await {
                Ok(is_full) => {
                    progress.setbacks.remove(&queue);
                    if is_full {
                        backlog = Backlog::Moving;
                    }
                }
                Err(error) => {
                    let pause = if queue == TOO_LARGE_QUEUE { TOO_LARGE_RETRY } else { RETRY.delay(failures) };
                    let (reason, retry_at) = (format!("{error:#}"), Instant::now() + pause);
                    progress.setbacks.insert(queue, Setback { reason, failures: failures.saturating_add(1), retry_at });
                }
            }
        }
        Ok(backlog)
    }

    /// Answers whether the batch was full.
    async fn send_batch(&self, queue: &str, limit: usize) -> Result<bool> {
        let rows = self.take(queue.to_owned(), limit).await?;
        if rows.is_empty() {
            return Ok(false);
        }
        let is_full = rows.len() == limit || rows.iter().map(|row| row.payload.len()).sum::<usize>() >= BATCH_BYTES;
        let (mut done, mut readable, mut events) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            match serde_json::from_str(&row.payload) {
                Ok(event) => {
                    events.push(event);
                    readable.push(row);
                }
                Err(error) => {
                    error!("dropped outbox row {}: {error}", row.seq);
                    done.push(row.seq);
                }
            }
        }
        let sent = tokio::select! {
            sent = self.send(&events) => sent,
            never = keep_lease(&self.database, queue, self.id) => match never {},
        };
        let (mut too_large, mut refused) = (Vec::new(), None);
        for ((row, event), refusal) in readable.into_iter().zip(&events).zip(sent.iter().flatten()) {
            match refusal {
                None => done.push(row.seq),
                Some(Refusal::TooLarge { .. }) if queue != TOO_LARGE_QUEUE => {
                    done.push(row.seq);
                    too_large.push(row.payload);
                }
                Some(refusal) => refused = refused.or(Some((event, refusal.clone()))),
            }
        }
        self.finish(queue.to_owned(), done, too_large).await?;
        if let Some((OutgoingEvent { topic, event }, refusal)) = refused {
            bail!("the broker refused {} for {}: {refusal}", event.event_type, topic.as_deref().unwrap_or_default());
        }
        sent.map(|_| is_full)
    }

    /// The oldest rows and the queue's lease, unless another server has that.
    async fn take(&self, queue: String, limit: usize) -> Result<Vec<OutboxRow>> {
        let id = self.id;
        let taking = self.database.write(move |cx| {
            if !Lease::is_free(cx, &queue, id)? {
                return Ok(Vec::new());
            }
            let rows = cx.outbox_batch(&queue, limit, BATCH_BYTES)?;
            if !rows.is_empty() {
                Lease::take(cx, &queue, id, BATCH_LEASE)?;
            }
            Ok(rows)
        });
        Ok(taking.await?)
    }

    async fn send(&self, events: &[OutgoingEvent]) -> Result<Vec<Option<Refusal>>> {
        // A queue that nobody reads would fill the broker, whose alarm then stops every publisher, those of RPC too.
        let most = self.database.settings.notifications.max_unread;
        if let Some(topic) = events.first().and_then(|event| event.topic.as_ref()).filter(|_| most > 0) {
            let unread = self.events.unread(topic).await?;
            if unread >= most {
                bail!("{} has {unread} unread, and [isospin] max_unread_notifications is {most}", Event::queue(topic));
            }
        }
        Ok(self.events.send(events).await?)
    }

    /// Ends the lease, and removes the rows that are `done`.
    async fn finish(&self, queue: String, done: Vec<i64>, too_large: Vec<String>) -> Result<()> {
        let id = self.id;
        let finishing = self.database.write(move |cx| {
            if Lease::release(cx, &queue, id)? {
                cx.outbox_remove(&done)?;
                for payload in &too_large {
                    cx.outbox_push(TOO_LARGE_QUEUE, payload)?;
                }
            }
            Ok(())
        });
        Ok(finishing.await?)
    }
}
