//! Sends what transactions have left in the outbox, and removes each row once the broker has confirmed it.
//!
//! Any server sends any server's rows, so those of one that died go out too. A row is sent at least once. Servers take
//! turns, by a lock in the database, which keeps the rows in order.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use isospin_store::{OutboxRow, Tx};
use isospin_supervision::{Backoff, Child, Life};
use serde_json::value::to_raw_value;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tracing::error;

use super::store::Database;
use crate::{
    bus::Bus,
    msgs::{Notification, history::History},
    server::{
        Error, Result, Server,
        notify::{
            BUS_QUEUE,
            history::{OUTBOX_LOCK, Observer},
        },
    },
};

const BATCH: usize = 256;
/// What is pushed within this time of a batch shares the next one, and its durable commit.
const SPACING: Duration = Duration::from_millis(4);
/// How soon the rows that a dead server left are noticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Shorter than the other servers' patience for the lock.
const CONFIRM_WITHIN: Duration = Duration::from_secs(20);

pub(crate) fn child(database: &Database, bus: &Bus) -> Child {
    let (database, bus) = (database.clone(), bus.clone());
    let observer = Arc::new(Observer::default());
    Child::task("outbox", move |life| run(database.clone(), bus.clone(), observer.clone(), life))
}

async fn run(database: Database, bus: Bus, observer: Arc<Observer>, life: Life) -> anyhow::Result<()> {
    let nudge = database.server(&life).await.outbox_nudge;
    let (mut expected, mut failures) = (false, 0);
    loop {
        if bus.outage().is_some() {
            life.waiting("the connection");
            bus.connected().await;
            life.ready();
        }
        let (bus, observer, runtime) = (bus.clone(), observer.clone(), Handle::current());
        let publish = move |rows: &[OutboxRow], stamp: &History| runtime.block_on(publish(&bus, rows, stamp));
        match database.run(move |server| send_batch(server, &observer, expected, publish)).await {
            Ok(sent) => {
                if std::mem::take(&mut failures) > 0 {
                    life.ready();
                }
                if (1..BATCH).contains(&sent) {
                    sleep(SPACING).await;
                }
                expected = sent == BATCH || timeout(LOOK_EVERY, nudge.notified()).await.is_ok();
            }
            Err(error) => {
                life.waiting(format_args!("the database and the broker: {}", error.message));
                sleep(Backoff::REMOTE.delay(failures).min(LOOK_EVERY)).await;
                failures += 1;
            }
        }
    }
}

/// Answers how many rows it sent. Unless some are `expected`, it looks before it takes the lock.
fn send_batch(
    server: &Server,
    observer: &Observer,
    expected: bool,
    publish: impl Fn(&[OutboxRow], &History) -> Result<()>,
) -> Result<usize> {
    let oldest = |tx: &Tx| -> Result<_> {
        let rows = tx.outbox_peek(BUS_QUEUE, BATCH)?;
        Ok(if rows.is_empty() { None } else { Some((rows, observer.next_stamp(tx)?)) })
    };
    let remove = |tx: &Tx, rows: &[OutboxRow], stamp: &History| -> Result<_> {
        tx.outbox_remove(&rows.iter().map(|row| row.seq).collect::<Vec<_>>())?;
        Ok((rows.len(), observer.count(tx, stamp)?))
    };
    // SQLite's only lock is the one that every write needs, and it must not wait for the broker.
    let (sent, history) = if server.store.has_one_writer() {
        let Some((rows, stamp)) = server.store.read(oldest)? else { return Ok(0) };
        publish(&rows, &stamp)?;
        server.store.write(|tx| remove(tx, &rows, &stamp))?
    } else if !expected && server.store.read(|tx| tx.outbox_peek(BUS_QUEUE, 1))?.is_empty() {
        return Ok(0);
    } else {
        server.store.write(|tx| -> Result<_> {
            tx.lock_name(OUTBOX_LOCK)?;
            let Some((rows, stamp)) = oldest(tx)? else { return Ok(Default::default()) };
            publish(&rows, &stamp)?;
            remove(tx, &rows, &stamp)
        })?
    };
    observer.saw(&history);
    Ok(sent)
}

async fn publish(bus: &Bus, rows: &[OutboxRow], stamp: &History) -> Result<()> {
    let read = |row: &OutboxRow| {
        serde_json::from_str(&row.payload).inspect_err(|error| error!("dropped outbox row {}: {error}", row.seq)).ok()
    };
    let stamp = to_raw_value(stamp).map_err(Error::internal)?;
    let stamped = |notification: Notification| Notification { stamp: Some(stamp.clone()), ..notification };
    let notifications: Vec<Notification> = rows.iter().filter_map(read).map(stamped).collect();
    let confirmed = timeout(CONFIRM_WITHIN, try_join_all(notifications.iter().map(|it| bus.publish(it)))).await;
    let confirmed = confirmed.map_err(|_| Error::internal(format!("no confirmation in {CONFIRM_WITHIN:?}")))?;
    confirmed.map(drop).map_err(Error::internal)
}
