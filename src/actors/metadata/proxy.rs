//! The half that guests reach, in place of stock's haproxy.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::{Request, StatusCode, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use isospin_model::{NetworkId, RouterId};
use isospin_supervision::{Child, Life};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream, UnixStream},
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{debug, info};

use super::{
    FORWARDED_FOR, NETWORK_ID, ROUTER_ID, Scope,
    http::{self, Answer, Question, Refusal},
    limits::{CONNECTIONS_PER_NETWORK, Limits},
};
use crate::{
    actors::l3,
    host::{
        daemon::{Daemon, Daemons, Detached},
        files,
        netns::Netns,
        program::Program,
    },
    settings::Settings,
};

const HAPROXY: Program = Program { name: "haproxy", package: "haproxy" };
const HTTP_PORT: u16 = 80;

/// For a router, the network behind each of its devices.
pub(crate) type Links = watch::Receiver<BTreeMap<String, NetworkId>>;

/// Serves in the namespace that `wanted` names, for as long as it names one.
pub(crate) fn child(settings: &Arc<Settings>, wanted: watch::Receiver<Option<(Netns, Scope)>>, links: Links) -> Child {
    let settings = settings.clone();
    Child::task("metadata-proxy", move |life| run(life, settings.clone(), wanted.clone(), links.clone()))
}

async fn run(
    life: Life,
    settings: Arc<Settings>,
    mut wanted: watch::Receiver<Option<(Netns, Scope)>>,
    links: Links,
) -> Result<()> {
    loop {
        let current = wanted.borrow_and_update().clone();
        life.note(if current.is_some() { "listening" } else { "not needed" });
        let serving = async {
            let Some((netns, scope)) = current else { return std::future::pending().await };
            serve(&settings, netns, scope, &links).await
        };
        tokio::select! {
            Err(error) = serving => return Err(error),
            changed = wanted.changed() => changed.context("the namespace's actor is gone")?,
        }
    }
}

async fn serve(settings: &Settings, netns: Netns, scope: Scope, links: &Links) -> Result<Infallible> {
    retire_haproxy(settings, &netns, scope).await?;
    // Only a router's namespace has a redirect; a metadata network's serves a router's guests without one.
    let in_router = netns.name().starts_with(l3::NAMESPACE_PREFIX);
    let port = if in_router { settings.l3.metadata_port } else { HTTP_PORT };
    let listener = netns.enter(move || listen(port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port} in {}", netns.name()))?;
    drop(netns);
    let (rate, per_address) = (settings.isospin.metadata_requests_per_second, settings.metadata_rate_limiting.clone());
    let limits = RefCell::new(Limits::new(rate, per_address, Instant::now().into_std()));
    let proxy = Proxy { agent: &settings.metadata.metadata_proxy_socket, limits };
    let accept = async || {
        let (stream, peer) = listener.accept().await?;
        // A link-local address says nothing about the router's other networks, whose guests it could imitate.
        let scope = match peer {
            SocketAddr::V6(peer) if in_router && peer.ip().is_unicast_link_local() => {
                let device = rustix::net::netdevice::index_to_name(&stream, peer.scope_id()).unwrap_or_default();
                links.borrow().get(&device).copied().map(Scope::Network)
            }
            _ => Some(scope),
        };
        Ok(proxy.converse(stream, peer.ip().to_canonical(), scope))
    };
    Ok(http::serve(CONNECTIONS_PER_NETWORK, accept).await)
}

/// A stock agent leaves its proxy running, on the port that we need.
pub(crate) async fn retire_haproxy(settings: &Settings, netns: &Netns, scope: Scope) -> Result<()> {
    let (Scope::Network(NetworkId(owner)) | Scope::Router(RouterId(owner))) = scope;
    let state = &settings.common.state_path;
    let pid_file = settings.common.external_pids.join(format!("{owner}.pid.haproxy"));
    if files::any_exists(vec![pid_file.clone()]).await? {
        info!("taking over from stock's haproxy");
        Daemons::new(Detached).stop(&Daemon { program: HAPROXY, owner, pid_file }, Some(netns)).await?;
        files::discard(state.join(format!("ns-metadata-proxy/{owner}.conf"))).await?;
    }
    Ok(())
}

/// On every address, since those that guests use come and go; over IPv6 too, where the kernel has it.
fn listen(port: u16) -> io::Result<TcpListener> {
    let (socket, any) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => socket.set_only_v6(false).map(|()| (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED)))?,
        Err(_) => (Socket::new(Domain::IPV4, Type::STREAM, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::new(any, port).into())?;
    socket.listen(CONNECTIONS_PER_NETWORK as i32)?;
    TcpListener::from_std(socket.into())
}

struct Proxy<'a> {
    agent: &'a Path,
    limits: RefCell<Limits>,
}

impl Proxy<'_> {
    async fn converse(&self, stream: TcpStream, guest: IpAddr, scope: Option<Scope>) {
        let Some(scope) = scope else { return };
        if self.limits.borrow_mut().open(guest) {
            http::converse(stream, async |_, question| self.answer(guest, scope, question).await).await;
            self.limits.borrow_mut().close(guest);
        }
    }

    async fn answer(&self, guest: IpAddr, scope: Scope, question: Question) -> Result<Answer, Refusal> {
        let wait = self.limits.borrow_mut().admit(guest, Instant::now().into_std());
        let wait = wait.ok_or(Refusal(StatusCode::TOO_MANY_REQUESTS, "This address has asked too often."))?;
        if !wait.is_zero() {
            sleep(wait).await;
        }
        self.forward(guest, scope, question).await.map_err(|error| {
            debug!(%guest, "the metadata agent at {} did not answer: {error:#}", self.agent.display());
            Refusal(StatusCode::SERVICE_UNAVAILABLE, "The metadata agent is not answering.")
        })
    }

    async fn forward(&self, guest: IpAddr, scope: Scope, question: Question) -> Result<Answer> {
        let (scope_header, id) = match scope {
            Scope::Network(network) => (NETWORK_ID, network.to_string()),
            Scope::Router(router) => (ROUTER_ID, router.to_string()),
        };
        let request = Request::builder()
            .method(question.method)
            .uri(question.target)
            .header(HOST, "metadata")
            .header(FORWARDED_FOR, guest.to_string())
            .header(scope_header, id)
            .body(Full::new(question.body))?;
        let stream = TokioIo::new(UnixStream::connect(self.agent).await?);
        // Flattened, so that the request leaves in one write.
        let (mut sender, connection) = http1::Builder::new().writev(false).handshake(stream).await?;
        // The connection ends when the exchange drops its sender.
        let exchange = async move { http::relay(sender.send_request(request).await?).await };
        tokio::join!(exchange, connection).0
    }
}
