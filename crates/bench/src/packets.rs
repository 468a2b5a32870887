//! A ping and a DHCP client that try again often enough to time a recovery.

use std::{
    io::{ErrorKind, Read},
    net::{Ipv4Addr, SocketAddr},
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use isospin_lab::{Guest, Lab, Mac, frame};
use nix::{ifaddrs::getifaddrs, sys::socket::bind};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{
    timing::{LIMIT, pause},
    veth::Veth,
};

/// Gives each packet that arrives within `time` to `look`, until that finds something.
fn listen<T>(mut socket: &Socket, time: Duration, mut look: impl FnMut(&[u8]) -> Option<T>) -> Result<Option<T>> {
    let (end, mut packet) = (Instant::now() + time, [0; 2048]);
    // A timeout of less than a microsecond would mean none.
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|left| left.as_micros() > 0) {
        socket.set_read_timeout(Some(left))?;
        match socket.read(&mut packet).map(|length| look(&packet[..length])) {
            Ok(Some(found)) => return Ok(Some(found)),
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Err(error)?,
            _ => {}
        }
    }
    Ok(None)
}

/// Pings that are each a new connection to a firewall.
pub(crate) struct Pinger {
    socket: Socket,
    next: u16,
}

impl Pinger {
    /// The two guests learn each other's MAC for good, so that ARP's slow retries are not timed.
    pub(crate) fn new(from: &Guest, to: &Guest) -> Result<Self> {
        for (guest, other) in [(from, to), (to, from)] {
            guest.sh(format!("ip neighbour replace {} lladdr {} dev eth0", other.ip(), other.mac()))?;
        }
        let socket = from.enter(|| Ok(Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4))?))?;
        socket.connect(&SocketAddr::new(to.ip(), 0).into())?;
        Ok(Self { socket, next: 0 })
    }

    /// Sends one, and says whether it or another since the one numbered `first` is answered within `time`.
    fn attempt(&mut self, first: u16, time: Duration) -> Result<bool> {
        // The sequence number is the complement of the id, which leaves the checksum constant.
        self.socket.send(&[[8, 0], [0xf7, 0xff], self.next.to_be_bytes(), (!self.next).to_be_bytes()].concat())?;
        self.next = self.next.wrapping_add(1);
        let is_ours = |id: u16| id.wrapping_sub(first) < self.next.wrapping_sub(first);
        let answer = |packet: &[u8]| match packet.get(20..26)? {
            &[0, _, _, _, high, low] => is_ours(u16::from_be_bytes([high, low])).then_some(()),
            _ => None,
        };
        Ok(listen(&self.socket, time, answer)?.is_some())
    }

    /// The seconds from `start` until a ping that is sent from now on is answered.
    pub(crate) fn first_answer(&mut self, start: Instant) -> Result<f64> {
        self.first_answer_within(start, LIMIT)?.with_context(|| format!("no ping was answered in {LIMIT:?}"))
    }

    pub(crate) fn first_answer_within(&mut self, start: Instant, limit: Duration) -> Result<Option<f64>> {
        let first = self.next;
        while !self.attempt(first, pause(start))? {
            if start.elapsed() > limit {
                return Ok(None);
            }
        }
        Ok(Some(start.elapsed().as_secs_f64()))
    }

    pub(crate) fn is_answered(&mut self) -> Result<bool> {
        self.attempt(self.next, Duration::from_millis(200))
    }
}

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const REQUESTED_ADDRESS: u8 = 50;
const MESSAGE_TYPE: u8 = 53;
const SERVER: u8 = 54;
/// Ethernet, IPv4 and UDP.
const HEADERS: usize = 42;
/// Where the options begin in a DHCP message.
const OPTIONS: usize = 240;
/// dnsmasq has to answer every attempt, so they come no faster than this.
const LEAST_RETRY: Duration = Duration::from_millis(5);

pub(crate) struct DhcpClient {
    socket: Socket,
    mac: Mac,
}

impl DhcpClient {
    pub(crate) fn on(lab: &Lab, veth: &Veth) -> Result<Self> {
        lab.fabric().enter(|| {
            let name = veth.far_end();
            let mut addresses = getifaddrs()?.filter(|entry| entry.interface_name == name);
            let link = addresses.find_map(|entry| entry.address?.as_link_addr().copied());
            let ipv4 = Protocol::from(i32::from(0x0800_u16.to_be()));
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(ipv4))?;
            bind(socket.as_raw_fd(), &link.with_context(|| format!("there is no {name}"))?)?;
            Ok(Self { socket, mac: veth.mac })
        })
    }

    /// Goes through DISCOVER and REQUEST, and gives the seconds from `start` to the ACK.
    pub(crate) fn lease(&self, start: Instant) -> Result<f64> {
        let xid = fastrand::u32(..).to_be_bytes();
        let mut options = vec![MESSAGE_TYPE, 1, DISCOVER];
        while start.elapsed() < LIMIT {
            self.socket.send(&self.frame(xid, &options))?;
            let awaited = if options[2] == DISCOVER { OFFER } else { ACK };
            let answer = |frame: &[u8]| {
                let message = frame.get(HEADERS..).filter(|message| message.len() > OPTIONS)?;
                let fits = message[0] == 2 && message[4..8] == xid && option(message, MESSAGE_TYPE)? == [awaited];
                let server = option(message, SERVER).filter(|_| fits)?;
                Some(
                    [&[MESSAGE_TYPE, 1, REQUEST, REQUESTED_ADDRESS, 4], &message[16..20], &[SERVER, 4], server]
                        .concat(),
                )
            };
            match listen(&self.socket, pause(start).max(LEAST_RETRY), answer)? {
                Some(_) if awaited == ACK => return Ok(start.elapsed().as_secs_f64()),
                Some(request) => options = request,
                None => {}
            }
        }
        anyhow::bail!("{} got no lease in {LIMIT:?}", self.mac)
    }

    fn frame(&self, xid: [u8; 4], options: &[u8]) -> Vec<u8> {
        let cookie = [0x63, 0x82, 0x53, 0x63];
        let mut message =
            [&[1, 1, 6, 0][..], &xid, &[0; 20], &self.mac.0, &[0; 202], &cookie, options, &[255]].concat();
        message.resize(300, 0);
        frame::udp(
            (self.mac, Ipv4Addr::UNSPECIFIED.into(), 68),
            (Mac::BROADCAST, Ipv4Addr::BROADCAST.into(), 67),
            &message,
        )
    }
}

fn option(message: &[u8], wanted: u8) -> Option<&[u8]> {
    let mut rest = message.get(OPTIONS..)?;
    while let [code @ 1..=254, length, tail @ ..] = rest {
        let (value, tail) = tail.split_at_checked(usize::from(*length))?;
        if *code == wanted {
            return Some(value);
        }
        rest = tail;
    }
    None
}
