//! A TCP proxy between namespaces, which can misbehave.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use socket2::SockRef;

use crate::Namespace;

/// Passes TCP connections on until it is dropped or told otherwise.
pub struct Proxy {
    listener: TcpListener,
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mode: Mode,
    accepted: usize,
    connections: Vec<Weak<Connection>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Pass,
    Cut,
    Hold,
    BlackHole,
}

struct Connection {
    ends: [TcpStream; 2],
    /// Set once it has lost bytes, after which nothing on it would make sense.
    deaf: std::sync::OnceLock<()>,
}

impl Proxy {
    /// Listens on this program's own loopback `port` (0 for any), and connects to `target` from a lab's namespace.
    pub fn into_lab(port: u16, from: &Namespace, target: SocketAddr) -> Result<Self> {
        Self::start(listen(port)?, from, target)
    }

    /// Listens on the loopback `port` of `on`, and connects to `target` from `from`.
    pub fn within_lab(on: &Namespace, port: u16, from: &Namespace, target: SocketAddr) -> Result<Self> {
        Self::start(on.enter(|| listen(port))?, from, target)
    }

    /// Takes connections from a listener in any namespace, and connects to `target` from `from`.
    pub fn start(listener: TcpListener, from: &Namespace, target: SocketAddr) -> Result<Self> {
        let proxy = Self { address: listener.local_addr()?, listener: listener.try_clone()?, shared: Arc::default() };
        let shared = proxy.shared.clone();
        let accept = move || {
            for client in listener.incoming().map_while(Result::ok) {
                // A failure closes the client's connection, as the target's refusal would.
                shared.join(client, target).ok();
            }
        };
        from.enter(|| Ok(thread::spawn(accept)))?;
        Ok(proxy)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections it has passed on so far.
    pub fn accepted(&self) -> usize {
        self.shared.state().accepted
    }

    /// Closes every connection, and each new one until [`restore`](Self::restore).
    pub fn cut(&self) {
        self.set(Mode::Cut);
        let connections = std::mem::take(&mut self.shared.state().connections);
        for connection in connections.iter().filter_map(Weak::upgrade) {
            connection.close();
        }
    }

    /// Keeps all bytes back, to deliver them at [`restore`](Self::restore).
    pub fn hold(&self) {
        self.set(Mode::Hold);
    }

    /// Discards bytes and closes nothing. A connection that has lost any stays silent for good.
    pub fn black_hole(&self) {
        self.set(Mode::BlackHole);
    }

    /// Passes traffic again.
    pub fn restore(&self) {
        self.set(Mode::Pass);
    }

    fn set(&self, mode: Mode) {
        self.shared.state().mode = mode;
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // This fails the pending accept, which ends its thread.
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
        self.cut();
    }
}

fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("could not listen on 127.0.0.1:{port}"))
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(self: &Arc<Self>, client: TcpStream, target: SocketAddr) -> Result<()> {
        let mut state = self.state();
        if state.mode == Mode::Cut {
            return Ok(());
        }
        let server = TcpStream::connect_timeout(&target, Duration::from_secs(5))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let connection = Arc::new(Connection { ends: [client, server], deaf: Default::default() });
        state.accepted += 1;
        state.connections.retain(|connection| connection.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        for from in 0..2 {
            let (shared, connection) = (self.clone(), connection.clone());
            thread::spawn(move || shared.pump(&connection, from));
        }
        Ok(())
    }

    fn pump(&self, connection: &Connection, from: usize) {
        let (mut source, mut sink) = (&connection.ends[from], &connection.ends[1 - from]);
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            let released = self.changed.wait_while(self.state(), |state| state.mode == Mode::Hold);
            if released.unwrap_or_else(PoisonError::into_inner).mode == Mode::BlackHole {
                connection.deaf.get_or_init(|| ());
            }
            match (connection.deaf.get(), length) {
                (Some(()), 0) => return,
                (Some(()), _) => {}
                (None, 0) => return drop(sink.shutdown(Shutdown::Write)),
                (None, _) if sink.write_all(&buffer[..length]).is_err() => return connection.close(),
                (None, _) => {}
            }
        }
    }
}

impl Connection {
    fn close(&self) {
        for end in &self.ends {
            drop(end.shutdown(Shutdown::Both));
        }
    }
}
