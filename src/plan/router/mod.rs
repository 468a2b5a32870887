//! From a router to its namespace, its nftables rules and radvd's configuration.

mod crossing;
pub(crate) mod nat;
mod radvd;
mod rules;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::{FloatingIpId, NetworkId};
use nat::Nat;
pub(crate) use rules::TABLE;

use super::namespace::{self, Device, Layout, LinkKind, Routes};
use crate::{
    msgs::router_info::{RouterInfo, RouterPort},
    settings::Settings,
};

const GATEWAY_PREFIX: &str = "qg-";
const INTERFACE_PREFIX: &str = "qr-";

/// Everything that one router is made of.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Router {
    pub(crate) layout: Layout,
    pub(crate) nat: Nat,
    /// An `nft` script that replaces the router's table.
    pub(crate) rules: String,
    /// radvd's configuration, if any interface has IPv6.
    pub(crate) radvd: Option<String>,
    /// Values by path under `/proc/sys/net`.
    pub(crate) sysctls: Vec<(String, &'static str)>,
    /// The floating IPs in use, each with whether the server already shows it as active, and its revision, which
    /// tells a new association from one that has been reported.
    pub(crate) floating_ips: BTreeMap<FloatingIpId, (bool, Option<u64>)>,
    /// The network behind each interface's device.
    pub(crate) networks: BTreeMap<String, NetworkId>,
    /// What was asked for and cannot be done.
    pub(crate) refused: Vec<String>,
}

/// A port and the device that it becomes.
struct Leg<'a> {
    port: &'a RouterPort,
    device: Device,
}

pub(crate) fn plan(router: &RouterInfo, settings: &Settings) -> Router {
    let mut refused = Vec::new();
    let enabled = router.interfaces.iter().filter(|port| port.admin_state_up);
    let mut interfaces: Vec<_> = enabled.map(|port| Leg::new(INTERFACE_PREFIX, port, settings)).collect();
    interfaces.sort_by_key(|leg| leg.port.id);
    let mut gateway = router.gw_port.as_ref().map(|port| Leg::new(GATEWAY_PREFIX, port, settings));

    let mut floating_ips = BTreeMap::new();
    if let Some(gateway) = &mut gateway {
        for floating in router.floating_ips.iter().chain(&router.forwarding_ips) {
            let address = IpAddr::from(floating.floating_ip_address);
            gateway.device.add_address(address, address.into());
            floating_ips.insert(floating.id, (floating.status.as_deref() == Some("ACTIVE"), floating.revision_number));
        }
    }

    let nat = gateway.as_ref().map(|gateway| Nat::new(router, gateway.port, &mut refused)).unwrap_or_default();
    let layout = layout(router, &interfaces, gateway.as_ref(), settings, &mut refused);
    Router {
        rules: rules::render(&nat, &interfaces, gateway.as_ref(), settings),
        radvd: radvd::render(&interfaces, settings),
        sysctls: sysctls(&layout),
        layout,
        nat,
        floating_ips,
        networks: router
            .interfaces
            .iter()
            .map(|port| (super::namespace::device_name(INTERFACE_PREFIX, port.id), port.network_id))
            .collect(),
        refused,
    }
}

impl<'a> Leg<'a> {
    fn new(prefix: &str, port: &'a RouterPort, settings: &Settings) -> Self {
        let mut device = Device {
            name: namespace::device_name(prefix, port.id),
            kind: LinkKind::of(settings),
            port: port.id,
            network: port.network_id,
            mac: port.mac_address,
            mtu: port.mtu.filter(|mtu| *mtu > 0),
            addresses: Default::default(),
        };
        for fixed in &port.fixed_ips {
            port.subnets.iter().for_each(|subnet| device.add_address(fixed.ip_address, subnet.cidr));
        }
        Self { port, device }
    }
}

fn layout(
    router: &RouterInfo,
    interfaces: &[Leg],
    gateway: Option<&Leg>,
    settings: &Settings,
    refused: &mut Vec<String>,
) -> Layout {
    let devices = interfaces.iter().chain(gateway).map(|leg| leg.device.clone()).collect();
    let mut layout = Layout { devices, ..Layout::default() };
    if let Some(Leg { port, device }) = gateway {
        for subnet in port.extra_subnets.iter().filter(|subnet| device.carries(subnet.cidr.addr())) {
            if !layout.is_connected(subnet.cidr) {
                layout.add_on_link(subnet.cidr, &device.name);
            }
        }
        // Later defaults replace earlier ones, so a subnet's gateway outranks the configured one.
        let gateways = port.subnets.iter().rev().filter_map(|subnet| subnet.gateway_ip);
        settings.l3.ipv6_gateway.into_iter().chain(gateways).for_each(|address| layout.add_default(address, device));
    }

    let mut extra = Routes::new();
    for route in &router.routes {
        let (destination, nexthop) = (route.destination.trunc(), route.nexthop);
        let is_usable = destination.addr().is_ipv4() == nexthop.is_ipv4() && !layout.is_connected(destination);
        match layout.hop_to(nexthop).filter(|_| is_usable) {
            Some(hop) => drop(extra.entry(destination).or_default().insert(hop)),
            None => refused.push(format!("the route to {destination} via {nexthop} does not fit the router's subnets")),
        }
    }
    layout.routes.extend(extra);
    layout
}

fn sysctls(layout: &Layout) -> Vec<(String, &'static str)> {
    let always = [
        ("ipv4/ip_forward", "1"),
        ("ipv6/conf/all/forwarding", "1"),
        // Each network hears only of the addresses that the router has on it.
        ("ipv4/conf/all/arp_ignore", "1"),
        ("ipv4/conf/all/arp_announce", "2"),
        // A segment outside the window would otherwise pass untranslated, and draw a reset.
        ("netfilter/nf_conntrack_tcp_be_liberal", "1"),
    ];
    let mut sysctls: Vec<_> = always.map(|(name, value)| (name.to_owned(), value)).into();
    let has_ipv6_default = layout.routes.keys().any(|route| route.addr().is_ipv6() && route.prefix_len() == 0);
    for device in &layout.devices {
        let learns_default = device.name.starts_with(GATEWAY_PREFIX) && !has_ipv6_default;
        sysctls.push((format!("ipv6/conf/{}/accept_ra", device.name), if learns_default { "2" } else { "0" }));
    }
    sysctls
}
