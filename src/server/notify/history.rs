//! The stored [`History`], and the decision that the database has been restored.

use std::sync::{Mutex, MutexGuard, PoisonError};

use chrono::Utc;
use isospin_store::{Document, Tx};
use tracing::warn;

use crate::{
    msgs::{
        agent::{AgentStatus, ReportAnswer},
        history::History,
    },
    server::Result,
};

/// Held by whoever sends from the outbox, and so by whoever writes the history.
pub(crate) const OUTBOX_LOCK: &str = "outbox";
const THE_ONE: &str = "all";

impl Document for History {
    const KIND: &'static str = "history";

    fn id(&self) -> String {
        THE_ONE.to_owned()
    }
}

pub(crate) fn stored(tx: &Tx) -> Result<History> {
    Ok(tx.get(THE_ONE)?.unwrap_or_default())
}

/// What one server remembers of the history, which a restore does not roll back.
#[derive(Default)]
pub(crate) struct Observer(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// This server's name as a sender; empty until it sends.
    sender: String,
    /// Only what was seen committed.
    seen: History,
    reported: History,
}

impl Observer {
    /// The stamp for the batch that is about to be sent.
    pub(crate) fn next_stamp(&self, tx: &Tx) -> Result<History> {
        let (history, mut memory) = (stored(tx)?, self.memory());
        if memory.sender.is_empty() || history.has_dropped(&memory.sender) {
            memory.sender = format!("{:014x}", Utc::now().timestamp_micros());
        }
        Ok(history.next_stamp(&memory.sender))
    }

    /// Counts a batch that has been sent, under [`OUTBOX_LOCK`]. The outcome is for [`saw`](Self::saw), once committed.
    pub(crate) fn count(&self, tx: &Tx, stamp: &History) -> Result<History> {
        let mut history = self.check(tx, &History::default())?;
        history.merge(stamp);
        tx.put(&history)?;
        Ok(history)
    }

    /// Begins a new epoch if the database lacks what this server has seen or agents have `reported`. The caller holds
    /// [`OUTBOX_LOCK`].
    pub(crate) fn check(&self, tx: &Tx, reported: &History) -> Result<History> {
        let seen = self.seen();
        let history = tx.lock::<History>(THE_ONE)?.unwrap_or_default();
        if !history.lacks(&seen) && !history.lacks(reported) {
            return Ok(history);
        }
        warn!("the database lacks changes that were sent to agents, as after a restore; they will pull everything");
        // The time keeps it above any epoch that the backup predates and that nobody here has heard of.
        let highest = history.epoch.max(seen.epoch).max(reported.epoch);
        let epoch = highest.saturating_add(1).max(Utc::now().timestamp_millis().unsigned_abs());
        let history = History { epoch, ..History::default() };
        tx.put(&history)?;
        Ok(history)
    }

    pub(crate) fn seen(&self) -> History {
        self.memory().seen.clone()
    }

    pub(crate) fn saw(&self, committed: &History) {
        self.memory().seen.merge(committed);
    }

    /// Takes what an agent's report says that it has heard, if it says, and answers in kind.
    pub(crate) fn answer(&self, status: AgentStatus, reported: Option<History>) -> ReportAnswer {
        let Some(mut reported) = reported else { return ReportAnswer::Stock(status) };
        let mut memory = self.memory();
        // Of its own batches this server knows better.
        reported.batches.remove(&memory.sender);
        memory.reported.merge(&reported);
        ReportAnswer::Isospin { status, history: memory.seen.clone() }
    }

    /// What agents have reported since the last call.
    pub(crate) fn take_reported(&self) -> History {
        std::mem::take(&mut self.memory().reported)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
