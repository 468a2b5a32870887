//! The thread in each guest that sends probes and answers those of others.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use isospin_lab::{Mac, Namespace};
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use crate::{
    policy::{DHCP, Id, PORTS, Path},
    traffic::Traffic,
};

/// Watched paths are tried at every tick, and the others in turn.
const TICK: Duration = Duration::from_millis(50);
/// A new source port makes a new connection, so that no verdict rests on an old one.
const TICKS_ON_A_SOCKET: usize = 40;
const DHCP_COOKIE: [u8; 4] = [99, 130, 83, 99];

pub(crate) struct Prober {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// Who a prober is.
pub(crate) struct Identity {
    pub id: Id,
    pub mac: Option<Mac>,
    /// Its own address first, then any that it may hold at times.
    pub addresses: Vec<Ipv4Addr>,
}

impl Prober {
    pub(crate) fn start(inside: &Namespace, identity: Identity, traffic: Arc<Traffic>) -> Result<Self> {
        // Otherwise a neighbour that has moved or been replaced is missed for most of a minute.
        inside.sysctl(&[
            ("ipv4/neigh/eth0/base_reachable_time_ms", "4000"),
            ("ipv4/neigh/eth0/delay_first_probe_time", "1"),
            ("ipv4/neigh/eth0/retrans_time_ms", "300"),
        ])?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = inside.enter(move || {
            let everywhere = identity.addresses.iter().flat_map(|&address| PORTS.map(|port| (address, port)));
            let services = everywhere.map(|(address, port)| bind(address, port)).collect::<Result<_>>()?;
            let dhcp = bind(Ipv4Addr::UNSPECIFIED, DHCP + 1)?;
            let clients = [bind(identity.addresses[0], 0)?, bind(identity.addresses[0], 0)?];
            let station = Station { identity, traffic, services, dhcp, clients };
            Ok(thread::spawn(move || station.run(&stopped)))
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

fn bind(address: Ipv4Addr, port: u16) -> Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_freebind_v4(true)?;
    socket.set_broadcast(true)?;
    socket.bind_device(Some(b"eth0"))?;
    socket.bind(&SocketAddr::from((address, port)).into())?;
    Ok(socket.into())
}

struct Station {
    identity: Identity,
    traffic: Arc<Traffic>,
    services: Vec<UdpSocket>,
    dhcp: UdpSocket,
    /// The one in use, and the one before it, to which answers may still come.
    clients: [UdpSocket; 2],
}

impl Station {
    fn run(mut self, stop: &AtomicBool) {
        let (mut round, mut ticks, mut next) = (Vec::new(), 0, Instant::now());
        while !stop.load(Ordering::Relaxed) {
            self.listen(next.saturating_duration_since(Instant::now()));
            if Instant::now() < next {
                continue;
            }
            next = Instant::now() + TICK;
            ticks += 1;
            if ticks % TICKS_ON_A_SOCKET == 0
                && let Ok(fresh) = bind(self.identity.addresses[0], 0)
            {
                self.clients[1] = fresh;
                self.clients.swap(0, 1);
            }
            if round.is_empty() {
                round = self.traffic.begin_round(self.identity.id);
            }
            for path in self.traffic.urgent(self.identity.id).into_iter().chain(round.pop()) {
                self.send(path);
            }
        }
    }

    /// A probe that cannot be sent stays unanswered.
    fn send(&self, path: Path) {
        let sent = self.traffic.sending(path);
        match (path.port, self.identity.mac) {
            (DHCP, Some(mac)) => self.dhcp.send_to(&discover(mac, sent), (path.to, DHCP)).ok(),
            _ => self.clients[0].send_to(&Probe { path, sent, answerer: 0 }.encode(), (path.to, path.port)).ok(),
        };
    }

    fn listen(&self, limit: Duration) {
        let sockets: Vec<_> = self.services.iter().chain(&self.clients).chain([&self.dhcp]).collect();
        let mut polled: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut polled, limit.as_millis() as u16 + 1).ok();
        let mut buffer = [0; 1500];
        for (index, socket) in sockets.iter().enumerate().filter(|(index, _)| polled[*index].any() == Some(true)) {
            loop {
                let (bytes, from) = match socket.recv_from(&mut buffer) {
                    Ok((length, from)) => (&buffer[..length], from),
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(_) => break,
                };
                let id = self.identity.id;
                match Probe::decode(bytes) {
                    Some(probe) if index < self.services.len() => {
                        self.traffic.arrived(probe.path, id);
                        socket.send_to(&Probe { answerer: id, ..probe }.encode(), from).ok();
                    }
                    Some(probe) => self.traffic.answered(probe.path, probe.answerer, probe.sent),
                    None => {
                        self.offered(bytes).into_iter().for_each(|sent| self.traffic.answered(Path::dhcp(id), id, sent))
                    }
                }
            }
        }
    }

    /// When the request was sent, if this offers the guest its own address.
    fn offered(&self, bytes: &[u8]) -> Option<f64> {
        let ours = bytes.get(28..34)? == self.identity.mac?.0 && bytes[16..20] == self.identity.addresses[0].octets();
        let milliseconds = u32::from_be_bytes(*bytes[4..].first_chunk()?);
        ours.then_some(f64::from(milliseconds) / 1000.0)
    }
}

/// A DHCPDISCOVER that asks for a broadcast answer. Its transaction id is the time.
fn discover(mac: Mac, sent: f64) -> [u8; 300] {
    let mut message = [0; 300];
    message[..3].copy_from_slice(&[1, 1, 6]);
    message[4..8].copy_from_slice(&((sent * 1000.0) as u32).to_be_bytes());
    message[10] = 0x80;
    message[28..34].copy_from_slice(&mac.0);
    message[236..240].copy_from_slice(&DHCP_COOKIE);
    message[240..244].copy_from_slice(&[53, 1, 1, 255]);
    message
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Probe {
    path: Path,
    sent: f64,
    answerer: Id,
}

impl Probe {
    fn encode(self) -> Vec<u8> {
        let Path { from, to, port } = self.path;
        [
            &from.to_be_bytes()[..],
            &to.octets(),
            &port.to_be_bytes(),
            &self.sent.to_be_bytes(),
            &self.answerer.to_be_bytes(),
        ]
        .concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (from, rest) = bytes.split_first_chunk()?;
        let (to, rest) = rest.split_first_chunk::<4>()?;
        let (port, rest) = rest.split_first_chunk()?;
        let (sent, answerer) = rest.split_first_chunk()?;
        let path = Path { from: Id::from_be_bytes(*from), to: (*to).into(), port: u16::from_be_bytes(*port) };
        Some(Self { path, sent: f64::from_be_bytes(*sent), answerer: Id::from_be_bytes(answerer.try_into().ok()?) })
    }
}
