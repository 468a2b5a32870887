//! A pooled connection, and the thread that watches for silence at either of its ends.
//!
//! The database ends a transaction that has been silent for 5 s, so that a frozen or cut-off server gives up its locks.
//! The thread speaks for the transactions of a server that is only busy. It also closes the connection to a Galera node
//! that does not answer, since another node can.

use std::{
    net::{Shutdown, TcpStream},
    sync::{
        Arc, Mutex, Once, Weak,
        atomic::{AtomicI64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    DatabaseUrl, Error, Result,
    attempts::Limits,
    connection::{Access, Connection, Opened},
    galera::Receipt,
    locked,
};

/// Only Galera's queries have deadlines. For the pings alone, a look every [`PING_AFTER`] is enough.
const WATCH_GALERA_EVERY: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_secs(1);
/// A transaction that makes no query for this long is stuck, and is left to lose its locks.
const PING_AT_MOST: Duration = Duration::from_secs(60);

static WATCHED: Mutex<Vec<Weak<Session>>> = Mutex::new(Vec::new());

pub(crate) struct Session {
    pub(crate) id: i64,
    pub(crate) opened: Instant,
    /// Names the Galera node, if it is one.
    pub(crate) node: Option<String>,
    /// Whether its transactions begin with their first query; see [`Connection::begin_implicitly`].
    is_implicit: bool,
    commits: AtomicI64,
    sockets: Vec<TcpStream>,
    /// By when the query that is running must be answered.
    deadline: Mutex<Option<Instant>>,
    state: Mutex<State>,
}

struct State {
    connection: Connection,
    limits: Limits,
    /// What the database has been told.
    lock_wait: Option<Duration>,
    /// `None` outside a transaction.
    last_query: Option<Instant>,
    last_ping: Instant,
    /// The first failure dooms a transaction, as it does in PostgreSQL.
    failure: Option<Error>,
}

impl Session {
    pub(crate) fn open(url: &DatabaseUrl, limits: Limits) -> Result<Arc<Self>> {
        let Opened { connection, sockets, node } = Connection::open_within(url, limits.connect)?;
        let (is_remote, opened) = (connection.dialect().limit_waits.is_some(), Instant::now());
        let is_implicit = connection.dialect().has_implicit_transactions && node.is_none();
        let state = State { connection, limits, lock_wait: None, last_query: None, last_ping: opened, failure: None };
        let session = Arc::new(Self {
            id: fastrand::i64(0..),
            opened,
            node,
            is_implicit,
            commits: AtomicI64::new(0),
            sockets,
            deadline: Mutex::new(None),
            state: Mutex::new(state),
        });
        if is_remote {
            watch(&session);
        }
        if session.node.is_some() || is_implicit {
            session.run(&mut locked(&session.state), Connection::end_autocommit)?;
        }
        Ok(session)
    }

    pub(crate) fn begin(&self, access: Access, limits: Limits) -> Result<()> {
        let mut state = locked(&self.state);
        (state.limits, state.failure) = (limits, None);
        if state.lock_wait.replace(limits.lock_wait) != Some(limits.lock_wait) {
            self.run(&mut state, |db| db.limit_waits(limits.lock_wait))?;
        }
        let is_marked = self.node.is_some() && access == Access::Write;
        self.run(&mut state, |db| {
            if is_marked {
                db.begin_marked()
            } else if self.is_implicit {
                db.begin_implicitly(access)
            } else {
                db.begin(access)
            }
        })?;
        state.last_query = Some(Instant::now());
        Ok(())
    }

    /// Fails at once if an earlier query of the transaction has.
    pub(crate) fn query<R>(&self, query: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        let mut state = locked(&self.state);
        let outcome = self.run(&mut state, query);
        state.last_query = Some(Instant::now());
        outcome
    }

    pub(crate) fn commit(&self) -> Result<()> {
        let mut state = locked(&self.state);
        state.last_query = None;
        self.run(&mut state, if self.is_implicit { Connection::commit_implicit } else { Connection::commit })
    }

    /// After a commit that Galera has answered with success. Fails with a conflict if nothing was committed.
    pub(crate) fn confirm(&self, receipt: Receipt) -> Result<()> {
        let is_written = self.run(&mut locked(&self.state), |db| receipt.is_written(db))?;
        // The look has begun another transaction.
        self.roll_back()?;
        if is_written { Ok(()) } else { Err(Error::rolled_back()) }
    }

    pub(crate) fn roll_back(&self) -> Result<()> {
        let mut state = locked(&self.state);
        (state.last_query, state.failure) = (None, None);
        self.run(&mut state, Connection::roll_back)
    }

    /// The failure that has doomed the transaction, if any. After this no ping can add one.
    pub(crate) fn settle(&self) -> Result<()> {
        let mut state = locked(&self.state);
        state.last_query = None;
        state.failure.clone().map_or(Ok(()), Err)
    }

    /// A number for the next commit, from 1.
    pub(crate) fn number_commit(&self) -> i64 {
        self.commits.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn run<R>(&self, state: &mut State, query: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        self.start_query(state)?;
        query(&mut state.connection).map_err(|error| self.fail(state, error)).inspect(|_| self.end_query())
    }

    fn start_query(&self, state: &State) -> Result<()> {
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        if self.node.is_some() {
            *locked(&self.deadline) = Some(Instant::now() + state.limits.answer);
        }
        Ok(())
    }

    fn end_query(&self) {
        *locked(&self.deadline) = None;
    }

    fn fail(&self, state: &mut State, error: Error) -> Error {
        let was_cut = locked(&self.deadline).take().is_some_and(|deadline| deadline <= Instant::now());
        let error = if was_cut { Error::Unavailable(format!("no answer in {:?}", state.limits.answer)) } else { error };
        state.failure.insert(error).clone()
    }

    fn is_idle(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| state.last_query.is_none())
    }

    fn look(self: Arc<Self>) {
        if locked(&self.deadline).is_some_and(|deadline| deadline <= Instant::now()) {
            for socket in &self.sockets {
                _ = socket.shutdown(Shutdown::Both);
            }
        }
        let needs_ping = self.state.try_lock().is_ok_and(|state| state.needs_ping());
        if needs_ping {
            // A ping may block, and this thread must go on watching.
            _ = thread::Builder::new().spawn(move || self.ping());
        }
    }

    fn ping(&self) {
        let mut state = locked(&self.state);
        if state.needs_ping() {
            // A failure stays, for the transaction's next query.
            _ = self.run(&mut state, |db| db.run("SELECT 1"));
            state.last_ping = Instant::now();
        }
    }
}

impl State {
    fn needs_ping(&self) -> bool {
        let is_silent = |since: Instant| (PING_AFTER..PING_AT_MOST).contains(&since.elapsed());
        self.failure.is_none() && self.last_query.is_some_and(is_silent) && self.last_ping.elapsed() >= PING_AFTER
    }
}

fn watch(session: &Arc<Session>) {
    static STARTED: Once = Once::new();
    locked(&WATCHED).push(Arc::downgrade(session));
    STARTED.call_once(|| {
        thread::spawn(|| {
            loop {
                let sessions = open_sessions();
                let has_deadlines = sessions.iter().any(|session| session.node.is_some());
                let is_idle = !sessions.is_empty() && sessions.iter().all(|session| session.is_idle());
                for session in sessions {
                    session.look();
                }
                // A silence is two periods old at most when it is noticed, also if its transaction has yet to begin.
                let period = if is_idle { 2 * PING_AFTER } else { PING_AFTER };
                thread::sleep(if has_deadlines { WATCH_GALERA_EVERY } else { period });
            }
        });
    });
}

fn open_sessions() -> Vec<Arc<Session>> {
    let mut watched = locked(&WATCHED);
    watched.retain(|session| session.strong_count() > 0);
    watched.iter().filter_map(Weak::upgrade).collect()
}
