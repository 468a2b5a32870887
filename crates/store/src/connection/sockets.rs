//! Timeouts for MariaDB's connections, which its client library has and diesel offers no way to set.
//!
//! So a connection's socket is looked for among the process's descriptors. Closing it ends a call that blocks on it.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{Shutdown, SocketAddr, TcpStream},
    os::fd::BorrowedFd,
    sync::{Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use socket2::{SockRef, TcpKeepalive};

/// The same as PostgreSQL's connections get. Without them, a query whose server vanishes waits for two hours.
const IDLE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(30);

/// Runs `connect`, and answers also with the socket to `port` that it opened. A Unix socket is not found.
pub(super) fn connect_within<C: Send + 'static>(
    port: u16,
    limit: Duration,
    connect: impl FnOnce() -> Result<C, String> + Send + 'static,
) -> Result<(C, Vec<TcpStream>), String> {
    // Otherwise the new socket could be another thread's.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (began, silent) = (Instant::now(), || format!("no answer in {limit:?}"));
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    if began.elapsed() > limit {
        return Err(silent());
    }
    let before = sockets_to(port).unwrap_or_default();
    let (answer, answered) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(answer.send(connect()))).map_err(|error| error.to_string())?;
    let outcome = answered.recv_timeout(limit);
    let sockets = sockets_to(port).and_then(|mut sockets| {
        sockets.retain(|address, _| !before.contains_key(address));
        sockets.into_values().map(limit_silence).collect::<io::Result<Vec<_>>>()
    });
    let sockets = sockets.unwrap_or_else(|error| {
        tracing::warn!("a connection to the database has no timeouts: {error}");
        Vec::new()
    });
    match outcome {
        Ok(outcome) => Ok((outcome?, sockets)),
        Err(_) => {
            for socket in sockets {
                _ = socket.shutdown(Shutdown::Both);
            }
            Err(silent())
        }
    }
}

fn limit_silence(stream: TcpStream) -> io::Result<TcpStream> {
    let socket = SockRef::from(&stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(IDLE).with_interval(IDLE))?;
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    Ok(stream)
}

/// A copy of the descriptor of each of this process's connections to `port`, by its own address.
fn sockets_to(port: u16) -> io::Result<BTreeMap<SocketAddr, TcpStream>> {
    let leads_there =
        |socket: SockRef| socket.peer_addr().is_ok_and(|peer| peer.as_socket().is_some_and(|peer| peer.port() == port));
    let mut found = BTreeMap::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        let Ok(number) = entry?.file_name().to_string_lossy().parse() else { continue };
        // SAFETY: the descriptor is neither closed nor read here. If its owner closes it meanwhile, the calls fail, or
        // the copy is of something else, which the second look shows.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        if leads_there(SockRef::from(&descriptor))
            && let Ok(copy) = descriptor.try_clone_to_owned().map(TcpStream::from)
            && leads_there(SockRef::from(&copy))
            && let Ok(address) = copy.local_addr()
        {
            found.insert(address, copy);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::{io::Read, net::TcpListener};

    use super::*;

    #[test]
    fn only_the_new_connection_gets_timeouts_and_a_silent_one_is_closed() -> io::Result<()> {
        let database = TcpListener::bind("127.0.0.1:0")?;
        let address = database.local_addr()?;
        let connect = move || TcpStream::connect(address).map_err(|error| error.to_string());
        let older = connect().unwrap();
        let (newer, sockets) = connect_within(address.port(), SILENCE, connect).unwrap();
        assert_eq!(Vec::from_iter(sockets.iter().flat_map(TcpStream::local_addr)), [newer.local_addr()?]);
        assert_eq!([&newer, &older].map(|it| SockRef::from(it).tcp_user_timeout().unwrap()), [Some(SILENCE), None]);

        let (end, ended) = mpsc::channel();
        let greet = move || Ok(end.send(connect()?.read(&mut [0]).ok()));
        assert!(connect_within(address.port(), Duration::from_secs(1), greet).is_err());
        assert_eq!(ended.recv_timeout(SILENCE), Ok(Some(0)));
        Ok(())
    }
}
