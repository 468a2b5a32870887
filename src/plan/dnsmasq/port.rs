//! This host's DHCP ports: how to get them from the server, and what their namespace holds.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use isospin_model::{PortId, RouterId};
use serde_json::{Value, json};

use super::segments::LocalSegment;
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
    /// Releases this host's port on the segment, and creates another with its MAC.
    Replace {
        wanted: Value,
        /// With only the addresses that it had, in case a new subnet is full.
        unchanged: Value,
    },
}

/// Whose metadata the namespace serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metadata {
    Network,
    /// The guests behind this router, which reach the namespace over a network in 169.254.0.0/16.
    Router(RouterId),
}

/// The requests to try in turn until one gives a port; none if this host's port on the segment is as it should be.
pub(crate) fn claims(network: &NetworkInfo, segment: &LocalSegment, host: &str) -> Vec<Claim> {
    let address = |subnet: &&Subnet| match segment.own.and_then(|port| port.address_in(subnet.id)) {
        Some(kept) => json!({"subnet_id": subnet.id, "ip_address": kept}),
        None => json!({"subnet_id": subnet.id}),
    };
    let addresses = || Value::from_iter(segment.subnets.iter().map(address));
    let whole = || {
        json!({
            "name": "",
            "admin_state_up": true,
            "device_id": segment.device_id,
            "network_id": network.id,
            "project_id": network.project_id.as_deref().unwrap_or_default(),
            "fixed_ips": addresses(),
        })
    };
    if let Some(port) = segment.own {
        let is_exact =
            segment.is_covered_by(port) && port.fixed_ips.iter().all(|ip| network.subnet(ip.subnet_id).is_some());
        if is_exact && port.device_id == segment.device_id {
            return Vec::new();
        }
        let mut update = json!({"network_id": network.id, "fixed_ips": addresses()});
        if port.device_id != segment.device_id {
            update["device_id"] = json!(segment.device_id);
        }
        // A stock server does not know a `device_id` with a suffix for the agent's own, and refuses the update.
        let replace = (port.device_id != device_id(network.id, host)).then(|| {
            let mut wanted = whole();
            // Addresses that are made from the MAC stay valid.
            wanted["mac_address"] = json!(port.mac_address);
            let mut unchanged = wanted.clone();
            let served = segment.subnets.iter().filter(|subnet| port.address_in(subnet.id).is_some());
            unchanged["fixed_ips"] = served.map(address).collect();
            Claim::Replace { wanted, unchanged }
        });
        return [Claim::Update(port.id, update)].into_iter().chain(replace).collect();
    }
    let is_reserved = |port: &&Port| port.device_id == RESERVED && port.device_owner == Port::DHCP_OWNER;
    let reserved = network.ports.values().filter(is_reserved).filter(|port| segment.has(port));
    let take = |port: &Port| Claim::Update(port.id, json!({"network_id": network.id, "device_id": segment.device_id}));
    reserved.map(take).chain([Claim::Create(whole())]).collect()
}

pub(super) fn device_name(port: &Port, settings: &Settings) -> String {
    namespace::device_name(if settings.common.ovs_use_veth { "ns-" } else { "tap" }, port.id)
}

/// `own` has this host's ports.
pub(crate) fn layout(network: &NetworkInfo, own: &[Port], settings: &Settings) -> Layout {
    let devices = Vec::from_iter(own.iter().map(|port| device(network, port, settings)));
    let mut layout = Layout { devices: devices.clone(), ..Layout::default() };
    for is_ipv4 in [true, false] {
        let way_out = |subnet: &Subnet| {
            let gateway = subnet.gateway_ip.filter(|gateway| gateway.is_ipv4() == is_ipv4)?;
            Some((gateway, &devices[own.iter().position(|port| port.address_in(subnet.id).is_some())?]))
        };
        if let Some((gateway, device)) = network.subnets.iter().find_map(way_out) {
            layout.add_default(gateway, device);
        }
    }
    layout
}

fn device(network: &NetworkInfo, own: &Port, settings: &Settings) -> Device {
    let mut device = Device {
        name: device_name(own, settings),
        kind: LinkKind::of(settings),
        port: own.id,
        network: network.id,
        mac: own.mac_address,
        mtu: network.mtu.filter(|mtu| *mtu > 0),
        addresses: Default::default(),
    };
    let may_serve_metadata = settings.dhcp.force_metadata || settings.dhcp.enable_isolated_metadata;
    for subnet in &network.subnets {
        let Some(address) = own.address_in(subnet.id) else { continue };
        device.add_address(address, subnet.cidr);
        if may_serve_metadata {
            device.add_address(METADATA_V4.into(), IpAddr::from(METADATA_V4).into());
        }
        if may_serve_metadata && address.is_ipv6() {
            device.add_address(METADATA_V6.into(), IpAddr::from(METADATA_V6).into());
        }
    }
    device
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
