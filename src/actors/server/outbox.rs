//! Sends what transactions have left in the outbox, and removes each row once the broker has confirmed it.
//!
//! Any server sends any server's rows, so those of one that died go out too. A row is sent at least once. Servers take
//! turns, by a lock in the database, which keeps the rows in order.

use std::time::Duration;

use futures::future::try_join_all;
use isospin_store::{OutboxRow, Tx};
use isospin_supervision::{Backoff, Child, Life};
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tracing::error;

use super::store::Database;
use crate::{
    bus::Bus,
    msgs::Notification,
    server::{Error, Result, Server, notify::BUS_QUEUE},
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
    Child::task("outbox", move |life| run(database.clone(), bus.clone(), life))
}

async fn run(database: Database, bus: Bus, life: Life) -> anyhow::Result<()> {
    let nudge = database.server(&life).await.outbox_nudge;
    let (mut expected, mut failures) = (false, 0);
    loop {
        if bus.outage().is_some() {
            life.waiting("the connection");
            bus.connected().await;
            life.ready();
        }
        let (bus, runtime) = (bus.clone(), Handle::current());
        let publish = move |rows: &[OutboxRow]| runtime.block_on(publish(&bus, rows));
        match database.run(move |server| send_batch(server, expected, publish)).await {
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
fn send_batch(server: &Server, expected: bool, publish: impl Fn(&[OutboxRow]) -> Result<()>) -> Result<usize> {
    let oldest = |tx: &Tx| Ok::<_, Error>(tx.outbox_peek(BUS_QUEUE, BATCH)?);
    let remove = |tx: &Tx, rows: &[OutboxRow]| {
        tx.outbox_remove(&rows.iter().map(|row| row.seq).collect::<Vec<_>>())?;
        Ok(rows.len())
    };
    // SQLite's only lock is the one that every write needs, and it must not wait for the broker.
    if server.store.has_one_writer() {
        let rows = server.store.read(oldest)?;
        publish(&rows)?;
        return if rows.is_empty() { Ok(0) } else { server.store.write(|tx| remove(tx, &rows)) };
    }
    if !expected && server.store.read(|tx| tx.outbox_peek(BUS_QUEUE, 1))?.is_empty() {
        return Ok(0);
    }
    server.store.write(|tx| {
        tx.lock_name("outbox")?;
        let rows = oldest(tx)?;
        publish(&rows)?;
        remove(tx, &rows)
    })
}

async fn publish(bus: &Bus, rows: &[OutboxRow]) -> Result<()> {
    let read = |row: &OutboxRow| {
        serde_json::from_str(&row.payload).inspect_err(|error| error!("dropped outbox row {}: {error}", row.seq)).ok()
    };
    let notifications: Vec<Notification> = rows.iter().filter_map(read).collect();
    let confirmed = timeout(CONFIRM_WITHIN, try_join_all(notifications.iter().map(|it| bus.publish(it)))).await;
    let confirmed = confirmed.map_err(|_| Error::internal(format!("no confirmation in {CONFIRM_WITHIN:?}")))?;
    confirmed.map(drop).map_err(Error::internal)
}
