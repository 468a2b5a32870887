//! What one look at the database has found. `history` looks every second, and the others ask only when it has seen
//! work for them, which keeps an idle server cheap.

use std::time::Duration;

use isospin_store::Tx;
use tokio::{sync::watch, time::timeout};

use crate::server::plugins::agents::pending::Pending;

/// After this long without a look, each actor goes to the database itself.
const OVERDUE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    /// In any of the outbox's queues.
    pub has_messages: bool,
    pub has_pending_tasks: bool,
}

impl Findings {
    pub(super) fn read(tx: &Tx) -> isospin_store::Result<Self> {
        let (has_messages, has_pending_tasks) = tx.has_messages_and_any::<Pending>()?;
        Ok(Self { has_messages, has_pending_tasks })
    }
}

#[derive(Clone)]
pub(crate) struct Survey(pub watch::Receiver<Findings>);

impl Survey {
    /// What the next look finds; `None` if it is overdue.
    pub(super) async fn next(&mut self) -> Option<Findings> {
        self.0.mark_unchanged();
        timeout(OVERDUE, isospin_supervision::change_of(Some(&mut self.0))).await.ok()?;
        Some(*self.0.borrow())
    }

    /// Waits until a look finds work, or is overdue.
    pub(super) async fn until(&mut self, has_work: fn(Findings) -> bool) {
        while self.next().await.is_some_and(|findings| !has_work(findings)) {}
    }
}
