//! Sends what transactions have left in the outbox, and removes each row once the broker has confirmed it. What the
//! broker refuses is [set aside](super::refused).
//!
//! Any server sends any server's rows, so those of one that died go out too. A row is sent at least once. Servers take
//! turns, by a lock in the database, which keeps each queue's rows in order.

mod shares;

use std::{sync::Arc, time::Duration};

use isospin_store::{OutboxRow, Tx};
use isospin_supervision::{Backoff, Child, Life};
use serde_json::value::to_raw_value;
use shares::Round;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tracing::error;

use super::store::Database;
use crate::{
    bus::{Bus, Refusal},
    msgs::{Notification, history::History},
    server::{
        Error, Result, Server,
        notify::{
            self, BUS_QUEUE,
            history::{OUTBOX_LOCK, Observer},
            refused::Refused,
        },
    },
    telemetry::metrics,
};

/// What is pushed within this time of a batch shares the next one, and its durable commit.
const SPACING: Duration = Duration::from_millis(4);
/// How soon the rows that a dead server left are noticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Shorter than the other servers' patience for the lock.
const CONFIRM_WITHIN: Duration = Duration::from_secs(20);

/// Each with its queue.
type Rows = [(String, OutboxRow)];

pub(crate) fn child(database: &Database, bus: &Bus, observer: &Arc<Observer>) -> Child {
    let (database, bus, observer) = (database.clone(), bus.clone(), observer.clone());
    Child::task("outbox", move |life| run(database.clone(), bus.clone(), observer.clone(), life))
}

async fn run(database: Database, bus: Bus, observer: Arc<Observer>, life: Life) -> anyhow::Result<()> {
    let nudge = database.server(&life).await.outbox_nudge;
    let (mut round, mut expected, mut failures) = (Round::default(), false, 0);
    loop {
        if bus.outage().is_some() {
            life.waiting("the connection");
            bus.connected().await;
            life.ready();
        }
        let (bus, observer, runtime) = (bus.clone(), observer.clone(), Handle::current());
        let publish = move |rows: &Rows, stamp: &History| runtime.block_on(publish(&bus, rows, stamp));
        let so_far = round.clone();
        match database.run(move |server| send_batch(server, &observer, &so_far, expected, publish)).await {
            Ok((sent, after)) => {
                if std::mem::take(&mut failures) > 0 {
                    life.ready();
                }
                round = after;
                let backlog = round.next_batch_in();
                if backlog == Some(Duration::ZERO) {
                    expected = true;
                    continue;
                }
                if sent > 0 {
                    sleep(SPACING).await;
                }
                expected = timeout(backlog.unwrap_or(LOOK_EVERY), nudge.notified()).await.is_ok();
            }
            Err(error) => {
                life.waiting(format_args!("the database and the broker: {}", error.message));
                sleep(Backoff::REMOTE.delay(failures).min(LOOK_EVERY)).await;
                failures += 1;
            }
        }
    }
}

/// Answers how many rows it sent, and the round after them. Unless some are `expected`, it looks before it takes the lock.
fn send_batch(
    server: &Server,
    observer: &Observer,
    round: &Round,
    expected: bool,
    publish: impl Fn(&Rows, &History) -> Result<Vec<Refused>>,
) -> Result<(usize, Round)> {
    let mut after = Round::default();
    let mut take = |tx: &Tx| -> Result<_> {
        after = round.clone();
        let rows = after.take(tx)?;
        Ok(if rows.is_empty() { None } else { Some((rows, observer.next_stamp(tx)?)) })
    };
    let remove = |tx: &Tx, rows: &Rows, refused: &[Refused], stamp: &History| -> Result<_> {
        refused.iter().try_for_each(|refused| refused.set_aside(tx))?;
        tx.outbox_remove(&rows.iter().map(|(_, row)| row.seq).collect::<Vec<_>>())?;
        Ok((rows.len(), observer.count(tx, stamp)?))
    };
    // SQLite's only lock is the one that every write needs, and it must not wait for the broker.
    let (sent, history) = if server.store.has_one_writer() {
        match server.store.read(take)? {
            Some((rows, stamp)) => {
                let refused = publish(&rows, &stamp)?;
                server.store.write(|tx| remove(tx, &rows, &refused, &stamp))?
            }
            None => Default::default(),
        }
    } else if !expected && server.store.read(|tx| tx.outbox_heads(BUS_QUEUE, &[], 1))?.is_empty() {
        Default::default()
    } else {
        server.store.write(|tx| -> Result<_> {
            tx.lock_name(OUTBOX_LOCK)?;
            let Some((rows, stamp)) = take(tx)? else { return Ok(Default::default()) };
            remove(tx, &rows, &publish(&rows, &stamp)?, &stamp)
        })?
    };
    observer.saw(&history);
    Ok((sent, after))
}

async fn publish(bus: &Bus, rows: &Rows, stamp: &History) -> Result<Vec<Refused>> {
    let stamp = to_raw_value(stamp).map_err(Error::internal)?;
    let (mut queues, mut notifications) = (Vec::new(), Vec::new());
    for (queue, row) in rows {
        let read =
            serde_json::from_str(&row.payload).inspect_err(|error| error!("dropped outbox row {}: {error}", row.seq));
        // A row of an earlier release may have any size.
        let pieces = read.map(|whole| if queue == BUS_QUEUE { notify::split(whole) } else { vec![whole] });
        for piece in pieces.unwrap_or_default() {
            queues.push(queue);
            notifications.push(Notification { stamp: Some(stamp.clone()), ..piece });
        }
    }
    let confirmed = timeout(CONFIRM_WITHIN, bus.publish(&notifications)).await;
    let confirmed = confirmed.map_err(|_| Error::internal(format!("no confirmation in {CONFIRM_WITHIN:?}")))?;
    let outcomes = notifications.into_iter().zip(queues).zip(confirmed.map_err(Error::internal)?);
    Ok(outcomes.filter_map(|((notification, queue), refusal)| Some(refused(notification, queue, &refusal?))).collect())
}

fn refused(notification: Notification, queue: &str, refusal: &Refusal) -> Refused {
    let (cause, may_pass_later) = match refusal {
        Refusal::TooLarge { .. } => ("too_large", false),
        Refusal::Rejected => ("rejected", true),
        Refusal::Forbidden(_) => ("forbidden", true),
    };
    metrics::notification_refused(cause);
    Refused {
        target: notification.target.clone(),
        method: notification.method.clone(),
        reason: refusal.to_string(),
        queue: queue.to_owned(),
        notification: may_pass_later.then_some(notification),
    }
}
