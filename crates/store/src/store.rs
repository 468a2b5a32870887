//! Transactions, and their retry.

use std::{sync::Arc, thread, time::Duration};

use crate::{DatabaseUrl, Error, Result, Tx, connection::Access, migrate::migrate, pool::Pool, url::Target};

const ATTEMPTS: u64 = 20;
/// From this attempt on, transactions that keep losing take turns instead of racing each other.
const QUEUE_FROM: u64 = 3;

/// A handle on the database; clones share their connections.
#[derive(Clone)]
pub struct Store {
    readers: Arc<Pool>,
    writers: Arc<Pool>,
}

impl Store {
    /// Connects, and migrates the schema. At most `connections` transactions run at once; on SQLite, one more.
    pub fn open(url: &str, connections: usize) -> Result<Self> {
        let url: DatabaseUrl = url.parse()?;
        migrate(&url)?;
        let readers = Arc::new(Pool::new(url.clone(), connections));
        // SQLite has one writer at a time, and would make the others poll for their turn.
        let single_writer = matches!(url.target, Target::Sqlite(_));
        let writers = if single_writer { Arc::new(Pool::new(url, 1)) } else { readers.clone() };
        Ok(Self { readers, writers })
    }

    /// How many migrations [`open`](Self::open) would run, or why it would fail. This changes nothing.
    pub fn pending_migrations(url: &str) -> Result<usize> {
        crate::migrate::pending(&url.parse()?)
    }

    /// Whether a transaction that writes keeps every other from doing so, as on SQLite.
    pub fn has_one_writer(&self) -> bool {
        !Arc::ptr_eq(&self.readers, &self.writers)
    }

    /// Runs `work` on one snapshot of the database.
    pub fn read<R, E: From<Error>>(&self, work: impl FnOnce(&Tx) -> Result<R, E>) -> Result<R, E> {
        transact(&self.readers, Access::Read, work)?
    }

    /// Runs `work` in a transaction, and commits it durably unless `work` fails.
    ///
    /// `work` runs again from the start whenever it loses a race, so it must have no effect outside the transaction.
    pub fn write<R, E: From<Error>>(&self, mut work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        let mut attempt = 1;
        loop {
            let outcome = transact(&self.writers, Access::Write, |tx| {
                if attempt >= QUEUE_FROM {
                    tx.lock_name("retry")?;
                }
                work(tx)
            });
            match outcome {
                Err(Error::Conflict(reason)) if attempt < ATTEMPTS => {
                    tracing::debug!(attempt, reason, "repeating a transaction");
                    thread::sleep(Duration::from_micros(fastrand::u64(0..attempt * 1000)));
                    attempt += 1;
                }
                outcome => return outcome?,
            }
        }
    }
}

/// The outer error is the database's own; it stands even if `work` swallowed or wrapped it.
fn transact<R, E>(pool: &Pool, access: Access, work: impl FnOnce(&Tx) -> Result<R, E>) -> Result<Result<R, E>> {
    let (seat, connection) = pool.begin(access)?;
    let tx = Tx::new(connection, access);
    let outcome = work(&tx);
    if outcome.is_ok() {
        // A failure dooms the transaction, and is reported below.
        _ = tx.flush_outbox();
    }
    let (mut connection, failure) = tx.finish();
    if failure.is_none() && outcome.is_ok() {
        connection.commit()?;
        seat.hand_back(connection);
    } else if connection.roll_back().is_ok() {
        seat.hand_back(connection);
    }
    failure.map_or(Ok(outcome), Err)
}
