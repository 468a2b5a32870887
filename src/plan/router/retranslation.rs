//! Which tracked connections are not translated as a new one would be.
//!
//! The kernel picks a translation, or none, at a connection's first packet and keeps it. Once such a connection is
//! forgotten, its next packet gets the translation that is wanted now.

use std::net::Ipv4Addr;

use super::{connections::Connection, nat::Nat, sides::Side};
use crate::plan::namespace::METADATA_V4;

/// TCP, DCCP and SCTP, whose connections end if their source changes.
const BOUND_TO_ADDRESS: [u8; 3] = [6, 33, 132];

impl Nat {
    /// Whether the connection has a translation that is not wanted, or lacks one that is.
    pub(crate) fn forbids(&self, connection: &Connection) -> bool {
        *connection.arrived.1.ip() != METADATA_V4
            && !(self.allows_destination(connection) && self.allows_source(connection))
            && !self.allows_expected(connection)
    }

    /// No rule chose such a connection's ports, so it stays for as long as its addresses stand for the same guests.
    fn allows_expected(&self, &Connection { arrived, left, is_expected, .. }: &Connection) -> bool {
        let stands_for = |outer: &Ipv4Addr, inner: &Ipv4Addr| {
            let is_shared = self.masquerades && self.shared == Some(*outer) && self.sides.of(*inner) == Side::Inside;
            let is_forwarded = self.forwardings.iter().any(|it| (it.floating, it.fixed) == (*outer, *inner));
            outer == inner || is_shared || is_forwarded || self.floating.get(outer) == Some(inner)
        };
        is_expected
            && arrived != left
            && stands_for(arrived.1.ip(), left.1.ip())
            && stands_for(left.0.ip(), arrived.0.ip())
    }

    fn allows_destination(&self, &Connection { protocol, arrived, left, .. }: &Connection) -> bool {
        let is_redirected = arrived.1.ip() != left.1.ip();
        match self.destination(protocol, arrived.1) {
            Some(wanted) => wanted == left.1 || (self.only_from_outside && !is_redirected),
            None => !is_redirected,
        }
    }

    fn allows_source(&self, &Connection { protocol, arrived, left, from_inside, .. }: &Connection) -> bool {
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
