//! The address translations of a router.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddrV4},
};

use super::{forwarding::Forwarding, sides::Sides};
use crate::msgs::router_info::{RouterInfo, RouterPort};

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
    /// No packet leaves with its guest's own address, unless that is in the gateway's address scope.
    pub(super) hides_guests: bool,
    pub(super) sides: Sides,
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
        let (floating, hides_guests) = (floating.collect(), router.enable_snat);
        Self { shared, masquerades, floating, forwardings, hides_guests, ..Self::default() }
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
