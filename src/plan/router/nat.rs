//! The address translations of a router, and which tracked connections they no longer allow.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddrV4},
    ops::RangeInclusive,
};

use crate::{
    msgs::router_info::{RouterInfo, RouterPort},
    plan::namespace::METADATA_V4,
};

const PROTOCOLS: [(&str, u8); 4] = [("tcp", 6), ("udp", 17), ("dccp", 33), ("sctp", 132)];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Nat {
    /// The gateway port's address, which guests without a floating IP share.
    pub(super) shared: Option<Ipv4Addr>,
    /// Whether they may use it to go out, and not only to reach this router's floating IPs.
    pub(super) masquerades: bool,
    /// Fixed addresses by floating one.
    pub(super) floating: BTreeMap<Ipv4Addr, Ipv4Addr>,
    pub(super) forwardings: Vec<Forwarding>,
    /// In a distributed router, a guest's packet for a floating IP leaves the namespace, even if it then comes back.
    pub(super) only_from_outside: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Forwarding {
    pub(super) protocol: (&'static str, u8),
    pub(super) floating: Ipv4Addr,
    pub(super) outside: RangeInclusive<u16>,
    pub(super) fixed: Ipv4Addr,
    pub(super) inside: RangeInclusive<u16>,
}

/// A tracked IPv4 connection. Protocols without ports have 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Connection {
    pub(crate) protocol: u8,
    /// Its first packet's source and destination, as it arrived.
    pub(crate) arrived: (SocketAddrV4, SocketAddrV4),
    /// The same, as it left.
    pub(crate) left: (SocketAddrV4, SocketAddrV4),
}

impl Nat {
    pub(super) fn new(router: &RouterInfo, gateway: &RouterPort, refused: &mut Vec<String>) -> Self {
        let shared = gateway.fixed_ips.iter().find_map(|fixed| match fixed.ip_address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        });
        let floating = router.floating_ips.iter().filter_map(|ip| Some((ip.floating_ip_address, ip.fixed_ip_address?)));
        let mut forwardings = Vec::new();
        for asked in &router.forwardings {
            let (outside, inside) = (asked.external_port_range.clone(), asked.internal_port_range.clone());
            let protocol = PROTOCOLS.into_iter().find(|(name, _)| asked.protocol.eq_ignore_ascii_case(name));
            let (floating, fixed) = (asked.floating_ip_address, asked.internal_ip_address);
            match protocol.filter(|_| inside.len() == 1 || inside.len() == outside.len()) {
                Some(protocol) => forwardings.push(Forwarding { protocol, floating, outside, fixed, inside }),
                None => refused.push(format!("port forwarding {} has no ports, or ranges of two lengths", asked.id)),
            }
        }
        forwardings.sort_by_key(|forwarding| (forwarding.floating, forwarding.protocol, *forwarding.outside.start()));
        let masquerades = router.enable_snat && shared.is_some();
        Self { shared, masquerades, floating: floating.collect(), forwardings, only_from_outside: false }
    }

    /// Whether the kernel would go on translating the connection in a way that is no longer wanted.
    pub(crate) fn forbids(&self, connection: &Connection) -> bool {
        let (arrived, left) = (connection.arrived, connection.left);
        if *arrived.1.ip() == METADATA_V4 {
            return false;
        }
        let is_redirected = arrived.1.ip() != left.1.ip();
        let destination_holds = match self.destination(connection.protocol, arrived.1) {
            Some(wanted) => wanted == left.1 || (self.only_from_outside && !is_redirected),
            None => !is_redirected,
        };
        let source = left.0.ip();
        if self.only_from_outside && arrived == left {
            // It may have gone to the `snat-` namespace, and would now leave by the cable untranslated.
            return self.floating.values().any(|fixed| fixed == source);
        }
        let source_holds = source == arrived.0.ip()
            || self.floating.get(source) == Some(arrived.0.ip())
            || (self.shared == Some(*source) && (self.masquerades || is_redirected));
        !(destination_holds && source_holds)
    }

    pub(super) fn destination(&self, protocol: u8, asked: SocketAddrV4) -> Option<SocketAddrV4> {
        if let Some(fixed) = self.floating.get(asked.ip()) {
            return Some(SocketAddrV4::new(*fixed, asked.port()));
        }
        let matches = |f: &&Forwarding| {
            (f.protocol.1, f.floating) == (protocol, *asked.ip()) && f.outside.contains(&asked.port())
        };
        self.forwardings
            .iter()
            .find(matches)
            .map(|found| SocketAddrV4::new(found.fixed, found.inside_port(asked.port())))
    }
}

impl Forwarding {
    pub(super) fn inside_port(&self, outside: u16) -> u16 {
        if self.inside.len() == 1 {
            *self.inside.start()
        } else {
            self.inside.start() + (outside - self.outside.start())
        }
    }
}
