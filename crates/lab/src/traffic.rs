//! Probes, and streams of numbered packets that count their losses.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{Namespace, eventually, wait_within};

const INTERVAL: Duration = Duration::from_millis(10);
/// How long silence lasts before it counts as "no answer".
const SILENCE: Duration = Duration::from_secs(1);
/// How often a blocked thread looks whether it is still wanted.
pub(crate) const GLANCE: Duration = Duration::from_millis(200);
/// An ICMP echo header and a sequence number. UDP and TCP carry the same bytes.
const LENGTH: usize = 16;

/// An IP address, or text that is one.
pub trait Address {
    /// The address.
    fn to_ip(&self) -> Result<IpAddr>;
}

impl<T: ToString + ?Sized> Address for T {
    fn to_ip(&self) -> Result<IpAddr> {
        let text = self.to_string();
        text.parse().with_context(|| format!("{text:?} is not an IP address"))
    }
}

/// A numbered message sent every 10 ms on one connection, and echoed back, until it is stopped or dropped.
pub struct Traffic {
    what: String,
    tally: Arc<Mutex<Tally>>,
}

struct Tally {
    sending: bool,
    sent: u64,
    received: u64,
    unanswered: BTreeMap<u64, SystemTime>,
    last_answer: Instant,
    longest_gap: Duration,
    broken: Option<String>,
}

/// What became of a [`Traffic`].
#[derive(Clone, Debug)]
pub struct Report {
    /// Messages sent.
    pub sent: u64,
    /// Messages that never came back. TCP sends again, so there a loss shows as a gap.
    pub lost: u64,
    /// When the first of them was sent, to look for in the logs.
    pub first_lost: Option<SystemTime>,
    /// The longest time without an answer.
    pub longest_gap: Duration,
    /// Why a TCP connection ended, if it did.
    pub broken: Option<String>,
}

impl Report {
    /// Fails unless every message came back.
    pub fn lossless(&self) -> Result<()> {
        ensure!(self.sent > 0 && self.lost == 0 && self.broken.is_none(), "traffic was lost: {self:?}");
        Ok(())
    }
}

/// Echoes TCP and UDP on one port until it is dropped.
pub struct Echo {
    _responders: [Repeating; 2],
}

/// A thread that repeats one step. Dropping this waits for it to end, so that its socket's port is free again.
pub(crate) struct Repeating {
    wanted: Option<Arc<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    /// A step must return within [`GLANCE`].
    pub(crate) fn start(mut step: impl FnMut() + Send + 'static) -> Self {
        let wanted = Arc::new(());
        let watched = Arc::downgrade(&wanted);
        let thread = thread::spawn(move || {
            while watched.strong_count() > 0 {
                step();
            }
        });
        Self { wanted: Some(wanted), thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.wanted = None;
        self.thread.take().map(JoinHandle::join);
    }
}

impl Namespace {
    /// Waits until a ping is answered. Each attempt is a new connection to the firewall.
    pub fn ping(&self, to: impl Address) -> Result<()> {
        let to = to.to_ip()?;
        eventually(&format!("{} pings {to}", self.name()), || self.echoes_within(to, SILENCE / 4))
    }

    /// Whether any of a second's pings is answered.
    pub fn can_ping(&self, to: impl Address) -> Result<bool> {
        self.echoes_within(to.to_ip()?, SILENCE)
    }

    fn echoes_within(&self, to: IpAddr, limit: Duration) -> Result<bool> {
        match self.ping_socket(to) {
            Ok(socket) => Ok(Traffic::start(String::new(), socket)?.answered_within(limit)),
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::NetworkUnreachable) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn ping_socket(&self, to: IpAddr) -> Result<Socket> {
        self.sysctl(&[("ipv4/ping_group_range", "0 2147483647")])?;
        let (to, protocol) = (SocketAddr::new(to, 0), if to.is_ipv4() { Protocol::ICMPV4 } else { Protocol::ICMPV6 });
        let socket = self.enter(|| Ok(Socket::new(Domain::for_address(to), Type::DGRAM, Some(protocol))?))?;
        socket.connect(&to.into())?;
        Ok(socket)
    }

    /// Whether a TCP connection is accepted within a second.
    pub fn can_connect(&self, to: impl Address, port: u16) -> Result<bool> {
        let to = SocketAddr::new(to.to_ip()?, port);
        self.enter(|| Ok(TcpStream::connect_timeout(&to, SILENCE).is_ok()))
    }

    /// Starts echoing TCP and UDP on a port, over IPv4 and IPv6.
    pub fn serve(&self, port: u16) -> Result<Echo> {
        let any = (Ipv6Addr::UNSPECIFIED, port);
        let (tcp, udp) = self.enter(|| Ok((TcpListener::bind(any)?, UdpSocket::bind(any)?)))?;
        socket2::SockRef::from(&tcp).set_read_timeout(Some(GLANCE))?;
        udp.set_read_timeout(Some(GLANCE))?;
        let datagrams = Repeating::start(move || {
            let mut buffer = [0; 2048];
            udp.recv_from(&mut buffer).and_then(|(length, from)| udp.send_to(&buffer[..length], from)).ok();
        });
        let connections = Repeating::start(move || {
            if let Ok((stream, _)) = tcp.accept() {
                thread::spawn(move || {
                    stream.set_read_timeout(None)?;
                    stream.set_nodelay(true)?;
                    io::copy(&mut &stream, &mut &stream)
                });
            }
        });
        Ok(Echo { _responders: [datagrams, connections] })
    }

    /// Waits until `to` answers, then pings it every 10 ms.
    pub fn stream_ping(&self, to: impl Address) -> Result<Traffic> {
        let to = to.to_ip()?;
        self.ping(to)?;
        Traffic::start(format!("the ping from {} to {to}", self.name()), self.ping_socket(to)?)
    }

    /// Waits until it can connect to a port that [`serve`](Self::serve)s, then writes every 10 ms.
    pub fn stream_tcp(&self, to: impl Address, port: u16) -> Result<Traffic> {
        let to = SocketAddr::new(to.to_ip()?, port);
        let what = format!("the TCP stream from {} to {to}", self.name());
        let stream = crate::wait_for(&what, || self.enter(|| Ok(Some(TcpStream::connect_timeout(&to, SILENCE)?))))?;
        stream.set_nodelay(true)?;
        Traffic::start(what, stream.into())
    }

    /// Sends UDP every 10 ms from one source port, and from the address `from` if it is given.
    pub fn stream_udp(&self, from: Option<IpAddr>, to: impl Address, port: u16) -> Result<Traffic> {
        let to = SocketAddr::new(to.to_ip()?, port);
        let any = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = self.enter(|| Ok(UdpSocket::bind((from.unwrap_or(any), 0))?))?;
        socket.connect(to)?;
        Traffic::start(format!("the UDP stream from {} to {to}", self.name()), socket.into())
    }
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Traffic {
    fn start(what: String, socket: Socket) -> Result<Self> {
        let tally = Arc::new(Mutex::new(Tally {
            sending: true,
            sent: 0,
            received: 0,
            unanswered: BTreeMap::new(),
            last_answer: Instant::now(),
            longest_gap: Duration::ZERO,
            broken: None,
        }));
        socket.set_read_timeout(Some(GLANCE))?;
        // Answers come in a burst after a stall, and none may be dropped here.
        socket.set_recv_buffer_size(4 << 20)?;
        let (reader, for_sender, for_receiver) = (socket.try_clone()?, Arc::downgrade(&tally), Arc::downgrade(&tally));
        thread::spawn(move || send(&socket, &for_sender));
        thread::spawn(move || receive(&reader, &for_receiver));
        Ok(Self { what, tally })
    }

    /// How many answers have come.
    pub fn received(&self) -> u64 {
        lock(&self.tally).received
    }

    fn answered_within(&self, limit: Duration) -> bool {
        wait_within(limit, "an answer", || Ok((self.received() > 0).then_some(()))).is_ok()
    }

    /// Waits until a message that is sent from now on is answered.
    pub fn wait_flowing(&self) -> Result<()> {
        let first = lock(&self.tally).sent;
        eventually(&format!("{} flows", self.what), || {
            let tally = lock(&self.tally);
            ensure!(tally.broken.is_none(), "it has ended: {:?}", tally.broken);
            Ok(tally.sent - first > tally.unanswered.range(first..).count() as u64)
        })
    }

    /// Waits until nothing has been answered for a second.
    pub fn wait_silent(&self) -> Result<()> {
        eventually(&format!("{} stops", self.what), || Ok(lock(&self.tally).last_answer.elapsed() > SILENCE))
    }

    /// Stops sending, gives late answers up to 3 s, and counts.
    pub fn stop(self) -> Report {
        let stopped = Instant::now();
        lock(&self.tally).sending = false;
        wait_within(3 * SILENCE, "answers", || Ok(lock(&self.tally).unanswered.is_empty().then_some(()))).ok();
        let tally = lock(&self.tally);
        Report {
            sent: tally.sent,
            lost: tally.unanswered.len() as u64,
            first_lost: tally.unanswered.values().next().copied(),
            longest_gap: tally.longest_gap.max(stopped.saturating_duration_since(tally.last_answer)),
            broken: tally.broken.clone(),
        }
    }
}

fn send(mut socket: &Socket, tally: &Weak<Mutex<Tally>>) -> Option<()> {
    let echo_request = if socket.local_addr().ok()?.is_ipv4() { 8 } else { 128 };
    loop {
        let number = {
            let shared = tally.upgrade()?;
            let mut tally = lock(&shared);
            let number = tally.sending.then_some(tally.sent)?;
            tally.unanswered.insert(number, SystemTime::now());
            tally.sent += 1;
            number
        };
        let mut message = [0; LENGTH];
        message[0] = echo_request;
        message[6..8].copy_from_slice(&(number as u16).to_be_bytes());
        message[8..].copy_from_slice(&number.to_be_bytes());
        // A message that cannot be sent stays unanswered.
        socket.write_all(&message).ok();
        thread::sleep(INTERVAL);
    }
}

fn receive(mut socket: &Socket, tally: &Weak<Mutex<Tally>>) -> Option<()> {
    let is_tcp = socket.r#type().ok()? == Type::STREAM;
    let (mut message, mut filled) = ([0; LENGTH], 0);
    loop {
        let read = socket.read(&mut message[filled..]);
        let shared = tally.upgrade()?;
        let mut tally = lock(&shared);
        match read {
            Ok(length) if length > 0 => filled += length,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            ended if is_tcp => {
                tally.broken = Some(ended.map_or_else(|error| error.to_string(), |_| "closed by the peer".into()));
                return None;
            }
            _ => {}
        }
        if filled == LENGTH {
            filled = 0;
            if tally.unanswered.remove(&u64::from_be_bytes(message[8..].try_into().ok()?)).is_some() {
                tally.received += 1;
                tally.longest_gap = tally.longest_gap.max(tally.last_answer.elapsed());
                tally.last_answer = Instant::now();
            }
        }
    }
}
