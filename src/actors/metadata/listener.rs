//! The half that proxies reach: the metadata role's Unix socket.

use std::{
    fs::{self, Permissions},
    net::IpAddr,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown},
    path::Path,
    rc::Rc,
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use hyper::{HeaderMap, StatusCode, header::HeaderName};
use isospin_supervision::{Child, Life};
use nix::unistd::{Gid, Group, Uid, User, geteuid};
use serde_json::json;
use tokio::{net::UnixListener, sync::watch};
use tracing::{debug, warn};

use super::{
    FORWARDED_FOR, NETWORK_ID, ROUTER_ID, Scope,
    http::{self, Answer, Question, Refusal},
    lookup,
    nova::Nova,
};
use crate::{
    bus::Bus,
    host::{
        files,
        lock::{self, HostLock},
    },
    msgs::agent::AgentState,
    settings::{Metadata, Role, Settings, SocketMode},
};

const MOST_CONNECTIONS: usize = 512;

/// `state` is what the heartbeat reports; it is set while the socket is served.
pub(crate) fn child(settings: &Arc<Settings>, bus: &Bus, state: watch::Sender<Option<AgentState>>) -> Result<Child> {
    let nova = Nova::new(&settings.metadata)?;
    let _lock = HostLock::take(Role::Metadata.as_str(), Role::Metadata.stock_program(), &settings.common.state_path)?;
    // This shows a stock agent even if its process is in another PID namespace.
    let (socket, accounts) =
        (&settings.metadata.metadata_proxy_socket, lock::agent_accounts(&settings.common.state_path));
    ensure!(
        lock::listener_uid(socket).is_none_or(|user| !accounts.contains(&user)),
        "{} already serves {}; stop it before starting the metadata role",
        Role::Metadata.stock_program(),
        socket.display()
    );
    let listener = Rc::new(Listener { settings: settings.clone(), bus: bus.clone(), nova, state, _lock });
    Ok(Child::task("listener", move |life| listener.clone().run(life)))
}

struct Listener {
    settings: Arc<Settings>,
    bus: Bus,
    nova: Nova,
    state: watch::Sender<Option<AgentState>>,
    /// A second agent would take the socket's name from the first.
    _lock: HostLock,
}

/// Silences the heartbeat when an incarnation ends, however it does.
struct Serving<'a>(&'a watch::Sender<Option<AgentState>>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

impl Listener {
    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        let path = &self.settings.metadata.metadata_proxy_socket;
        let socket = bind(&self.settings.metadata).with_context(|| format!("cannot listen on {}", path.display()))?;
        life.note(path.display());
        self.state.send_replace(Some(self.agent_state()));
        let _serving = Serving(&self.state);
        let listener = &*self;
        let accept = async || {
            let (stream, _) = socket.accept().await?;
            Ok(http::converse(stream, async move |headers, question| listener.answer(&headers, question).await))
        };
        match http::serve(MOST_CONNECTIONS, accept).await {}
    }

    async fn answer(&self, headers: &HeaderMap, question: Question) -> Result<Answer, Refusal> {
        let (scope, address) = sender(headers)
            .ok_or(Refusal(StatusCode::BAD_REQUEST, "Expected X-Forwarded-For, and one network or one router."))?;
        let found = lookup::instance(&self.bus, scope, address).await.map_err(|error| {
            warn!(%address, ?scope, "could not look up a guest's port: {error}");
            Refusal(StatusCode::SERVICE_UNAVAILABLE, "The network service is not answering.")
        })?;
        let Some(instance) = found else {
            debug!(%address, ?scope, "no single port of an instance has this address");
            return Err(Refusal(StatusCode::NOT_FOUND, "No instance has this address."));
        };
        self.nova.ask(&instance, address, question).await.map_err(|error| {
            warn!(%address, ?scope, "{error:#}");
            Refusal(StatusCode::SERVICE_UNAVAILABLE, "The compute service is not answering.")
        })
    }

    fn agent_state(&self) -> AgentState {
        let Settings { common, agent, metadata, .. } = &*self.settings;
        let configurations = [
            ("metadata_proxy_socket", json!(metadata.metadata_proxy_socket)),
            ("nova_metadata_host", json!(metadata.nova_metadata_host)),
            ("nova_metadata_port", json!(metadata.nova_metadata_port)),
            ("log_agent_heartbeats", json!(agent.log_agent_heartbeats)),
        ];
        AgentState {
            agent_type: "Metadata agent".to_owned(),
            binary: Role::Metadata.stock_program().to_owned(),
            host: common.host.clone(),
            topic: "N/A".to_owned(),
            configurations: configurations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            ..AgentState::default()
        }
    }
}

/// Where the proxy says that the request came from.
fn sender(headers: &HeaderMap) -> Option<(Scope, IpAddr)> {
    // haproxy adds its line after any that the guest sent.
    fn last<T: FromStr>(headers: &HeaderMap, name: HeaderName) -> Option<T> {
        headers.get_all(name).iter().next_back()?.to_str().ok()?.parse().ok()
    }
    let scope = match (headers.contains_key(NETWORK_ID), headers.contains_key(ROUTER_ID)) {
        (true, false) => Scope::Network(last(headers, NETWORK_ID)?),
        (false, true) => Scope::Router(last(headers, ROUTER_ID)?),
        _ => return None,
    };
    Some((scope, last::<IpAddr>(headers, FORWARDED_FOR)?.to_canonical()))
}

fn bind(options: &Metadata) -> Result<UnixListener> {
    let path = &options.metadata_proxy_socket;
    let directory = path.parent().unwrap_or(Path::new("/"));
    files::create_public_dir(directory)?;
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "it exists and is not a socket");
        fs::remove_file(path)?;
    }
    let socket = UnixListener::bind(path)?;
    if geteuid().is_root() {
        // Stock's proxies run as the user that owns the state directory.
        let owner = fs::metadata(directory)?;
        chown(path, Some(owner.uid()), Some(owner.gid()))?;
    }
    fs::set_permissions(path, Permissions::from_mode(mode(options, &fs::metadata(path)?)))?;
    Ok(socket)
}

/// With `deduce`, the narrowest mode that lets the proxies' user in.
fn mode(options: &Metadata, socket: &fs::Metadata) -> u32 {
    let (user, group) = (options.metadata_proxy_user.as_str(), options.metadata_proxy_group.as_str());
    let owner = User::from_uid(Uid::from_raw(socket.uid())).ok().flatten().map(|user| user.name);
    let owning_group = Group::from_gid(Gid::from_raw(socket.gid())).ok().flatten().map(|group| group.name);
    let names = |given: &str, name: Option<String>, id: u32| {
        given.is_empty() || given == id.to_string() || Some(given) == name.as_deref()
    };
    match options.metadata_proxy_socket_mode {
        SocketMode::User => 0o600,
        SocketMode::Group => 0o660,
        SocketMode::Deduce if ["root", "0"].contains(&user) || names(user, owner, socket.uid()) => 0o600,
        SocketMode::Deduce if names(group, owning_group, socket.gid()) => 0o660,
        SocketMode::Deduce | SocketMode::All => 0o666,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "ef6c76e5-ca8b-4294-a23d-0deceb56cbf5";

    fn sender_of(lines: &[(HeaderName, &str)]) -> Option<(Scope, IpAddr)> {
        sender(&lines.iter().map(|(name, value)| (name.clone(), value.parse().unwrap())).collect())
    }

    #[test]
    fn the_proxys_own_line_names_the_sender() {
        let found = sender_of(&[(FORWARDED_FOR, "10.0.0.9"), (FORWARDED_FOR, "::ffff:10.0.0.5"), (ROUTER_ID, ID)]);
        assert_eq!(found, Some((Scope::Router(ID.parse().unwrap()), [10, 0, 0, 5].into())));
    }

    #[test]
    fn an_ambiguous_sender_is_nobody() {
        assert_eq!(sender_of(&[(FORWARDED_FOR, "10.0.0.5"), (ROUTER_ID, ID), (NETWORK_ID, ID)]), None);
        assert_eq!(sender_of(&[(FORWARDED_FOR, "10.0.0.5")]), None);
        assert_eq!(sender_of(&[(FORWARDED_FOR, "10.0.0.5, 10.0.0.6"), (NETWORK_ID, ID)]), None);
    }
}
