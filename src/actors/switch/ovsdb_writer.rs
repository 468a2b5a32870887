//! Commits the edits of ports' rows together, since ovs-vswitchd goes over every port after each transaction.

use std::{mem::take, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, WrapFuture};
use isospin_ovs::{Ovsdb, Transaction};
use isospin_supervision::{Child, Later, Mailbox, fault_point, others_are_idle};
use tokio::{sync::oneshot, time::Instant};

use super::session::Sessions;
use crate::msgs::actors::switch::{AwaitTagging, EditPort, HurryTagging};

/// How long a new port's tag waits for the flows of its network's other ports. The switch takes no flows during its
/// pass, but the server is told of the first ports while the rest are wired.
const LONGEST_GATHERING: Duration = Duration::from_millis(60);
/// Ports that are ready within this time of the last tags share the next transaction.
const TAG_SPACING: Duration = Duration::from_millis(25);
/// The same for a stream of ports, once it has had this many transactions sooner than that.
const STEADY_SPACING: Duration = LONGEST_GATHERING;
const EARLY_TAGGINGS: u32 = 2;

/// One transaction is on its way at a time, and the edits that come meanwhile make the next.
pub(crate) struct OvsdbWriter {
    ovsdb: Ovsdb,
    gathered: Transaction,
    /// One for each edit in `gathered`.
    waiting: Vec<oneshot::Sender<isospin_ovs::Result<()>>>,
    is_busy: bool,
    untagged: Vec<oneshot::Sender<()>>,
    /// When `untagged` will be answered. `None` while it is empty.
    tagging_due: Option<Instant>,
    /// The earliest time for that, unless they have gathered for long enough.
    rested_at: Instant,
    /// When the next tags would be due if all so far had kept to [`STEADY_SPACING`].
    steady_at: Instant,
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

impl Handler<AwaitTagging> for OvsdbWriter {
    type Result = MessageResult<AwaitTagging>;

    fn handle(&mut self, _: AwaitTagging, context: &mut Context<Self>) -> Self::Result {
        let (allow, allowed) = Later::new();
        self.untagged.push(allow);
        fault_point();
        self.tag_by(Instant::now() + LONGEST_GATHERING, context);
        MessageResult(allowed)
    }
}

impl Handler<HurryTagging> for OvsdbWriter {
    type Result = ();

    fn handle(&mut self, _: HurryTagging, context: &mut Context<Self>) {
        self.tag_by(self.rested_at, context);
    }
}

impl OvsdbWriter {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>) -> Child {
        sessions.actor("ovsdb-writer", mailbox, |session, _| Self {
            ovsdb: session.ovsdb.clone(),
            gathered: Transaction::new(),
            waiting: Vec::new(),
            is_busy: false,
            untagged: Vec::new(),
            tagging_due: None,
            rested_at: Instant::now(),
            steady_at: Instant::now(),
        })
    }

    fn tag_by(&mut self, due: Instant, context: &mut Context<Self>) {
        if self.untagged.is_empty() || self.tagging_due.is_some_and(|earlier| earlier <= due) {
            return;
        }
        if due <= Instant::now() {
            return self.allow_tagging();
        }
        self.tagging_due = Some(due);
        context.run_later(due - Instant::now(), move |writer, _| {
            if writer.tagging_due == Some(due) {
                writer.allow_tagging();
            }
        });
    }

    fn allow_tagging(&mut self) {
        let now = Instant::now();
        self.tagging_due = None;
        self.steady_at = self.steady_at.max(now) + STEADY_SPACING;
        self.rested_at = (now + TAG_SPACING).max(self.steady_at - STEADY_SPACING * EARLY_TAGGINGS);
        for port in self.untagged.drain(..) {
            _ = port.send(());
        }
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
