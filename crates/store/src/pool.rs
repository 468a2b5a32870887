//! A bounded set of connections, opened on demand.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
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
}

/// The right to hold one connection. A connection that is not handed back is closed, which rolls it back.
pub(crate) struct Seat<'a>(&'a Pool);

impl Pool {
    pub(crate) fn new(url: DatabaseUrl, size: usize) -> Self {
        Self { url, state: Mutex::new(State { idle: Vec::new(), vacancies: size.max(1) }), freed: Condvar::new() }
    }

    /// A connection inside a new transaction.
    pub(crate) fn begin(&self, access: Access) -> Result<(Seat<'_>, Connection)> {
        let (mut state, _) = self
            .freed
            .wait_timeout_while(self.state(), PATIENCE, |state| state.vacancies == 0)
            .unwrap_or_else(PoisonError::into_inner);
        state.vacancies = state
            .vacancies
            .checked_sub(1)
            .ok_or_else(|| Error::Unavailable(format!("every connection stayed busy for {PATIENCE:?}")))?;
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
        self.0.freed.notify_one();
    }
}
