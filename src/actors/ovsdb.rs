//! A role's session with ovsdb-server. The actor waits while the server is away, and ends when it goes.

use anyhow::Result;
use isospin_ovs::{Endpoint, Ovsdb, Timeouts};
use isospin_supervision::{Backoff, Child, Life};
use tokio::sync::watch;

use super::ovs_unit::OvsUnit;
use crate::{host::systemd::Systemd, settings::Settings};

#[derive(Clone)]
pub(crate) struct OvsdbSession {
    endpoint: Endpoint,
    timeouts: Timeouts,
    client: watch::Sender<Option<Ovsdb>>,
}

impl OvsdbSession {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            endpoint: settings.ovs.ovsdb_connection.parse()?,
            timeouts: Timeouts { request: settings.ovs.ovsdb_timeout, ..Timeouts::default() },
            client: watch::Sender::default(),
        })
    }

    /// In a `rest_for_one` tree, whatever follows this child restarts when ovsdb-server goes.
    pub(crate) fn child(&self, systemd: Option<Systemd>) -> Child {
        let session = self.clone();
        Child::task("ovsdb", move |life| session.clone().run(life, systemd.clone()))
    }

    /// The client, waiting visibly until there is one.
    pub(crate) async fn connected(&self, life: &Life) -> Ovsdb {
        life.wait_until("ovsdb-server", &mut self.client.subscribe(), Option::clone).await
    }

    pub(crate) fn current(&self) -> Option<Ovsdb> {
        self.client.borrow().clone()
    }

    /// A connection of the caller's own, for a command that runs outside any tree.
    pub(crate) async fn connect(&self) -> isospin_ovs::Result<Ovsdb> {
        Ovsdb::connect(&self.endpoint, self.timeouts).await
    }

    async fn run(self, life: Life, systemd: Option<Systemd>) -> Result<()> {
        self.client.send_replace(None);
        life.waiting(format_args!("ovsdb-server at {}", self.endpoint));
        let unit = OvsUnit::watch(systemd, "ovsdb-server.service").await;
        let connect = || async { self.connect().await.map_err(|error| unit.explain(error)) };
        let client = life.wait_for_paced("ovsdb-server", Backoff::LOCAL, connect).await;
        life.note(&self.endpoint);
        self.client.send_replace(Some(client.clone()));
        let reason = client.closed().await;
        self.client.send_replace(None);
        life.lost(unit.explain_loss(reason).await);
        Ok(())
    }
}

/// An actor that talks to Open vSwitch: if it ends because Open vSwitch is away, that is a loss and not a crash.
pub(crate) fn task_on_switch<F>(name: impl ToString, run: impl Fn(Life) -> F + 'static) -> Child
where
    F: Future<Output = Result<()>> + 'static,
{
    Child::task(name, move |life| {
        let running = run(life.clone());
        async move {
            running.await.inspect_err(|error| {
                if error.downcast_ref().is_some_and(isospin_ovs::Error::is_outage) {
                    life.lost(error);
                }
            })
        }
    })
}
