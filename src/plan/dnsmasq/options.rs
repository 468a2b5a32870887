//! The `opts` file: what guests are told besides their address.

use std::net::IpAddr;

use super::{
    hosts::is_client_id,
    port::has_router,
    text::{self, literal},
};
use crate::{
    msgs::network_info::{Ipv6Mode, NetworkInfo, Port, Subnet},
    plan::namespace::METADATA_V4,
    settings::Settings,
};

/// Microsoft's number for classless static routes.
const WINDOWS_ROUTES: &str = "249";

/// Returns the network's file, and on a routed network the file for the segment of each of this host's ports.
pub(super) fn render(
    network: &NetworkInfo,
    own: &[Port],
    settings: &Settings,
    refused: &mut Vec<String>,
) -> (String, Vec<String>) {
    let mut common = String::new();
    let mut by_segment = vec![String::new(); if network.is_routed() { own.len() } else { 0 }];
    for subnet in network.all_subnets().filter(|subnet| subnet.ipv6_address_mode != Some(Ipv6Mode::Slaac)) {
        let beside = own.iter().position(|port| port.address_in(subnet.id).is_some());
        let file = beside.and_then(|index| by_segment.get_mut(index)).unwrap_or(&mut common);
        let is_ipv6 = subnet.cidr.addr().is_ipv6();
        let mut add = |name, value: &str| *file += &line(&format!("tag:subnet-{},", subnet.id), is_ipv6, name, value);
        if let Some(servers) = name_servers(network, subnet) {
            add("dns-server", &servers.into_iter().map(literal).collect::<Vec<_>>().join(","));
        }
        if is_ipv6 {
            if !settings.common.dns_domain.is_empty() {
                add("domain-search", &settings.common.dns_domain);
            }
            continue;
        }
        let default_route = subnet.host_routes.iter().find(|route| route.destination.prefix_len() == 0);
        let gateway = subnet.gateway_ip.or(default_route.map(|route| route.nexthop));
        let mut routes = routes(network, subnet, own, settings);
        if !routes.is_empty() {
            // A guest that understands classless routes ignores the router option.
            routes.extend(gateway.map(|gateway| format!("0.0.0.0/0,{gateway}")));
            add("classless-static-route", &routes.join(","));
            add(WINDOWS_ROUTES, &routes.join(","));
        }
        // With no value, dnsmasq stops offering itself.
        add("router", &gateway.map(|gateway| gateway.to_string()).unwrap_or_default());
    }
    for port in network.ports.values() {
        common += &extra_options(port, refused);
    }
    (common, by_segment)
}

/// None leaves dnsmasq to offer itself; an empty list offers no server at all.
fn name_servers(network: &NetworkInfo, subnet: &Subnet) -> Option<Vec<IpAddr>> {
    let of_family = |server: &&IpAddr| server.is_ipv4() == subnet.cidr.addr().is_ipv4();
    let given: Vec<IpAddr> = subnet.dns_nameservers.iter().filter(of_family).copied().collect();
    if given.iter().any(IpAddr::is_unspecified) {
        return Some(Vec::new());
    }
    if !given.is_empty() {
        return Some(given);
    }
    let agents = network.ports.values().filter(|port| port.device_owner == Port::DHCP_OWNER);
    Some(agents.filter_map(|port| port.address_in(subnet.id)).collect::<Vec<_>>()).filter(|agents| agents.len() > 1)
}

fn routes(network: &NetworkInfo, subnet: &Subnet, own: &[Port], settings: &Settings) -> Vec<String> {
    let shares_link = |other: &&Subnet| other.id != subnet.id && other.segment_id == subnet.segment_id;
    let neighbours = network.all_subnets().filter(shares_link).filter(|other| other.cidr.addr().is_ipv4());
    let mut routes: Vec<_> = neighbours.map(|other| format!("{},0.0.0.0", other.cidr)).collect();

    for route in &subnet.host_routes {
        if route.destination.prefix_len() > 0 && route.destination.addr().is_ipv4() && route.nexthop.is_ipv4() {
            routes.push(format!("{},{}", route.destination, route.nexthop));
        }
    }

    let routed = has_router(network, subnet);
    let served_here = settings.dhcp.force_metadata || (settings.dhcp.enable_isolated_metadata && !routed);
    let own_address = own.iter().find_map(|port| port.address_in(subnet.id));
    let metadata = if served_here { own_address } else { subnet.gateway_ip.filter(|_| routed) };
    routes.extend(metadata.map(|via| format!("{METADATA_V4}/32,{via}")));
    routes
}

fn extra_options(port: &Port, refused: &mut Vec<String>) -> String {
    let mut lines = String::new();
    for option in port.extra_dhcp_opts.iter().filter(|option| !is_client_id(option)) {
        let is_ipv6 = option.ip_version == Some(6);
        let (given, value) = (&option.opt_name, &option.opt_value);
        match text::option_name(given).filter(|_| text::is_option_value(value)) {
            Some(_) if !port.fixed_ips.iter().any(|fixed| fixed.ip_address.is_ipv6() == is_ipv6) => {}
            Some((conditions, name)) => {
                lines += &line(&format!("tag:port-{},{conditions}", port.id), is_ipv6, name, value)
            }
            None => refused.push(format!("port {}: option {} is malformed", port.id, text::quoted(given))),
        }
    }
    lines
}

fn line(conditions: &str, is_ipv6: bool, name: &str, value: &str) -> String {
    let kind = match (is_ipv6, name.bytes().all(|byte| byte.is_ascii_digit())) {
        (true, _) => "option6:",
        (false, true) => "",
        (false, false) => "option:",
    };
    let comma = if value.is_empty() { "" } else { "," };
    format!("{conditions}{kind}{name}{comma}{value}\n")
}
