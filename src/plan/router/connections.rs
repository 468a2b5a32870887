//! A connection as a router's tracker has it.

use std::net::SocketAddrV4;

/// The bit of a connection's mark that says that it did not come in by the gateway. Stock uses the upper 16 bits.
pub(crate) const FROM_INSIDE: u32 = 1;

const UDP: u8 = 17;

/// A tracked IPv4 connection. Protocols without ports have 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Connection {
    pub(crate) protocol: u8,
    /// Its first packet's source and destination, as it arrived.
    pub(crate) arrived: (SocketAddrV4, SocketAddrV4),
    /// The same, as it left.
    pub(crate) left: (SocketAddrV4, SocketAddrV4),
    /// It has the mark [`FROM_INSIDE`].
    pub(crate) from_inside: bool,
    /// A conntrack helper foresaw it, and gave it the translation of the connection that it had read.
    pub(crate) is_expected: bool,
}

impl Connection {
    pub(super) fn is_udp(&self) -> bool {
        self.protocol == UDP
    }
}
