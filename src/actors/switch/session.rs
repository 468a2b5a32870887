//! The time for which both daemons of Open vSwitch answer, and the actors that live within it.

use std::{convert::Infallible, rc::Rc, time::Duration};

use actix::{Actor, Context};
use anyhow::Result;
use futures::FutureExt;
use isospin_ovs::{OpenFlow, Ovsdb};
use isospin_supervision::{Backoff, Child, Life, Mailbox};
use tokio::{sync::watch, time::sleep};

use crate::{actors::ovsdb::is_outage, msgs::actors::cache::Origin, plan::flows::labels::Labels};

/// How long an actor that has lost Open vSwitch leaves it to `ovsdb` and `vswitchd` to say why.
const CAUSE_WITHIN: Duration = Duration::from_secs(5);

/// What the `vswitchd` actor found when it connected. None of it changes.
pub(crate) struct Session {
    pub ovsdb: Ovsdb,
    /// To the integration bridge, for requests that change no flow.
    pub openflow: OpenFlow,
    pub origin: Origin,
    /// Whether the integration bridge had an agent's flows, which forward until the take-over is complete.
    pub had_flows: bool,
    /// The remote groups that the switch had. `None` if a take-over cannot keep their addresses.
    pub labels: Option<Labels>,
}

impl Session {
    /// Runs `work` as a part of an actix actor.
    pub(super) fn spawn<A: Actor<Context = Context<A>>>(
        self: &Rc<Self>,
        context: &mut Context<A>,
        life: &Life,
        work: impl Future<Output = Result<Infallible>> + 'static,
    ) {
        let (session, its_life) = (self.clone(), life.clone());
        life.spawn(context, Box::pin(work).then(async move |ended| session.end(ended, &its_life).await));
    }

    /// An actor that ends because Open vSwitch is away has lost it, and has not crashed.
    async fn end(&self, Err(error): Result<Infallible>, life: &Life) -> Result<()> {
        if is_outage(&error) {
            if self.ovsdb.closed().now_or_never().is_some() || Box::pin(self.openflow.barrier()).await.is_err() {
                sleep(CAUSE_WITHIN).await;
            }
            life.lost(&error);
        }
        Err(error)
    }
}

/// Repeats a transaction that OVSDB refuses. An owner must not crash for one, as every port would restart with it.
pub(super) async fn until_accepted(
    life: &Life,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let mut failures = 0;
    while let Err(error) = attempt().await {
        if is_outage(&error) {
            return Err(error);
        }
        life.waiting(format_args!("OVSDB to {what}: {error:#}"));
        sleep(Backoff::REMOTE.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
    if failures > 0 {
        life.ready();
    }
    Ok(())
}

/// The present session, if there is one. Only the `vswitchd` actor writes it.
#[derive(Clone)]
pub(crate) struct Sessions(pub watch::Receiver<Option<Rc<Session>>>);

impl Sessions {
    pub(super) fn current(&self) -> Option<Rc<Session>> {
        self.0.borrow().clone()
    }

    /// An actor that is made once Open vSwitch is running.
    pub(super) fn actor<A: Actor<Context = Context<A>>>(
        &self,
        name: impl ToString,
        mailbox: &Mailbox<A>,
        factory: impl Fn(Rc<Session>, Life) -> A + 'static,
    ) -> Child {
        let sessions = self.clone();
        Child::actor(name, mailbox, async move |life| factory(sessions.wait(&life).await, life))
    }

    /// The same for a loop that has no callers.
    pub(super) fn task(
        &self,
        name: impl ToString,
        run: impl AsyncFn(&Session, &Life) -> Result<Infallible> + 'static,
    ) -> Child {
        let (sessions, run) = (self.clone(), Rc::new(run));
        Child::task(name, move |life| {
            let (sessions, run) = (sessions.clone(), run.clone());
            async move {
                let session = sessions.wait(&life).await;
                session.end(run(&session, &life).await, &life).await
            }
        })
    }

    async fn wait(&self, life: &Life) -> Rc<Session> {
        life.wait_until("Open vSwitch", &mut self.0.clone(), Option::clone).await
    }
}
