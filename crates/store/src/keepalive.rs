//! TCP timeouts for MariaDB's connections, which its client library has and diesel offers no way to set.
//!
//! Without them, a query whose server vanishes, as in a fail-over behind a virtual address, waits for two hours.

use std::{fs, io, os::fd::BorrowedFd, time::Duration};

use socket2::{SockRef, TcpKeepalive};

/// The same as PostgreSQL's connections get.
const IDLE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(30);

/// Sets the timeouts on every connection of this process to `port`, since which one is the newest cannot be told.
pub(crate) fn limit_silence(port: u16) -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        let Ok(number) = entry?.file_name().to_string_lossy().parse() else { continue };
        // SAFETY: the descriptor is neither closed nor read here. If its owner closes it meanwhile, the calls fail, or
        // at worst give another socket these timeouts.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let socket = SockRef::from(&descriptor);
        if socket.peer_addr().is_ok_and(|peer| peer.as_socket().is_some_and(|peer| peer.port() == port)) {
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(IDLE).with_interval(IDLE))?;
            socket.set_tcp_user_timeout(Some(SILENCE))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_connections_to_the_port_get_timeouts() -> io::Result<()> {
        let (database, other) = (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
        let streams = [TcpStream::connect(database.local_addr()?)?, TcpStream::connect(other.local_addr()?)?];
        limit_silence(database.local_addr()?.port())?;
        assert_eq!(streams.map(|stream| SockRef::from(&stream).tcp_user_timeout().unwrap()), [Some(SILENCE), None]);
        Ok(())
    }
}
