//! The handle on a database.

use std::{sync::Arc, time::Duration};

use crate::{
    Error, Kind, Result, Tx,
    attempts::Backend,
    connection::Connection,
    formats,
    kinds::Unreadable,
    migrate,
    pool::{Pool, Source},
    queries::Lock,
    transact::Mode,
};

/// A handle on the database; clones share their connections.
#[derive(Clone)]
pub struct Store {
    pub(crate) source: Arc<Source>,
    pub(crate) kinds: &'static [Kind],
    pub(crate) unreadable: Arc<Unreadable>,
    pub(crate) readers: Arc<Pool>,
    pub(crate) writers: Arc<Pool>,
    reserve: Arc<Pool>,
}

impl Store {
    /// Connects, migrates the schema, and upgrades the documents of `kinds`, which must include each kind that has
    /// [`Upgrade`](crate::Upgrade)s. At most `connections` transactions run at once, besides the
    /// [`reserved`](Self::reserved) one; on SQLite, one more.
    pub fn open(url: &str, connections: usize, kinds: &'static [Kind]) -> Result<Self> {
        let source = Arc::new(Source::new(url.parse()?));
        migrate::migrate(&source.url)?;
        let (readers, reserve) = (Pool::new(&source, connections), Pool::new(&source, 1));
        // SQLite has one writer at a time, and would make the others poll for their turn.
        let writers = if source.backend() == Backend::Sqlite { Pool::new(&source, 1) } else { readers.clone() };
        let store = Self { source, kinds, unreadable: Arc::default(), readers, writers, reserve };
        formats::upgrade(&store, kinds)?;
        Ok(store)
    }

    /// From now on no transaction begins on a connection of this age. Only the first call counts.
    pub fn recycle_connections_after(&self, age: Duration) {
        self.source.recycle_after.get_or_init(|| age);
    }

    /// A handle with one connection that the ordinary handles never take. On SQLite it still shares the one writer.
    pub fn reserved(&self) -> Self {
        let writers = if self.has_one_writer() { &self.writers } else { &self.reserve };
        Self { readers: self.reserve.clone(), writers: writers.clone(), ..self.clone() }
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
        let mut connection = Connection::open(&self.source.url)?;
        if self.source.backend() == Backend::Galera {
            // A table lock would hold on one node, and Percona forbids it. This ends the table's writers on all.
            return connection.run("ALTER TABLE isospin_documents COMMENT = ''");
        }
        connection.run(connection.dialect().wait_for_writers)
    }

    /// Whether a transaction that writes keeps every other from doing so, as on SQLite.
    pub fn has_one_writer(&self) -> bool {
        self.source.backend() == Backend::Sqlite
    }

    /// Runs `work` on one snapshot of the database, and again from the start if the connection is lost.
    pub fn read<R, E: From<Error>>(&self, work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        self.transact(Mode::Read, "", work)
    }

    /// Runs `work` in a transaction, and commits it durably unless `work` fails.
    ///
    /// `work` runs again from the start whenever it loses a race or its connection, so it must have no effect outside
    /// the transaction. It never commits twice. After [`Error::Unavailable`] it may have committed once.
    pub fn write<R, E: From<Error>>(&self, work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        self.write_for("", work)
    }

    /// Like [`write`](Self::write), for an owner such as a project. Races among its transactions delay no other's.
    pub fn write_for<R, E: From<Error>>(&self, owner: &str, work: impl FnMut(&Tx) -> Result<R, E>) -> Result<R, E> {
        self.transact(Mode::Write, owner, work)
    }
}
