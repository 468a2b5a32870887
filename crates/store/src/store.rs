//! Transactions, and their retry.

use std::{sync::Arc, thread, time::Duration};

use crate::{
    DatabaseUrl, Error, Kind, Result, Tx,
    connection::{Access, Connection},
    formats,
    kinds::Unreadable,
    migrate,
    pool::Pool,
    queries::Lock,
    url::Target,
};

const ATTEMPTS: u64 = 20;
/// From this attempt on, an owner's transactions that keep losing take turns instead of racing each other.
const QUEUE_FROM: u64 = 3;
/// From this one on they take turns with every owner's, since they seem to be losing to another's.
const QUEUE_WITH_ALL_FROM: u64 = 10;

/// A handle on the database; clones share their connections.
#[derive(Clone)]
pub struct Store {
    url: Arc<DatabaseUrl>,
    kinds: &'static [Kind],
    unreadable: Arc<Unreadable>,
    readers: Arc<Pool>,
    writers: Arc<Pool>,
}

impl Store {
    /// Connects, migrates the schema, and upgrades the documents of `kinds`, which must include each kind that has
    /// [`Upgrade`](crate::Upgrade)s. At most `connections` transactions run at once; on SQLite, one more.
    pub fn open(url: &str, connections: usize, kinds: &'static [Kind]) -> Result<Self> {
        let url: DatabaseUrl = url.parse()?;
        migrate::migrate(&url)?;
        let readers = Arc::new(Pool::new(url.clone(), connections));
        // SQLite has one writer at a time, and would make the others poll for their turn.
        let single_writer = matches!(url.target, Target::Sqlite(_));
        let writers = if single_writer { Arc::new(Pool::new(url.clone(), 1)) } else { readers.clone() };
        let store = Self { url: Arc::new(url), kinds, unreadable: Arc::default(), readers, writers };
        formats::upgrade(&store, kinds)?;
        Ok(store)
    }

    /// Reads every document of `kinds`, and describes those that are unreadable or wrongly indexed. `None` if
    /// [`open`](Self::open) has work to do first; an error if it would fail. This changes nothing.
    pub fn examine(url: &str, kinds: &[Kind]) -> Result<Option<Vec<String>>> {
        migrate::examine(&url.parse()?, kinds)
    }

    /// Fails if the schema or the formats are not those that [`open`](Self::open) left. Answers with the errors of the
    /// documents that transactions could not read, and that have not been repaired since.
    pub fn check(&self) -> Result<Vec<Error>> {
        self.read(|tx| {
            tx.query(|db| {
                if !migrate::is_current(db, self.kinds)? {
                    return Err(Error::Refused("it has gone back to an older format; restart to upgrade it".into()));
                }
                self.unreadable.recheck(|kind, id| Ok(db.row(kind, id, Lock::None)?.map(|row| row.body())))
            })
        })
    }

    pub(crate) fn wait_for_writers(&self) -> Result<()> {
        let mut connection = Connection::open(&self.url)?;
        connection.run(connection.dialect().wait_for_writers)
    }

    /// Whether a transaction that writes keeps every other from doing so, as on SQLite.
    pub fn has_one_writer(&self) -> bool {
        !Arc::ptr_eq(&self.readers, &self.writers)
    }

    /// Runs `work` on one snapshot of the database.
    pub fn read<R, E: From<Error>>(&self, work: impl FnOnce(&Tx) -> Result<R, E>) -> Result<R, E> {
        self.transact(&self.readers, Access::Read, work)?
    }

    /// Runs `work` in a transaction, and commits it durably unless `work` fails.
    ///
    /// `work` runs again from the start whenever it loses a race, so it must have no effect outside the transaction.
    pub fn write<R, E: From<Error>>(&self, work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        self.write_for("", work)
    }

    /// Like [`write`](Self::write), for an owner such as a project. Races among its transactions delay no other's.
    pub fn write_for<R, E: From<Error>>(&self, owner: &str, mut work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        let mut attempt = 1;
        loop {
            let outcome = self.transact(&self.writers, Access::Write, |tx| {
                if attempt >= QUEUE_FROM {
                    tx.lock_name(format_args!("retry:{owner}"))?;
                }
                if attempt >= QUEUE_WITH_ALL_FROM {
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

    /// The outer error is the database's own; it stands even if `work` swallowed or wrapped it.
    fn transact<R, E>(
        &self,
        pool: &Pool,
        access: Access,
        work: impl FnOnce(&Tx) -> Result<R, E>,
    ) -> Result<Result<R, E>> {
        let (seat, connection) = pool.begin(access)?;
        let tx = Tx::new(connection, access, self.kinds, self.unreadable.clone());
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
}
