//! What one of a router's namespaces holds: devices, routes, rules and kernel parameters.

use std::net::Ipv4Addr;

use super::{
    conntrackd,
    device::{AGENT_GATEWAY_PREFIX, GATEWAY_PREFIX, RouterDevice},
    limits,
    nat::Nat,
    rules,
    sides::Sides,
    table::Table,
};
use crate::{
    msgs::{network_info::Route, router_info::RouterInfo},
    plan::namespace::{Device, Layout, Routes},
    settings::Settings,
};

/// What one namespace holds.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Contents {
    pub(crate) layout: Layout,
    pub(crate) nat: Nat,
    pub(crate) rules: Table,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Centralised,
    /// A distributed router's `qrouter-` namespace.
    Copy,
    Snat,
    Fip,
}

pub(super) fn layout(
    routes: &[Route],
    interfaces: &[RouterDevice],
    gateway: Option<&RouterDevice>,
    settings: &Settings,
    refused: &mut Vec<String>,
) -> Layout {
    let devices = interfaces.iter().chain(gateway).map(|port_device| port_device.device.clone()).collect();
    let mut layout = Layout { devices, ..Layout::default() };
    if let Some(RouterDevice { port, device }) = gateway {
        for subnet in port.extra_subnets.iter().filter(|subnet| device.carries(subnet.cidr.addr())) {
            if !layout.is_connected(subnet.cidr) {
                layout.add_on_link(subnet.cidr, &device.name);
            }
        }
        // Later defaults replace earlier ones, so a subnet's gateway outranks the configured one.
        let gateways = port.subnets.iter().rev().filter_map(|subnet| subnet.gateway_ip);
        for address in settings.l3.ipv6_gateway.into_iter().chain(gateways) {
            layout.add_default(address, device);
        }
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
    pub(super) fn new(
        kind: Kind,
        layout: Layout,
        mut nat: Nat,
        interfaces: &[RouterDevice],
        gateway: Option<&RouterDevice>,
        extras: rules::Extras,
    ) -> Self {
        let routed = gateway.into_iter().flat_map(|gateway| rules::routed(interfaces, gateway));
        let routed: Vec<_> = routed.map(|port_device| port_device.device.name.as_str()).collect();
        nat.sides = Sides::new(&layout, gateway.map(|port_device| port_device.device.name.as_str()), &routed);
        let mut rules = rules::render(&nat, interfaces, gateway, extras);
        if let Some(vrrp) = &layout.vrrp {
            conntrackd::add_chains(&mut rules, vrrp, &nat, gateway);
        }
        Self { rules, layout, nat, kind }
    }

    /// Adds the limits of the addresses that the outside reaches here.
    pub(super) fn limited(mut self, router: &RouterInfo, gateway: Option<&RouterDevice>) -> Self {
        let is_here =
            |address: &Ipv4Addr| self.nat.floating.contains_key(address) || self.layout.owns((*address).into());
        if let Some(gateway) = gateway {
            let here = router.limits.iter().filter(|(address, _)| is_here(address));
            limits::add_chains(&mut self.rules, here, gateway);
        }
        self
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
        if layout.vrrp.as_ref().is_some_and(|vrrp| vrrp.conntrackd_port.is_some()) {
            // By default the kernel never tells of a connection that began while nobody listened.
            sysctls.push(("netfilter/nf_conntrack_events".to_owned(), "1"));
        }
        let has_ipv6_default = layout.routes.keys().any(|route| route.addr().is_ipv6() && route.prefix_len() == 0);
        for Device { name, .. } in &layout.devices {
            let learns_default = name.starts_with(GATEWAY_PREFIX) && !has_ipv6_default && !stands_by;
            sysctls.push((format!("ipv6/conf/{name}/accept_ra"), if learns_default { "2" } else { "0" }));
            if name.starts_with(AGENT_GATEWAY_PREFIX) {
                sysctls.push((format!("ipv4/conf/{name}/proxy_arp"), "1"));
                sysctls.push((format!("ipv4/neigh/{name}/proxy_delay"), "0"));
            }
        }
        if let Some((device, _)) = layout.proxies.iter().flatten().next() {
            // A device's own setting would leave the probes unanswered with which a neighbour renews its entry.
            sysctls.push(("ipv6/conf/all/proxy_ndp".to_owned(), "1"));
            sysctls.push((format!("ipv6/neigh/{device}/proxy_delay"), "0"));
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
