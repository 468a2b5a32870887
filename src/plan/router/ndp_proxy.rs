//! A router's NDP proxies: where each is answered for, and the filter that keeps the outside from other addresses.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
};

use ipnet::IpNet;

use super::{
    device::{GATEWAY_PREFIX, RouterDevice, name},
    table::{Table, set},
};
use crate::{
    msgs::{
        objects::Port,
        router_info::{NdpProxy, RouterInfo, RouterPort, may_be_published},
    },
    settings::{AgentExtension, Settings},
};

/// The host of a port's active binding. It is empty for an unbound port.
pub(crate) fn host_of(port: &Port) -> &str {
    port.bindings.iter().find(|binding| binding.active).map_or("", |binding| &binding.host)
}

/// Completes the proxies that the server lists, and leaves out those that cannot work. `exits` are the hosts that
/// answer for their own guests, from a `fip-` namespace; the gateway's host answers for all others.
pub(crate) fn place(
    router: &mut RouterInfo,
    listed: Vec<NdpProxy>,
    ports: &[Port],
    exits: &BTreeSet<String>,
    has_gateway: bool,
    settings: &Settings,
) {
    let (subnets, mut placed) = (routed_subnets(router), Vec::new());
    for mut proxy in listed {
        let address = IpAddr::V6(proxy.ip_address);
        let port = ports.iter().find(|port| port.id == proxy.port_id && port.fixed_ips.contains(&address));
        proxy.host = port.map(host_of).unwrap_or_default().to_owned();
        proxy.is_at_gateway = !exits.contains(&proxy.host);
        proxy.is_here = if proxy.is_at_gateway { has_gateway } else { proxy.host == settings.common.host };
        let outside = if proxy.is_at_gateway { router.gw_port.as_ref() } else { router.agent_gateway() };
        let obstacle = if port.is_none() {
            "its port does not have that address"
        } else if !may_be_published(proxy.ip_address) {
            "it is not a routable address"
        } else if !subnets.iter().any(|subnet| subnet.contains(&address)) {
            "it is on no subnet of the router in the gateway's address scope"
        } else if proxy.is_here && !outside.is_some_and(|port| has_ipv6(port, settings)) {
            "this host's port on the external network has no IPv6"
        } else {
            if proxy.is_here && !proxy.is_at_gateway && !outside.is_some_and(|port| has_ipv6_default(port, settings)) {
                let lack = "the external subnet has no gateway_ip, and ipv6_gateway is not set";
                router.left_out.push(format!("the NDP proxy for {address} reaches only the external network: {lack}"));
            }
            placed.push(proxy);
            continue;
        };
        if proxy.is_here {
            router.left_out.push(format!("the NDP proxy for {address} cannot work: {obstacle}"));
        }
        router.idle_ndp_proxies.push(proxy);
    }
    router.ndp_proxies = Some(placed);
}

fn has_ipv6(port: &RouterPort, settings: &Settings) -> bool {
    RouterDevice::new(GATEWAY_PREFIX, port, settings).device.addresses.iter().any(|own| own.addr().is_ipv6())
}

/// A `fip-` namespace learns no route from advertisements.
fn has_ipv6_default(port: &RouterPort, settings: &Settings) -> bool {
    let gateways = port.subnets.iter().filter_map(|subnet| subnet.gateway_ip);
    gateways.chain(settings.l3.ipv6_gateway).any(|gateway| gateway.is_ipv6())
}

/// The router's IPv6 subnets in its gateway's address scope.
fn routed_subnets(router: &RouterInfo) -> BTreeSet<IpNet> {
    let Some(gateway) = &router.gw_port else { return BTreeSet::new() };
    let in_scope = router.interfaces.iter().filter(|port| port.scope("6") == gateway.scope("6"));
    in_scope.flat_map(|port| &port.subnets).map(|subnet| subnet.cidr).filter(|cidr| cidr.addr().is_ipv6()).collect()
}

/// The addresses that this host answers for, on the gateway or else in its `fip-` namespace.
pub(super) fn here(router: &RouterInfo, at_gateway: bool) -> BTreeSet<Ipv6Addr> {
    router.ndp_proxies_here().filter(|proxy| proxy.is_at_gateway == at_gateway).map(|proxy| proxy.ip_address).collect()
}

/// A layout's proxy entries. An agent without the extension does not look at them.
pub(super) fn entries(
    device: Option<&RouterDevice>,
    addresses: impl IntoIterator<Item = Ipv6Addr>,
    settings: &Settings,
) -> Option<BTreeSet<(String, Ipv6Addr)>> {
    let entry = |address| Some((device?.device.name.clone(), address));
    let is_enabled = settings.agent.extensions.contains(&AgentExtension::NdpProxy);
    is_enabled.then(|| addresses.into_iter().filter_map(entry).collect())
}

/// Whether the filter drops what the outside sends to this address.
pub(super) fn hides(router: &RouterInfo, address: IpAddr) -> bool {
    router.ndp_proxies.as_ref().is_some_and(|proxies| proxies.iter().all(|proxy| proxy.ip_address != address))
        && routed_subnets(router).iter().any(|subnet| subnet.contains(&address))
}

pub(super) fn add_chains(table: &mut Table, router: &RouterInfo, gateway: Option<&RouterDevice>) {
    let (Some(proxies), Some(gateway)) = (&router.ndp_proxies, gateway) else { return };
    let outside = name(gateway);
    let published = BTreeSet::from_iter(proxies.iter().map(|proxy| proxy.ip_address.to_string()));
    let hidden = routed_subnets(router).iter().map(ToString::to_string).collect();
    let rule = |(members, verdict)| Some(format!("iifname {outside} ip6 daddr {} {verdict}", set(members)?));
    let rules = [(published, "accept"), (hidden, "drop")].into_iter().filter_map(rule).collect();
    table.add_base_chain("ndp_proxy", "filter hook forward priority 0", rules);

    if router.vrrp().is_some() {
        // A standby has the entries too, so that a fail-over needs no agent. Its gateway has no address, and the kernel
        // would answer from another device's, which draws the shared MAC address to this host.
        let borrowed = format!("ip6 saddr {{ ::1, fe80::/10 }} ip6 saddr != {}", gateway.device.mac.link_local());
        let rule = format!("oifname {outside} icmpv6 type nd-neighbor-advert {borrowed} drop");
        table.add_base_chain("ndp_proxy_standby", "filter hook output priority 0", vec![rule]);
    }
}
