//! Commits the edits of ports' rows together, since ovs-vswitchd goes over every port after each transaction.

use std::{cell::RefCell, rc::Rc};

use anyhow::{Result, anyhow};
use isospin_ovs::{Ovsdb, Transaction};
use tokio::{sync::SetOnce, task::spawn_local};

#[derive(Default)]
pub(super) struct RowEdits {
    /// The transaction that has yet to leave.
    gathering: Rc<RefCell<Option<Batch>>>,
}

#[derive(Default)]
struct Batch {
    change: Transaction,
    outcome: Rc<SetOnce<isospin_ovs::Result<()>>>,
}

impl RowEdits {
    /// Shares a transaction with every actor that was woken at the same time, so `mend` must add nothing that the
    /// database could refuse. The edit is made even if the caller stops waiting.
    pub(super) async fn commit(&self, ovsdb: &Ovsdb, mend: impl FnOnce(&mut Transaction)) -> Result<()> {
        let outcome = {
            let mut gathering = self.gathering.borrow_mut();
            let is_first = gathering.is_none();
            let batch = gathering.get_or_insert_default();
            let before = batch.change.len();
            mend(&mut batch.change);
            if batch.change.len() == before {
                gathering.take_if(|_| is_first);
                return Ok(());
            }
            if is_first {
                // A new task runs after all those that are ready.
                spawn_local(send(self.gathering.clone(), ovsdb.clone()));
            }
            batch.outcome.clone()
        };
        outcome.wait().await.clone().map_err(|error| anyhow!(error))
    }
}

async fn send(gathering: Rc<RefCell<Option<Batch>>>, ovsdb: Ovsdb) {
    if let Some(Batch { change, outcome }) = gathering.take() {
        outcome.set(ovsdb.commit(change).await).ok();
    }
}
