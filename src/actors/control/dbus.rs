//! The connection to the system bus: it carries the calls to systemd, and offers the tree to `busctl`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use isospin_supervision::{Backoff, CommandError, EventKind, Life, Observer};
use tokio::sync::broadcast::error::RecvError;
use zbus::{Connection, connection::Builder, fdo, message::Header, object_server::SignalEmitter};

use crate::{
    host::systemd::Systemd,
    settings::{Role, Settings},
};

const PATH: &str = "/org/isospin/Tree";
const TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) async fn run(life: Life, settings: Arc<Settings>, observer: Observer, systemd: Systemd) -> Result<()> {
    let connect = || Builder::system().method_timeout(TIMEOUT).serve_at(PATH, Tree(observer.clone())).build();
    let connection = life
        .wait_for_paced("the system bus", Backoff::new(Duration::from_millis(20), Duration::from_millis(500)), connect)
        .await;
    let mut names = Vec::new();
    for name in settings.program.roles().iter().copied().map(bus_name) {
        // Without the policy file the name is refused, which should not cost us systemd too.
        match connection.request_name(name).await {
            Ok(_) => names.push(name),
            Err(error) => tracing::warn!("not offering {name} on the system bus: {error}"),
        }
    }
    life.note(names.join(" "));
    let ended = tokio::select! {
        biased;
        () = connection.closed() => Ok(()),
        ended = systemd.serve(&connection) => ended,
        ended = announce_restarts(&connection, &observer) => ended,
    };
    if connection.is_closed() {
        life.lost("the system bus went away");
    }
    ended
}

fn bus_name(role: Role) -> &'static str {
    match role {
        Role::Server => "org.isospin.Server",
        Role::Ovs => "org.isospin.Ovs",
        Role::Dhcp => "org.isospin.Dhcp",
        Role::L3 => "org.isospin.L3",
        Role::Metadata => "org.isospin.Metadata",
        Role::Metering => "org.isospin.Metering",
    }
}

async fn announce_restarts(connection: &Connection, observer: &Observer) -> Result<()> {
    let emitter = SignalEmitter::new(connection, PATH)?;
    let mut events = observer.recoveries();
    loop {
        match events.recv().await {
            Ok(event) => {
                if let EventKind::Restarting { exit, .. } = &event.kind {
                    Tree::restarted(&emitter, &event.path, exit.kind.as_str(), &sendable(&exit.reason)).await?;
                }
            }
            Err(RecvError::Lagged(missed)) => tracing::warn!("{missed} restarts and recoveries were not signalled"),
            Err(closed) => return Err(closed.into()),
        }
    }
}

/// The bus disconnects a sender whose text has a NUL in it.
fn sendable(text: &str) -> String {
    text.replace('\0', " ")
}

type Row = (String, String, String, u64, String);

struct Tree(Observer);

#[zbus::interface(name = "org.isospin.Tree1")]
impl Tree {
    /// Path, state, what it waits for, restarts and last exit of everything at and below `path`.
    fn list(&self, path: &str) -> fdo::Result<Vec<Row>> {
        let tree = self.0.snapshot(path).map_err(invalid)?;
        let rows = tree.iter().map(|node| {
            let awaited = sendable(node.waiting_for.as_deref().unwrap_or_default());
            let last_exit = node.last_exit.as_ref().map(|exit| sendable(&exit.to_string())).unwrap_or_default();
            (sendable(&node.path), node.state.as_str().to_owned(), awaited, node.restarts, last_exit)
        });
        Ok(rows.collect())
    }

    /// Restarts the subtree at `path`. Only for root, whatever the bus's policy allows.
    async fn restart(
        &self,
        path: &str,
        #[zbus(header)] header: Header<'_>,
        #[zbus(connection)] connection: &Connection,
    ) -> fdo::Result<()> {
        let forbidden = || fdo::Error::AccessDenied("only root may restart an actor".to_owned());
        let sender = header.sender().ok_or_else(forbidden)?.clone();
        match fdo::DBusProxy::new(connection).await?.get_connection_unix_user(sender.into()).await? {
            0 => self.0.restart(path).map_err(invalid),
            _ => Err(forbidden()),
        }
    }

    #[zbus(signal)]
    async fn restarted(emitter: &SignalEmitter<'_>, path: &str, cause: &str, reason: &str) -> zbus::Result<()>;
}

fn invalid(error: CommandError) -> fdo::Error {
    fdo::Error::InvalidArgs(error.to_string())
}
