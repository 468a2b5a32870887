//! From a router to its namespaces, their nftables rules and its daemons' configuration.

pub(crate) mod connections;
mod crossing;
pub(crate) mod distributed;
mod forwarding;
pub(crate) mod holders;
pub(crate) mod nat;
pub(crate) mod neighbours;
pub(crate) mod probes;
mod radvd;
mod rules;
mod stock_marks;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod vrrp;

use std::{collections::BTreeMap, net::IpAddr};

use connections::Sides;
use distributed::{Allotment, Branch};
use isospin_model::{FloatingIpId, NetworkId};
use nat::Nat;
use neighbours::Neighbours;
use table::Table;

use super::namespace::{self, Device, Layout, LinkKind, Policy, Routes};
use crate::{
    msgs::{
        network_info::Route,
        router_info::{FloatingIp, RouterInfo, RouterPort},
    },
    settings::{AgentMode, Settings},
};

const GATEWAY_PREFIX: &str = "qg-";
const INTERFACE_PREFIX: &str = "qr-";
const SNAT_INTERFACE_PREFIX: &str = "sg-";
const AGENT_GATEWAY_PREFIX: &str = "fg-";

/// Whether a device leads to one of its router's own subnets.
pub(crate) fn is_interface(device: &str) -> bool {
    [INTERFACE_PREFIX, SNAT_INTERFACE_PREFIX].iter().any(|prefix| device.starts_with(prefix))
}

/// What one namespace holds.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Contents {
    pub(crate) layout: Layout,
    pub(crate) nat: Nat,
    pub(crate) rules: Table,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Centralised,
    /// A distributed router's `qrouter-` namespace.
    Copy,
    Snat,
    Fip,
}

/// Everything that one router is made of on this host.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Router {
    /// The `qrouter-` namespace.
    pub(crate) main: Contents,
    /// The `snat-` namespace, on the hosts that have a distributed router's gateway.
    pub(crate) snat: Option<Contents>,
    pub(crate) branch: Option<Branch>,
    /// radvd's configuration, if any interface has IPv6.
    pub(crate) radvd: Option<String>,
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

pub(crate) fn plan(router: &RouterInfo, allotment: &Allotment, neighbours: &Neighbours, settings: &Settings) -> Router {
    let mut refused = Vec::new();
    let interfaces = legs(INTERFACE_PREFIX, &router.interfaces, settings);
    let (main, snat, branch) = if router.distributed {
        let (main, branch) = distributed::local(router, &interfaces, allotment, neighbours, settings, &mut refused);
        (main, has_snat(router, settings).then(|| snat(router, settings, &mut refused)), branch)
    } else {
        (central(router, &interfaces, rules::Extras::of_router(settings), settings, &mut refused), None, None)
    };
    refused.dedup();

    let namespaces = || [&main].into_iter().chain(&snat);
    let is_served = |ip: &&FloatingIp| {
        let address = ip.floating_ip_address;
        namespaces().any(|own| own.nat.floating.contains_key(&address) || own.layout.owns(address.into()))
    };
    let served = router.floating_ips.iter().chain(&router.forwarding_ips).filter(is_served);
    let floating_ips = served.map(|ip| (ip.id, (ip.status.as_deref() == Some("ACTIVE"), ip.revision_number))).collect();
    let networks =
        router.interfaces.iter().map(|port| (namespace::device_name(INTERFACE_PREFIX, port.id), port.network_id));
    let radvd = radvd::render(&interfaces, settings);
    Router { main, snat, branch, radvd, floating_ips, networks: networks.collect(), refused }
}

fn legs<'a>(prefix: &str, ports: &'a [RouterPort], settings: &Settings) -> Vec<Leg<'a>> {
    let enabled = ports.iter().filter(|port| port.admin_state_up);
    let mut legs: Vec<_> = enabled.map(|port| Leg::new(prefix, port, settings)).collect();
    legs.sort_by_key(|leg| leg.port.id);
    legs
}

/// Whether the router has its gateway on this host, or would as the active one.
pub(crate) fn has_gateway(router: &RouterInfo, settings: &Settings) -> bool {
    router.gw_port.is_some() && (!router.distributed || has_snat(router, settings))
}

fn has_snat(router: &RouterInfo, settings: &Settings) -> bool {
    let has_gateway = router.gw_port.is_some() && router.gw_port_host.as_ref() == Some(&settings.common.host);
    settings.l3.agent_mode == AgentMode::DvrSnat && if router.ha { router.vrrp().is_some() } else { has_gateway }
}

/// A centralised router with ports of its own on the subnets, for what the other hosts cannot do.
fn snat(router: &RouterInfo, settings: &Settings, refused: &mut Vec<String>) -> Contents {
    let mut router = router.clone();
    router.floating_ips.retain(|ip| ip.dvr_snat_bound);
    if router.gw_port.is_none() {
        (router.snat_interfaces, router.routes) = Default::default();
    }
    let interfaces = legs(SNAT_INTERFACE_PREFIX, &router.snat_interfaces, settings);
    Contents { kind: Kind::Snat, ..central(&router, &interfaces, rules::Extras::default(), settings, refused) }
}

/// The namespace that has the gateway.
fn central(
    router: &RouterInfo,
    interfaces: &[Leg],
    extras: rules::Extras,
    settings: &Settings,
    refused: &mut Vec<String>,
) -> Contents {
    let mut gateway = router.gw_port.as_ref().map(|port| Leg::new(GATEWAY_PREFIX, port, settings));
    if let Some(gateway) = &mut gateway {
        for floating in router.floating_ips.iter().chain(&router.forwarding_ips) {
            let address = IpAddr::from(floating.floating_ip_address);
            gateway.device.add_address(address, address.into());
        }
    }
    let nat = gateway.as_ref().map(|gateway| Nat::new(router, gateway.port, refused)).unwrap_or_default();
    let mut layout = layout(&router.routes, interfaces, gateway.as_ref(), settings, refused);
    // The router may have been distributed when this host last heard of it.
    layout.policy = (settings.l3.agent_mode != AgentMode::Legacy).then(Policy::default);
    vrrp::add_to(&mut layout, router, settings);
    let extras = rules::Extras { is_highly_available: layout.vrrp.is_some(), ..extras };
    Contents::new(Kind::Centralised, layout, nat, interfaces, gateway.as_ref(), extras)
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
    routes: &[Route],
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
    for route in routes {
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

impl Contents {
    fn new(
        kind: Kind,
        layout: Layout,
        mut nat: Nat,
        interfaces: &[Leg],
        gateway: Option<&Leg>,
        extras: rules::Extras,
    ) -> Self {
        let routed = gateway.into_iter().flat_map(|gateway| rules::routed(interfaces, gateway));
        let routed: Vec<_> = routed.map(|leg| leg.device.name.as_str()).collect();
        nat.sides = Sides::new(&layout, gateway.map(|leg| leg.device.name.as_str()), &routed);
        Self { rules: rules::render(&nat, interfaces, gateway, extras), layout, nat, kind }
    }

    /// Kernel parameters, by path under `/proc/sys/net`.
    pub(crate) fn sysctls(&self, stands_by: bool) -> Vec<(String, &'static str)> {
        let layout = &self.layout;
        let always = [
            ("ipv4/ip_forward", "1"),
            ("ipv6/conf/all/forwarding", "1"),
            // Each network hears only of the addresses that the router has on it.
            ("ipv4/conf/all/arp_ignore", "1"),
            ("ipv4/conf/all/arp_announce", "2"),
            // A segment outside the window would otherwise pass untranslated, and draw a reset.
            ("netfilter/nf_conntrack_tcp_be_liberal", "1"),
            // An HA router's link-local addresses come with the election.
            ("ipv6/conf/all/addr_gen_mode", if layout.vrrp.is_some() { "1" } else { "0" }),
        ];
        let mut sysctls: Vec<_> = always.map(|(name, value)| (name.to_owned(), value)).into();
        let has_ipv6_default = layout.routes.keys().any(|route| route.addr().is_ipv6() && route.prefix_len() == 0);
        for Device { name, .. } in &layout.devices {
            let learns_default = name.starts_with(GATEWAY_PREFIX) && !has_ipv6_default && !stands_by;
            sysctls.push((format!("ipv6/conf/{name}/accept_ra"), if learns_default { "2" } else { "0" }));
            if name.starts_with(AGENT_GATEWAY_PREFIX) {
                sysctls.push((format!("ipv4/conf/{name}/proxy_arp"), "1"));
                sysctls.push((format!("ipv4/neigh/{name}/proxy_delay"), "0"));
            }
        }
        match self.kind {
            // A guest that was redirected to the `snat-` namespace would bypass a floating IP that it gets later.
            Kind::Copy => {
                let names = layout.devices.iter().map(|device| device.name.as_str()).chain(["all"]);
                sysctls.extend(names.map(|name| (format!("ipv4/conf/{name}/send_redirects"), "0")));
            }
            // The rest of a connection that began through a floating IP on another host must not get a translation.
            Kind::Snat => sysctls.push(("netfilter/nf_conntrack_tcp_loose".to_owned(), "0")),
            Kind::Centralised | Kind::Fip => {}
        }
        sysctls
    }
}
