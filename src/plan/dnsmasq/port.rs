//! This host's DHCP port: how to get it from the server, and what its namespace holds.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use isospin_model::{PortId, RouterId};
use serde_json::{Value, json};

use crate::{
    msgs::{
        dhcp::{RESERVED, device_id},
        network_info::{NetworkInfo, Port, Subnet},
    },
    plan::namespace::{self, Device, Layout, LinkKind, METADATA_V4, METADATA_V6},
    settings::Settings,
};

/// One request for a port, with the attributes to send.
#[derive(Debug, PartialEq)]
pub(crate) enum Claim {
    Update(PortId, Value),
    Create(Value),
}

/// Whose metadata the namespace serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metadata {
    Network,
    /// The guests behind this router, which reach the namespace over a network in 169.254.0.0/16.
    Router(RouterId),
}

/// This host's port. On a routed network, stock Neutron appends the segmentation id to its `device_id`.
pub(crate) fn own<'a>(network: &'a NetworkInfo, host: &str) -> Option<&'a Port> {
    let device_id = device_id(network.id, host);
    network.ports.values().find(|port| port.device_owner == Port::DHCP_OWNER && port.device_id.starts_with(&device_id))
}

/// A port is on one segment, so of several that the host reaches, all but its own count as remote.
pub(crate) fn on_one_segment(mut network: NetworkInfo, host: &str) -> NetworkInfo {
    let held = own(&network, host).and_then(|port| network.subnets.iter().find(|it| port.address_in(it.id).is_some()));
    let segment = held.or(network.subnets.first()).and_then(|subnet| subnet.segment_id);
    network.non_local_subnets.extend(network.subnets.extract_if(.., |subnet| subnet.segment_id != segment));
    network
}

/// Whether the port has an address in each subnet.
pub(crate) fn covers(port: &Port, network: &NetworkInfo) -> bool {
    network.subnets.iter().all(|subnet| port.address_in(subnet.id).is_some())
}

/// The requests to try in turn until one gives a port; none if this host's port is as it should be.
pub(crate) fn claims(network: &NetworkInfo, host: &str) -> Vec<Claim> {
    let addresses = |port: Option<&Port>| -> Vec<Value> {
        let address = |subnet: &Subnet| match port.and_then(|port| port.address_in(subnet.id)) {
            Some(kept) => json!({"subnet_id": subnet.id, "ip_address": kept}),
            None => json!({"subnet_id": subnet.id}),
        };
        network.subnets.iter().map(address).collect()
    };
    if let Some(port) = own(network, host) {
        let is_exact = covers(port, network) && port.fixed_ips.iter().all(|ip| network.subnet(ip.subnet_id).is_some());
        let update = Claim::Update(port.id, json!({"network_id": network.id, "fixed_ips": addresses(Some(port))}));
        return if is_exact { Vec::new() } else { vec![update] };
    }
    let device_id = device_id(network.id, host);
    let reserved =
        network.ports.values().filter(|port| port.device_id == RESERVED && port.device_owner == Port::DHCP_OWNER);
    let take = |port: &Port| Claim::Update(port.id, json!({"network_id": network.id, "device_id": device_id}));
    let create = Claim::Create(json!({
        "name": "",
        "admin_state_up": true,
        "device_id": device_id,
        "network_id": network.id,
        "project_id": network.project_id.as_deref().unwrap_or_default(),
        "fixed_ips": addresses(None),
    }));
    reserved.map(take).chain([create]).collect()
}

pub(super) fn device_name(port: &Port, settings: &Settings) -> String {
    namespace::device_name(if settings.common.ovs_use_veth { "ns-" } else { "tap" }, port.id)
}

pub(crate) fn layout(network: &NetworkInfo, own: &Port, settings: &Settings) -> Layout {
    let mut device = Device {
        name: device_name(own, settings),
        kind: LinkKind::of(settings),
        port: own.id,
        network: network.id,
        mac: own.mac_address,
        mtu: network.mtu.filter(|mtu| *mtu > 0),
        addresses: Default::default(),
    };
    let served: Vec<_> = network.subnets.iter().filter_map(|s| Some((s, own.address_in(s.id)?))).collect();
    let may_serve_metadata = settings.dhcp.force_metadata || settings.dhcp.enable_isolated_metadata;
    for (subnet, address) in &served {
        device.add_address(*address, subnet.cidr);
        if may_serve_metadata {
            device.add_address(METADATA_V4.into(), IpAddr::from(METADATA_V4).into());
        }
        if may_serve_metadata && address.is_ipv6() {
            device.add_address(METADATA_V6.into(), IpAddr::from(METADATA_V6).into());
        }
    }

    let mut layout = Layout { devices: vec![device.clone()], ..Layout::default() };
    for is_ipv4 in [true, false] {
        let mut gateways = served.iter().filter_map(|(subnet, _)| subnet.gateway_ip);
        if let Some(gateway) = gateways.find(|gateway| gateway.is_ipv4() == is_ipv4) {
            layout.add_default(gateway, &device);
        }
    }
    layout
}

pub(crate) fn metadata(network: &NetworkInfo, settings: &Settings) -> Option<Metadata> {
    let dhcp = &settings.dhcp;
    let link_local = IpNet::from(Ipv4Net::new_assert(METADATA_V4, 16));
    let is_for_metadata = dhcp.enable_metadata_network && network.all_subnets().any(|s| link_local.contains(&s.cidr));
    let is_isolated = network.all_subnets().any(|subnet| !has_router(network, subnet));
    if !(dhcp.force_metadata || (dhcp.enable_isolated_metadata && (is_isolated || is_for_metadata))) {
        return None;
    }
    let mut routers = network.ports.values().filter(|port| is_for_metadata && port.is_router_interface());
    Some(routers.find_map(|port| port.device_id.parse().ok()).map_or(Metadata::Network, Metadata::Router))
}

/// Whether the subnet's gateway is a Neutron router.
pub(super) fn has_router(network: &NetworkInfo, subnet: &Subnet) -> bool {
    subnet.gateway_ip.and_then(|gateway| network.ports.with_address(gateway)).is_some_and(Port::is_router_interface)
}
