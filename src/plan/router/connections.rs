//! Which tracked connections are not translated as a new one would be.
//!
//! The kernel picks a translation, or none, at a connection's first packet and keeps it. Once such a connection is
//! forgotten, its next packet gets the translation that is wanted now.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use ipnet::{IpNet, Ipv4Net};

use super::nat::Nat;
use crate::plan::namespace::{Layout, METADATA_V4};

/// The bit of a connection's mark that says that it did not come in by the gateway. Stock uses the upper 16 bits.
pub(crate) const FROM_INSIDE: u32 = 1;

const UDP: u8 = 17;
/// TCP, DCCP and SCTP, whose connections end if their source changes.
const BOUND_TO_ADDRESS: [u8; 3] = [6, 33, 132];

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
}

impl Connection {
    pub(super) fn is_udp(&self) -> bool {
        self.protocol == UDP
    }
}

/// Where an address is, seen from a router.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Side {
    Own,
    Inside,
    /// Inside, and in the gateway's address scope.
    Routed,
    Outside,
}

/// A namespace's IPv4 prefixes, longest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Sides(Vec<(Ipv4Net, Side)>);

impl Sides {
    /// `gateway` and `routed` name devices.
    pub(super) fn new(layout: &Layout, gateway: Option<&str>, routed: &[&str]) -> Self {
        let behind = |device: &str| match device {
            _ if gateway == Some(device) => Side::Outside,
            _ if routed.contains(&device) => Side::Routed,
            _ => Side::Inside,
        };
        let mut all: Vec<(IpNet, Side)> = Vec::new();
        for device in &layout.devices {
            for own in &device.addresses {
                all.extend([(own.addr().into(), Side::Own), (own.trunc(), behind(&device.name))]);
            }
        }
        all.extend(layout.routes.iter().filter_map(|(to, hops)| Some((*to, behind(&hops.first()?.device)))));
        let ipv4 = all.into_iter().filter_map(|(prefix, side)| match prefix.network() {
            IpAddr::V4(network) => Some((Ipv4Net::new_assert(network, prefix.prefix_len()), side)),
            IpAddr::V6(_) => None,
        });
        let mut sides: Vec<_> = ipv4.collect();
        sides.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.prefix_len()));
        Self(sides)
    }

    fn of(&self, address: Ipv4Addr) -> Side {
        if address.is_multicast() || address.is_broadcast() || address.is_loopback() {
            return Side::Own;
        }
        self.0.iter().find(|(prefix, _)| prefix.contains(&address)).map_or(Side::Outside, |(_, side)| *side)
    }
}

impl Nat {
    /// Whether the connection has a translation that is not wanted, or lacks one that is.
    pub(crate) fn forbids(&self, connection: &Connection) -> bool {
        *connection.arrived.1.ip() != METADATA_V4
            && !(self.allows_destination(connection) && self.allows_source(connection))
    }

    fn allows_destination(&self, &Connection { protocol, arrived, left, .. }: &Connection) -> bool {
        let is_redirected = arrived.1.ip() != left.1.ip();
        match self.destination(protocol, arrived.1) {
            Some(wanted) => wanted == left.1 || (self.only_from_outside && !is_redirected),
            None => !is_redirected,
        }
    }

    fn allows_source(&self, &Connection { protocol, arrived, left, from_inside }: &Connection) -> bool {
        let (source, leaves_as) = (*arrived.0.ip(), *left.0.ip());
        let (from, to) = (self.sides.of(source), self.sides.of(*left.1.ip()));
        let (is_translated, is_redirected) = (source != leaves_as, arrived.1.ip() != left.1.ip());
        if from_inside && from == Side::Outside && !is_translated {
            // Its subnet has left the router, and what answers it would go out by the gateway.
            return false;
        }
        if to != Side::Outside && !is_redirected {
            return !is_translated;
        }
        // Stock leaves the source of a guest that calls a floating IP of its own router alone while SNAT is off.
        if !is_translated && (to != Side::Outside || from == Side::Own) {
            return true;
        }
        let may_share = is_redirected || (self.masquerades && from != Side::Routed);
        let is_shared = may_share && self.shared == Some(leaves_as);
        if self.floating.values().any(|fixed| *fixed == source) {
            self.floating.get(&leaves_as) == Some(&source) || (is_shared && BOUND_TO_ADDRESS.contains(&protocol))
        } else {
            is_shared || !(is_translated || may_share)
        }
    }
}
