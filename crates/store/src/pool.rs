//! A bounded set of connections, opened on demand.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Condvar, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use crate::{
    DatabaseUrl, Error, Result,
    attempts::{Backend, Limits},
    connection::Access,
    locked,
    session::Session,
    url::Target,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// What the pools of one database share.
pub(crate) struct Source {
    pub(crate) url: DatabaseUrl,
    pub(crate) recycle_after: OnceLock<Duration>,
    /// As the last connection found it.
    is_galera: AtomicBool,
}

impl Source {
    pub(crate) fn new(url: DatabaseUrl) -> Self {
        Self { url, recycle_after: OnceLock::new(), is_galera: AtomicBool::new(false) }
    }

    pub(crate) fn backend(&self) -> Backend {
        if matches!(self.url.target, Target::Sqlite(_)) {
            Backend::Sqlite
        } else if self.is_galera.load(Ordering::Relaxed) {
            Backend::Galera
        } else {
            Backend::OneServer
        }
    }
}

pub(crate) struct Pool {
    source: Arc<Source>,
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    idle: Vec<Arc<Session>>,
    vacancies: usize,
    /// The threads that wait for a vacancy, which goes to the first.
    waiting: VecDeque<ThreadId>,
}

/// The right to hold one connection. A connection that is not handed back is closed, which rolls it back.
pub(crate) struct Seat<'a>(&'a Pool);

impl Pool {
    pub(crate) fn new(source: &Arc<Source>, size: usize) -> Arc<Self> {
        let state = State { idle: Vec::new(), vacancies: size.max(1), waiting: VecDeque::new() };
        Arc::new(Self { source: source.clone(), state: Mutex::new(state), freed: Condvar::new() })
    }

    pub(crate) fn seat(&self) -> Result<Seat<'_>> {
        let (mut state, me) = (locked(&self.state), thread::current().id());
        state.waiting.push_back(me);
        let (mut state, waited) = self
            .freed
            .wait_timeout_while(state, PATIENCE, |state| state.vacancies == 0 || state.waiting.front() != Some(&me))
            .unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|waiter| *waiter != me);
        if state.vacancies > 1 || waited.timed_out() {
            self.freed.notify_all();
        }
        if waited.timed_out() {
            return Err(Error::Unavailable(format!("every connection stayed busy for {PATIENCE:?}")));
        }
        state.vacancies -= 1;
        Ok(Seat(self))
    }

    /// When one connection has failed, each of the others could take as long to show the same.
    pub(crate) fn close_idle(&self) {
        let idle = std::mem::take(&mut locked(&self.state).idle);
        drop(idle);
    }

    fn take_idle(&self) -> Option<Arc<Session>> {
        let mut state = locked(&self.state);
        if let Some(&longest) = self.source.recycle_after.get() {
            state.idle.retain(|session| session.opened.elapsed() < longest);
        }
        state.idle.pop()
    }
}

impl Seat<'_> {
    /// A connection inside a new transaction.
    pub(crate) fn begin(&self, access: Access, limits: Limits) -> Result<Arc<Session>> {
        // An idle connection may date from before a restart of the database.
        if let Some(session) = self.0.take_idle() {
            if session.begin(access, limits).is_ok() {
                return Ok(session);
            }
            self.0.close_idle();
        }
        let session = Session::open(&self.0.source.url, limits)?;
        self.0.source.is_galera.store(session.node.is_some(), Ordering::Relaxed);
        session.begin(access, limits)?;
        Ok(session)
    }

    pub(crate) fn hand_back(self, session: Arc<Session>) {
        locked(&self.0.state).idle.push(session);
    }

    pub(crate) fn roll_back(self, session: Arc<Session>) {
        if session.roll_back().is_ok() {
            self.hand_back(session);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        locked(&self.0.state).vacancies += 1;
        self.0.freed.notify_all();
    }
}
