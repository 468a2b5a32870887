//! A router's ports as devices, and the prefixes of their names.

use crate::{
    msgs::router_info::RouterPort,
    plan::namespace::{self, Device, LinkKind},
    settings::Settings,
};

pub(super) const GATEWAY_PREFIX: &str = "qg-";
pub(super) const INTERFACE_PREFIX: &str = "qr-";
pub(super) const SNAT_INTERFACE_PREFIX: &str = "sg-";
pub(super) const AGENT_GATEWAY_PREFIX: &str = "fg-";

/// Whether a device leads to one of its router's own subnets.
pub(crate) fn is_interface(device: &str) -> bool {
    [INTERFACE_PREFIX, SNAT_INTERFACE_PREFIX].iter().any(|prefix| device.starts_with(prefix))
}

/// A port and the device that it becomes.
pub(super) struct RouterDevice<'a> {
    pub port: &'a RouterPort,
    pub device: Device,
}

pub(super) fn port_devices<'a>(prefix: &str, ports: &'a [RouterPort], settings: &Settings) -> Vec<RouterDevice<'a>> {
    let enabled = ports.iter().filter(|port| port.admin_state_up);
    let mut port_devices: Vec<_> = enabled.map(|port| RouterDevice::new(prefix, port, settings)).collect();
    port_devices.sort_by_key(|port_device| port_device.port.id);
    port_devices
}

impl<'a> RouterDevice<'a> {
    pub(super) fn new(prefix: &str, port: &'a RouterPort, settings: &Settings) -> Self {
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
            for subnet in &port.subnets {
                device.add_address(fixed.ip_address, subnet.cidr);
            }
        }
        Self { port, device }
    }
}

pub(super) fn name(port_device: &RouterDevice) -> String {
    format!("\"{}\"", port_device.device.name)
}
