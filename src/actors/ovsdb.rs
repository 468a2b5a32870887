//! A role's session with ovsdb-server. The actor waits while the server is away, and ends when it goes.

use std::{io, net::Ipv4Addr, os::unix::fs::MetadataExt, path::Path, rc::Rc};

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_ovs::{Endpoint, Ovsdb, Timeouts};
use isospin_supervision::{Backoff, Child, Life};
use rustix::process::geteuid;
use tokio::sync::watch;

use super::ovs_unit::OvsUnit;
use crate::{
    host::{files, systemd::Systemd, tcp},
    settings::Settings,
};

const DEFAULT_PORT: u16 = 6640;

/// Opens connections to ovsdb-server.
pub trait OvsdbConnector {
    fn connect_ovsdb<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        timeouts: Timeouts,
    ) -> LocalBoxFuture<'a, isospin_ovs::Result<Ovsdb>> {
        Ovsdb::connect(endpoint, timeouts).boxed_local()
    }
}

struct Sockets;

impl OvsdbConnector for Sockets {}

#[derive(Clone)]
pub(crate) struct OvsdbSession {
    endpoint: Endpoint,
    /// Nothing listens on Neutron's default port until a stock agent has asked ovsdb-server to.
    fallback: Option<Endpoint>,
    timeouts: Timeouts,
    client: watch::Sender<Option<Ovsdb>>,
}

impl OvsdbSession {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let socket = || Endpoint::Unix(settings.isospin.ovs_run_dir.join("db.sock"));
        Ok(Self {
            endpoint: settings.ovs.ovsdb_connection.parse()?,
            fallback: (settings.ovs.ovsdb_connection == format!("tcp:127.0.0.1:{DEFAULT_PORT}")).then(socket),
            timeouts: Timeouts { request: settings.ovs.ovsdb_timeout, ..Timeouts::default() },
            client: watch::Sender::default(),
        })
    }

    /// In a `rest_for_one` tree, whatever follows this child restarts when ovsdb-server goes.
    pub(crate) fn child(&self, systemd: Option<Systemd>) -> Child {
        self.child_through(Rc::new(Sockets), systemd)
    }

    pub(crate) fn child_through(&self, connector: Rc<dyn OvsdbConnector>, systemd: Option<Systemd>) -> Child {
        let session = self.clone();
        Child::task("ovsdb", move |life| session.clone().run(life, connector.clone(), systemd.clone()))
    }

    /// The client, waiting visibly until there is one.
    pub(crate) async fn connected(&self, life: &Life) -> Ovsdb {
        life.wait_until("ovsdb-server", &mut self.client.subscribe(), Option::clone).await
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<Ovsdb>> {
        self.client.subscribe()
    }

    pub(crate) fn current(&self) -> Option<Ovsdb> {
        self.client.borrow().clone()
    }

    /// A connection of the caller's own, for a command that runs outside any tree.
    pub(crate) async fn connect(&self) -> isospin_ovs::Result<Ovsdb> {
        self.reach().await.map(|(client, _)| client)
    }

    /// Like `connect`, and says where ovsdb-server answered.
    pub(crate) async fn reach(&self) -> isospin_ovs::Result<(Ovsdb, &Endpoint)> {
        self.reach_through(&Sockets).await
    }

    async fn reach_through(&self, connector: &dyn OvsdbConnector) -> isospin_ovs::Result<(Ovsdb, &Endpoint)> {
        let at =
            async |endpoint| connector.connect_ovsdb(endpoint, self.timeouts).await.map(|client| (client, endpoint));
        let Some(fallback @ Endpoint::Unix(socket)) = &self.fallback else { return at(&self.endpoint).await };
        let at_port = async {
            // Before, since a stranger may never answer, and after, since one may have come in between.
            refuse_stranger(socket).await?;
            let reached = at(&self.endpoint).await?;
            refuse_stranger(socket).await.map(|()| reached)
        };
        match at_port.await {
            Err(error) => at(fallback).await.map_err(|_| error),
            reached => reached,
        }
    }

    async fn run(self, life: Life, connector: Rc<dyn OvsdbConnector>, systemd: Option<Systemd>) -> Result<()> {
        self.client.send_replace(None);
        life.waiting(format_args!("ovsdb-server at {}", self.endpoint));
        let unit = OvsUnit::watch(systemd, "ovsdb-server.service").await;
        let connect = || async { self.reach_through(&*connector).await.map_err(|error| unit.explain(error)) };
        let (client, endpoint) = life.wait_for_paced("ovsdb-server", Backoff::LOCAL, connect).await;
        life.note(endpoint);
        self.client.send_replace(Some(client.clone()));
        let reason = client.closed().await;
        self.client.send_replace(None);
        life.lost(unit.explain_loss(reason).await);
        Ok(())
    }
}

/// Any local user can listen on the default port. It has to be root, the agent's user, or the owner of Open vSwitch's
/// `socket` or of its directory.
async fn refuse_stranger(socket: &Path) -> isospin_ovs::Result<()> {
    let socket = socket.to_owned();
    let find = move || {
        let owners = socket.ancestors().take(2).filter_map(|path| Some(path.metadata().ok()?.uid()));
        let trusted = Vec::from_iter(owners.chain([0, geteuid().as_raw()]));
        Ok(tcp::acceptors((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()).into_iter().find(|user| !trusted.contains(user)))
    };
    match files::blocking(find).await {
        Ok(Some(user)) => Err(isospin_ovs::Error::Connect {
            peer: format!("ovsdb-server on port {DEFAULT_PORT}"),
            cause: io::Error::other(format!("user {user} listens there, and does not own [isospin] ovs_run_dir"))
                .into(),
        }),
        _ => Ok(()),
    }
}

/// Whether the cause is that Open vSwitch is away.
pub(crate) fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(isospin_ovs::Error::is_outage)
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
                if is_outage(error) {
                    life.lost(error);
                }
            })
        }
    })
}
