//! Commits the edits of ports' rows together, since ovs-vswitchd goes over every port after each transaction.

use std::mem::take;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use isospin_ovs::{Ovsdb, Transaction};
use isospin_supervision::{Child, Mailbox, fault_point, others_are_idle};
use tokio::sync::oneshot;

use super::session::Sessions;
use crate::msgs::actors::switch::EditPort;

/// One transaction is on its way at a time, and the edits that come meanwhile make the next.
pub(crate) struct OvsdbWriter {
    ovsdb: Ovsdb,
    gathered: Transaction,
    /// One for each edit in `gathered`.
    waiting: Vec<oneshot::Sender<isospin_ovs::Result<()>>>,
    is_busy: bool,
}

impl Actor for OvsdbWriter {
    type Context = Context<Self>;
}

impl Handler<EditPort> for OvsdbWriter {
    type Result = ();

    fn handle(&mut self, EditPort { change, done }: EditPort, context: &mut Context<Self>) {
        self.gathered.append(change);
        fault_point();
        self.waiting.push(done);
        if !self.is_busy {
            self.is_busy = true;
            context.spawn(others_are_idle().into_actor(self).map(|(), writer, context| writer.commit(context)));
        }
    }
}

impl OvsdbWriter {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>) -> Child {
        sessions.actor("ovsdb-writer", mailbox, |session, _| Self {
            ovsdb: session.ovsdb.clone(),
            gathered: Transaction::new(),
            waiting: Vec::new(),
            is_busy: false,
        })
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        self.is_busy = !self.waiting.is_empty();
        if !self.is_busy {
            return;
        }
        let (ovsdb, change, waiting) = (self.ovsdb.clone(), take(&mut self.gathered), take(&mut self.waiting));
        let commit = async move {
            let outcome = ovsdb.commit(change).await;
            for done in waiting {
                _ = done.send(outcome.clone());
            }
        };
        context.spawn(commit.into_actor(self).map(|(), writer, context| writer.commit(context)));
    }
}
