//! Who owns the TCP sockets of this network namespace, whichever PID namespace their processes are in.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
    path::Path,
};

const TABLES: [&str; 2] = ["tcp", "tcp6"];
const ESTABLISHED: &str = "01";
const LISTENING: &str = "0A";
/// The kernel makes a table's rows as they are read. It lists the listeners first, and looks for the rest in a hash table
/// that is sized by the host's memory, which takes many milliseconds.
const ONE_ROW: usize = 150;
const MANY_ROWS: usize = 8192;

/// Addresses that IPv6 maps from IPv4 count as the latter.
struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    state: String,
    user: u32,
}

/// The established connections at one moment. The kernel shows a socket that is closing as root's.
pub(crate) struct Connections(Vec<Row>);

impl Connections {
    /// Blocks.
    pub(crate) fn read() -> Self {
        let all = TABLES.into_iter().flat_map(|table| rows(table, MANY_ROWS));
        Self(all.filter(|row| row.state == ESTABLISHED).collect())
    }

    /// The user whose socket at `from` is connected to `to`; none if that is on another host or has been closed.
    pub(crate) fn client(&self, from: SocketAddr, to: SocketAddr) -> Option<u32> {
        let ends = (canonical(from.ip(), from.port()), canonical(to.ip(), to.port()));
        self.0.iter().find(|row| (row.local, row.remote) == ends).map(|row| row.user)
    }
}

/// The users who listen on the port, at any address. Blocks.
pub(crate) fn listeners(port: u16) -> impl Iterator<Item = u32> {
    listening(port).map(|row| row.user)
}

/// The users whose sockets may get a connection to the address. Only one user can be bound to it, and goes before the
/// wildcards. Blocks.
pub(crate) fn acceptors(to: SocketAddr) -> Vec<u32> {
    let mut wildcards = Vec::new();
    for row in listening(to.port()) {
        if row.local == to {
            return vec![row.user];
        }
        wildcards.extend(row.local.ip().is_unspecified().then_some(row.user));
    }
    wildcards
}

fn listening(port: u16) -> impl Iterator<Item = Row> {
    let listeners = |table| rows(table, ONE_ROW).take_while(|row| row.state == LISTENING);
    TABLES.into_iter().flat_map(listeners).filter(move |row| row.local.port() == port)
}

/// A kernel without IPv6 lacks that table.
fn rows(table: &str, bytes_per_read: usize) -> impl Iterator<Item = Row> + use<> {
    let file = File::open(Path::new("/proc/thread-self/net").join(table)).into_iter();
    let lines = file.flat_map(move |file| BufReader::with_capacity(bytes_per_read, file).lines().map_while(Result::ok));
    lines.filter_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, local, remote, state, _, _, _, user, ..] = fields[..] else { return None };
        Some(Row {
            local: address(local)?,
            remote: address(remote)?,
            state: state.to_owned(),
            user: user.parse().ok()?,
        })
    })
}

/// The kernel prints an address as 32-bit numbers in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..digits.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(digits.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(canonical(ip, u16::from_str_radix(port, 16).ok()?))
}

fn canonical(ip: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(ip.to_canonical(), port)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_client_has_an_owner_only_while_it_is_open() {
        let own = rustix::process::geteuid().as_raw();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert!(listeners(to.port()).any(|user| user == own));
        let elsewhere = SocketAddr::from(([127, 0, 0, 2], to.port()));
        assert_eq!([to, elsewhere].map(acceptors), [vec![own], vec![]]);
        assert_eq!(Connections::read().client(from, to), Some(own));
        client.shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(Connections::read().client(from, to), None);
    }
}
