//! OpenFlow for an agent that cannot open `BRIDGE.mgmt`: the bridges connect to it, as they do to a stock agent.
//!
//! Every bridge has a controller row that names `of_listen_address`, whichever way the agent reaches it, so a change of
//! way wipes no flows. A bridge makes one connection, which its actor and the `vswitchd` actor share. Any local user can
//! connect to the port, so only the sockets of root and of Open vSwitch's user are spoken to.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    io,
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{FutureExt, future::join_all};
use isospin_ovs::{
    Bridge, Controller as Row, OfPort, OpenFlow, Ovsdb, Replica, Timeouts, Transaction, Values, openflow_name,
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Mutex,
    time::{Instant, timeout_at},
};
use tracing::{debug, info, warn};

use super::{machine::TIMEOUT, rows::plan, sockets};
use crate::{
    host::{files, lock, tcp},
    settings::{Role, Settings},
};

/// The least that a bridge can be told to wait between attempts to connect. By itself it waits up to eight seconds.
const BACKOFF_MS: i64 = 1000;
const CONNECTS_WITHIN: Duration = Duration::from_secs(10);
/// How many waiting connections are judged by one reading of the kernel's table.
const BATCH: usize = 128;

/// The agent's way to the bridges.
pub(super) struct Controller {
    address: SocketAddr,
    /// Holds the port while nothing listens on it. Another user who took it would command the bridges.
    reservation: Cell<Option<Socket>>,
    /// Set for good once a management socket has been found closed.
    listener: OnceCell<Listener>,
}

impl Controller {
    /// Fails while a stock agent has the port, which shows even if its process is in another PID namespace.
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let mut address = SocketAddr::new(settings.ovs.of_listen_address, settings.ovs.of_listen_port);
        let mut reservation = None;
        let accounts = lock::agent_accounts(&settings.common.state_path);
        match reserve(address) {
            Ok(socket) => reservation = Some(socket),
            Err(_) if tcp::listeners(address.port()).any(|user| accounts.contains(&user)) => bail!(
                "{} or another OpenFlow controller listens on {address}; stop it before starting the ovs role",
                Role::Ovs.stock_program()
            ),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let socket = reserve(SocketAddr::new(address.ip(), 0))?;
                let free = socket.local_addr()?.as_socket().context("the socket has no port")?;
                warn!("another user has {address}, so the bridges will look for their controller at {free}");
                (address, reservation) = (free, Some(socket));
            }
            Err(error) => warn!("cannot hold {address}, where the bridges look for their controller: {error}"),
        }
        Ok(Self { address, reservation: Cell::new(reservation), listener: OnceCell::new() })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn is_listening(&self) -> bool {
        self.listener.get().is_some()
    }

    pub(super) async fn connect(
        &self,
        settings: &Settings,
        ovsdb: &Ovsdb,
        bridge: &str,
        timeouts: Timeouts,
    ) -> Result<OpenFlow> {
        let socket = sockets::management(settings, bridge);
        let listener = match self.listener.get() {
            Some(listener) => listener,
            None if sockets::is_closed(&socket) => {
                drop(self.reservation.take());
                let listener = Listener::bind(self.address, Timeouts { request: TIMEOUT, ..timeouts })?;
                info!("{} is closed to this user; listening for the bridges on {}", socket.display(), self.address);
                self.listener.get_or_init(|| listener)
            }
            None => return Ok(OpenFlow::connect(&socket, timeouts).await?),
        };
        ovsdb.commit(plan(ovsdb, |replica, change| listener.direct(replica, bridge, change))).await?;
        let connection = listener.connection(settings, bridge).await?.with_timeouts(timeouts);
        // The switch may have just closed it.
        connection.barrier().await?;
        Ok(connection)
    }
}

fn reserve(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // The last agent's connections may linger. Once the option is off again, nobody else can listen here.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.set_reuse_address(false)?;
    Ok(socket)
}

/// A command's way to the bridges, while a stock agent is their controller.
#[derive(Default)]
pub(super) struct SecondController(Option<Listener>);

impl SecondController {
    pub(super) async fn connect(&mut self, settings: &Settings, ovsdb: &Ovsdb, bridge: &str) -> Result<OpenFlow> {
        let socket = sockets::management(settings, bridge);
        let listener = match &mut self.0 {
            Some(listener) => listener,
            none if sockets::is_closed(&socket) => {
                none.insert(Listener::bind(SocketAddr::new(settings.ovs.of_listen_address, 0), Timeouts::default())?)
            }
            _ => return Ok(OpenFlow::connect(&socket, Timeouts::default()).await?),
        };
        // Unlike a primary controller, a service comes and goes without wiping the flows.
        let row = Values::new().set(Row::TARGET, listener.target.clone()).set(Row::KIND, Some("service".to_owned()));
        let mut change = Transaction::new();
        let row = change.insert(row);
        change.add(bridge, Bridge::CONTROLLER, [row]);
        ovsdb.commit(change).await?;
        listener.connection(settings, bridge).await
    }

    /// Removes the rows that it added.
    pub(super) async fn leave(self, ovsdb: &Ovsdb) -> Result<()> {
        let Some(listener) = self.0 else { return Ok(()) };
        let change = plan(ovsdb, |replica, change| {
            for bridge in replica.bridges.iter() {
                if let Some(row) = rows(replica, bridge).find(|row| row.target == listener.target) {
                    change.remove(bridge.id, Bridge::CONTROLLER, [row.id]);
                }
            }
        });
        Ok(ovsdb.apply(change).await?)
    }
}

fn rows<'a>(replica: &'a Replica, bridge: &'a Bridge) -> impl Iterator<Item = &'a Row> {
    bridge.controller.iter().filter_map(|&id| replica.controllers.get(id))
}

/// It has no task of its own: whoever waits for a bridge accepts for all.
struct Listener {
    socket: TcpListener,
    /// As a controller row names it.
    target: String,
    timeouts: Timeouts,
    accepting: Mutex<()>,
    bridges: RefCell<BTreeMap<Vec<u8>, OpenFlow>>,
}

impl Listener {
    fn bind(address: SocketAddr, timeouts: Timeouts) -> Result<Self> {
        let listen = || {
            let socket = std::net::TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            TcpListener::from_std(socket)
        };
        let socket = listen().with_context(|| format!("cannot listen on {address} ([ovs] of_listen_port)"))?;
        let target = format!("tcp:{}", socket.local_addr()?);
        Ok(Self { socket, target, timeouts, accepting: Mutex::default(), bridges: RefCell::default() })
    }

    /// Points the bridge's row here. Only a first row or the loss of the last would wipe the flows.
    fn direct(&self, replica: &Replica, bridge: &str, change: &mut Transaction) {
        let Some(bridge) = replica.bridges.named(bridge) else { return };
        let Some(row) = rows(replica, bridge).min_by_key(|row| row.target != self.target) else { return };
        if row.target != self.target || row.max_backoff != Some(BACKOFF_MS) {
            change.set(row.id, Row::TARGET, self.target.clone()).set(row.id, Row::MAX_BACKOFF, Some(BACKOFF_MS));
        }
    }

    async fn connection(&self, settings: &Settings, bridge: &str) -> Result<OpenFlow> {
        let name = openflow_name(bridge);
        let find = || self.bridges.borrow().get(name).filter(|connection| !connection.is_closed()).cloned();
        let deadline = Instant::now() + CONNECTS_WITHIN;
        loop {
            if let Some(connection) = find() {
                return Ok(connection);
            }
            let late = || format!("{bridge} has not connected to its controller at {}", self.target);
            let _turn = timeout_at(deadline, self.accepting.lock()).await.ok().with_context(late)?;
            if find().is_none() {
                let first = timeout_at(deadline, self.socket.accept()).await.ok().with_context(late)??;
                let more = std::iter::from_fn(|| self.socket.accept().now_or_never()?.ok());
                let batch = std::iter::once(first).chain(more).take(BATCH).collect();
                self.admit(batch, sockets::owner(settings, bridge)).await?;
            }
        }
    }

    async fn admit(&self, batch: Vec<(TcpStream, SocketAddr)>, switch_user: Option<u32>) -> Result<()> {
        let table = files::blocking(|| Ok(tcp::Connections::read())).await?;
        let (mut greetings, mut stranger) = (Vec::new(), None);
        for (stream, peer) in batch {
            match stream.local_addr().ok().and_then(|own| table.client(peer, own)) {
                Some(user) if user == 0 || Some(user) == switch_user => greetings.push(self.greet(stream, peer)),
                Some(user) => stranger = Some(user),
                None => debug!(%peer, "dropped a connection that has ended or comes from another host"),
            }
        }
        if let Some(user) = stranger {
            warn!("user {user}, who does not run Open vSwitch, connected to {} and was refused", self.target);
        }
        for error in join_all(greetings).await.into_iter().filter_map(Result::err) {
            warn!("a bridge connected, but: {error:#}");
        }
        Ok(())
    }

    async fn greet(&self, stream: TcpStream, peer: SocketAddr) -> Result<()> {
        stream.set_nodelay(true)?;
        let connection = OpenFlow::over(stream, &format!("the bridge at {peer}"), self.timeouts).await?;
        // Datapath ids would not do: bridges whose uplinks share a MAC address have the same.
        let name = connection.ports().await?.remove(&OfPort::LOCAL).context("it has no local port")?;
        self.bridges.borrow_mut().insert(name, connection);
        Ok(())
    }
}
