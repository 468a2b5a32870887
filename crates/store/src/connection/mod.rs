//! One session with any of the three databases.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "mysql")]
mod sockets;

use std::{net::TcpStream, time::Duration};

use diesel::{Connection as _, connection::SimpleConnection};

use crate::{DatabaseUrl, Error, Result, attempts::CONNECT_WITHIN, prepared::Prepared, url::Target};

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

pub(crate) struct Opened {
    pub(crate) connection: Connection,
    /// Closing these ends a call to MariaDB that blocks.
    pub(crate) sockets: Vec<TcpStream>,
    /// Names the Galera node, if it is one.
    pub(crate) node: Option<String>,
}

impl Connection {
    pub(crate) fn open(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self::open_within(url, CONNECT_WITHIN)?.connection)
    }

    /// The limit is for MariaDB. PostgreSQL's is in its URL.
    #[cfg_attr(not(feature = "mysql"), expect(unused_variables))]
    pub(crate) fn open_within(url: &DatabaseUrl, limit: Duration) -> Result<Opened> {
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
                let (port, address) = (address.port, address.clone());
                let connect = move || {
                    let mut db = address.connect()?;
                    let node = db.batch_execute(MYSQL.session).and_then(|()| crate::galera::recognise(&mut db));
                    Ok((db, node.map_err(|error| error.to_string())?))
                };
                let ((db, node), sockets) = sockets::connect_within(port, limit, connect).map_err(away)?;
                return Ok(Opened { connection: Self::Mysql(db), sockets, node });
            }
        };
        connection.run(connection.dialect().session)?;
        Ok(Opened { connection, sockets: Vec::new(), node: None })
    }

    /// Has the database wait only so long for a lock, and end a transaction that falls silent for 5 s.
    pub(crate) fn limit_waits(&mut self, for_lock: Duration) -> Result<()> {
        let Some(sql) = self.dialect().limit_waits else { return Ok(()) };
        self.run(&sql.replace("{seconds}", &for_lock.as_secs().to_string()))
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
        self.run(sql)
    }

    /// For MariaDB with `autocommit` off. There diesel takes three round trips for a statement that is not prepared,
    /// and MySQL cannot prepare `START TRANSACTION`.
    pub(crate) fn begin_implicitly(&mut self, access: Access) -> Result<()> {
        let sql = match access {
            Access::Read => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            Access::Write => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE",
        };
        self.execute(Prepared(sql, &[])).map(drop)
    }

    pub(crate) fn commit_implicit(&mut self) -> Result<()> {
        self.execute(Prepared("COMMIT", &[])).map(drop)
    }

    /// Not through diesel's transaction manager, which would wrap a lost connection in the failure of its own rollback.
    pub(crate) fn commit(&mut self) -> Result<()> {
        self.run("COMMIT")
    }

    pub(crate) fn roll_back(&mut self) -> Result<()> {
        self.run("ROLLBACK")
    }
}

/// The SQL that differs between the databases.
pub(crate) struct Dialect {
    session: &'static str,
    /// `None` if the database is in this process.
    pub(crate) limit_waits: Option<&'static str>,
    pub(crate) has_implicit_transactions: bool,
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
    pub(crate) before_migrating: Option<&'static str>,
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
    limit_waits: None,
    has_implicit_transactions: false,
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    lock_name: "SELECT ?",
    insert_document: insert_document!(""),
    wait_for_writers: "BEGIN IMMEDIATE; COMMIT",
    list_tables: "SELECT name FROM sqlite_master WHERE type = 'table'",
    before_migrating: Some("PRAGMA journal_mode = WAL"),
    migrations: &[include_str!("../../migrations/1/sqlite.sql"), include_str!("../../migrations/2/sqlite.sql")],
};

#[cfg(feature = "postgres")]
const POSTGRES: Dialect = Dialect {
    // A frozen server gives up its locks. Every query here is an index look-up, also before statistics exist.
    session: "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '60s'; \
              SET enable_seqscan = off; SET jit = off; \
              SET client_min_messages = warning",
    // The last, which PostgreSQL has from version 12, is for a server that freezes while it is sent rows.
    limit_waits: Some(
        "SET lock_timeout = '{seconds}s'; SET idle_in_transaction_session_timeout = '5s'; \
         SELECT set_config(name, '5s', false) FROM pg_settings WHERE name = 'tcp_user_timeout'",
    ),
    has_implicit_transactions: false,
    begin_read: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    begin_write: "BEGIN ISOLATION LEVEL READ COMMITTED",
    lock_name: "INSERT INTO isospin_locks (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET name = EXCLUDED.name",
    insert_document: insert_document!(""),
    wait_for_writers: "BEGIN; LOCK TABLE isospin_documents IN SHARE MODE; COMMIT",
    list_tables: "SELECT tablename::text AS name FROM pg_tables WHERE schemaname = current_schema()",
    before_migrating: Some("SELECT pg_advisory_lock(hashtext('isospin migration'))"),
    migrations: &[include_str!("../../migrations/1/postgres.sql"), include_str!("../../migrations/2/postgres.sql")],
};

#[cfg(feature = "mysql")]
const MYSQL: Dialect = Dialect {
    // Only MariaDB runs the `/*M!` comment, which makes a frozen server give up its locks.
    session: "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
              SET innodb_lock_wait_timeout = 30 /*M!100300 , idle_transaction_timeout = 60 */",
    limit_waits: Some(
        "SET innodb_lock_wait_timeout = {seconds}, net_read_timeout = 5, net_write_timeout = 5 \
         /*M!100300 , idle_transaction_timeout = 5 */",
    ),
    has_implicit_transactions: true,
    begin_read: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
    begin_write: "START TRANSACTION",
    lock_name: "INSERT INTO isospin_locks (name) VALUES (?) ON DUPLICATE KEY UPDATE name = name",
    insert_document: insert_document!("FROM DUAL"),
    wait_for_writers: "LOCK TABLES isospin_documents WRITE; UNLOCK TABLES",
    list_tables: "SELECT CAST(table_name AS CHAR) AS name FROM information_schema.tables WHERE table_schema = DATABASE()",
    before_migrating: None,
    migrations: &[include_str!("../../migrations/1/mysql.sql"), include_str!("../../migrations/2/mysql.sql")],
};
