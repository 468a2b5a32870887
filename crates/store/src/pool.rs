//! A bounded set of connections, opened on demand.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::Duration,
};

use crate::{
    DatabaseUrl, Error, Result,
    connection::{Access, Connection},
};

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    url: DatabaseUrl,
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    idle: Vec<Connection>,
    vacancies: usize,
    /// The threads that wait for a vacancy, which goes to the first.
    waiting: VecDeque<ThreadId>,
}

/// The right to hold one connection. A connection that is not handed back is closed, which rolls it back.
pub(crate) struct Seat<'a>(&'a Pool);

impl Pool {
    pub(crate) fn new(url: DatabaseUrl, size: usize) -> Self {
        let state = State { idle: Vec::new(), vacancies: size.max(1), waiting: VecDeque::new() };
        Self { url, state: Mutex::new(state), freed: Condvar::new() }
    }

    /// A connection inside a new transaction.
    pub(crate) fn begin(&self, access: Access) -> Result<(Seat<'_>, Connection)> {
        let (mut state, me) = (self.state(), thread::current().id());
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
        let idle = state.idle.pop();
        drop(state);
        let seat = Seat(self);
        // An idle connection may date from before a restart of the database.
        if let Some(mut connection) = idle
            && connection.begin(access).is_ok()
        {
            return Ok((seat, connection));
        }
        let mut connection = Connection::open(&self.url)?;
        connection.begin(access)?;
        Ok((seat, connection))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat<'_> {
    pub(crate) fn hand_back(self, connection: Connection) {
        self.0.state().idle.push(connection);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.state().vacancies += 1;
        self.0.freed.notify_all();
    }
}
