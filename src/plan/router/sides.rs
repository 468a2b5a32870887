//! On which side of a router an address is.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::plan::namespace::Layout;

/// Where an address is, seen from a router.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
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

    pub(super) fn of(&self, address: Ipv4Addr) -> Side {
        if address.is_multicast() || address.is_broadcast() || address.is_loopback() {
            return Side::Own;
        }
        self.0.iter().find(|(prefix, _)| prefix.contains(&address)).map_or(Side::Outside, |(_, side)| *side)
    }
}
