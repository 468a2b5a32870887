//! One session with any of the three databases.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;

use diesel::{
    Connection as _,
    connection::{AnsiTransactionManager, SimpleConnection, TransactionManager},
};

use crate::{DatabaseUrl, Error, Result, url::Target};

pub(crate) enum Connection {
    Sqlite(diesel::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(diesel::PgConnection),
    #[cfg(feature = "mysql")]
    Mysql(diesel::MysqlConnection),
}

/// Compiles a query once per backend. The second form gives SQLite, which has no row locks, a query of its own.
macro_rules! on {
    ($connection:expr, |$db:ident| $query:expr) => {
        on!($connection, |$db| $query, sqlite: $query)
    };
    ($connection:expr, |$db:ident| $query:expr, sqlite: $sqlite:expr) => {
        match $connection {
            $crate::connection::Connection::Sqlite($db) => $sqlite,
            #[cfg(feature = "postgres")]
            $crate::connection::Connection::Postgres($db) => $query,
            #[cfg(feature = "mysql")]
            $crate::connection::Connection::Mysql($db) => $query,
        }
    };
}
pub(crate) use on;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// One snapshot.
    Read,
    /// Each statement sees the latest commits, so what is read after taking a lock is current.
    Write,
}

impl Connection {
    pub(crate) fn open(url: &DatabaseUrl) -> Result<Self> {
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        let away = |reason: String| {
            Error::Unavailable(format!("{url}: {}", reason.split_whitespace().collect::<Vec<_>>().join(" ")))
        };
        let mut connection = match &url.target {
            Target::Sqlite(path) => Self::Sqlite(
                diesel::SqliteConnection::establish(&path.to_string_lossy())
                    .map_err(|error| Error::Refused(format!("cannot open {}: {error}", path.display())))?,
            ),
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => {
                Self::Postgres(diesel::PgConnection::establish(url).map_err(|error| away(error.to_string()))?)
            }
            #[cfg(feature = "mysql")]
            Target::Mysql(address) => {
                let connection = address.connect().map_err(away)?;
                if let Err(error) = crate::keepalive::limit_silence(address.port) {
                    tracing::warn!("connections to {url} have no TCP timeouts: {error}");
                }
                Self::Mysql(connection)
            }
        };
        connection.run(connection.dialect().session)?;
        Ok(connection)
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        match self {
            Self::Sqlite(_) => &SQLITE,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => &POSTGRES,
            #[cfg(feature = "mysql")]
            Self::Mysql(_) => &MYSQL,
        }
    }

    pub(crate) fn run(&mut self, sql: &str) -> Result<()> {
        Ok(on!(self, |db| db.batch_execute(sql))?)
    }

    pub(crate) fn begin(&mut self, access: Access) -> Result<()> {
        let sql = if access == Access::Read { self.dialect().begin_read } else { self.dialect().begin_write };
        Ok(on!(self, |db| AnsiTransactionManager::begin_transaction_sql(db, sql))?)
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        Ok(on!(self, |db| AnsiTransactionManager::commit_transaction(db))?)
    }

    pub(crate) fn roll_back(&mut self) -> Result<()> {
        Ok(on!(self, |db| AnsiTransactionManager::rollback_transaction(db))?)
    }
}

/// The SQL that differs between the databases.
pub(crate) struct Dialect {
    session: &'static str,
    begin_read: &'static str,
    begin_write: &'static str,
    /// Inserts the bound name into the lock table, and locks its row whether or not it was there.
    pub(crate) lock_name: &'static str,
    /// Inserts a document, unless the kind that is bound last but one has a later format than is bound last.
    pub(crate) insert_document: &'static str,
    /// Outside a transaction, waits for the end of those that have written a document.
    pub(crate) wait_for_writers: &'static str,
    /// Selects each table's name as `name`.
    pub(crate) list_tables: &'static str,
    /// Run before migrating, on a connection that is closed afterwards. Waits for any other server that is migrating.
    pub(crate) before_migrating: &'static str,
    pub(crate) migrations: &'static [&'static str],
}

macro_rules! insert_document {
    ($from_nothing:literal) => {
        concat!(
            "INSERT INTO isospin_documents (kind, id, version, format, fingerprint, json) SELECT ?, ?, ?, ?, ?, ? ",
            $from_nothing,
            " WHERE NOT EXISTS (SELECT 1 FROM isospin_formats WHERE kind = ? AND format > ?)"
        )
    };
}

pub(crate) const SQLITE: Dialect = Dialect {
    session: "PRAGMA busy_timeout = 30000; PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL",
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    lock_name: "SELECT ?",
    insert_document: insert_document!(""),
    wait_for_writers: "BEGIN IMMEDIATE; COMMIT",
    list_tables: "SELECT name FROM sqlite_master WHERE type = 'table'",
    before_migrating: "PRAGMA journal_mode = WAL",
    migrations: &[include_str!("../../migrations/1/sqlite.sql"), include_str!("../../migrations/2/sqlite.sql")],
};

#[cfg(feature = "postgres")]
const POSTGRES: Dialect = Dialect {
    // A frozen server gives up its locks. Every query here is an index look-up, also before statistics exist.
    session: "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '60s'; \
              SET enable_seqscan = off; SET jit = off; \
              SET client_min_messages = warning",
    begin_read: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    begin_write: "BEGIN ISOLATION LEVEL READ COMMITTED",
    lock_name: "INSERT INTO isospin_locks (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET name = EXCLUDED.name",
    insert_document: insert_document!(""),
    wait_for_writers: "BEGIN; LOCK TABLE isospin_documents IN SHARE MODE; COMMIT",
    list_tables: "SELECT tablename::text AS name FROM pg_tables WHERE schemaname = current_schema()",
    before_migrating: "SELECT pg_advisory_lock(hashtext('isospin migration'))",
    migrations: &[include_str!("../../migrations/1/postgres.sql"), include_str!("../../migrations/2/postgres.sql")],
};

#[cfg(feature = "mysql")]
const MYSQL: Dialect = Dialect {
    // Only MariaDB runs the `/*M!` comment, which makes a frozen server give up its locks.
    session: "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
              SET innodb_lock_wait_timeout = 30 /*M!100300 , idle_transaction_timeout = 60 */",
    begin_read: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
    begin_write: "START TRANSACTION",
    lock_name: "INSERT INTO isospin_locks (name) VALUES (?) ON DUPLICATE KEY UPDATE name = name",
    insert_document: insert_document!("FROM DUAL"),
    wait_for_writers: "LOCK TABLES isospin_documents WRITE; UNLOCK TABLES",
    list_tables: "SELECT CAST(table_name AS CHAR) AS name FROM information_schema.tables WHERE table_schema = DATABASE()",
    before_migrating: "DO GET_LOCK('isospin migration', 600)",
    migrations: &[include_str!("../../migrations/1/mysql.sql"), include_str!("../../migrations/2/mysql.sql")],
};
