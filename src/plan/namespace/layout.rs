//! The devices, addresses and routes that a namespace should have.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId};

use super::policy::{Hop, Policy, Routes};
#[cfg(test)]
use super::policy::{MAIN_TABLE, in_table};
use crate::settings::Settings;

pub(crate) const METADATA_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
pub(crate) const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe);

/// The kernel turns IPv6 off on a device with a smaller MTU.
const IPV6_MIN_MTU: u32 = 1280;
const DEVICE_NAME_LENGTH: usize = 14;

/// How a namespace's device is joined to the integration bridge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum LinkKind {
    /// The switch makes the device, which is then moved into the namespace.
    #[default]
    Internal,
    /// One end of a veth pair, whose other end is on the bridge.
    Veth,
}

/// A Neutron port as a device in a namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) kind: LinkKind,
    pub(crate) port: PortId,
    pub(crate) network: NetworkId,
    pub(crate) mac: Mac,
    pub(crate) mtu: Option<u32>,
    pub(crate) addresses: BTreeSet<IpNet>,
}

/// One end of a veth pair between two namespaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Veth {
    pub(crate) name: String,
    pub(crate) mtu: Option<u32>,
    pub(crate) addresses: BTreeSet<IpNet>,
}

/// The election by which one of several hosts gets a layout's addresses and routes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Vrrp {
    /// The device that it is held on, which always has its addresses.
    pub(crate) device: String,
    pub(crate) id: u8,
    pub(crate) priority: u8,
    /// The address that keepalived puts on that device while this host leads.
    pub(crate) token: IpNet,
    /// False while keepalived is not running: a token is then a dead one's.
    pub(crate) may_lead: bool,
    /// The UDP port on which the hosts share their tracked connections, if they do.
    pub(crate) conntrackd_port: Option<u16>,
}

/// What a namespace should hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) devices: Vec<Device>,
    pub(crate) veths: Vec<Veth>,
    pub(crate) routes: Routes,
    /// `None` leaves rules, other tables and neighbours alone.
    pub(crate) policy: Option<Policy>,
    pub(crate) vrrp: Option<Vrrp>,
    /// The addresses that devices answer neighbour solicitations for, also on a standby. `None` leaves them alone.
    pub(crate) proxies: Option<BTreeSet<(String, Ipv6Addr)>>,
    /// Devices whose routes are left alone, each with a table that is too.
    pub(crate) spared: BTreeMap<String, u32>,
}

/// Neutron's name for the device of a port, or of a router's veth pair.
pub(crate) fn device_name(prefix: &str, id: impl fmt::Display) -> String {
    format!("{prefix}{id}")[..DEVICE_NAME_LENGTH].to_owned()
}

/// The name by which the bridge knows a device.
pub(crate) fn bridge_side(name: &str, kind: LinkKind) -> String {
    match kind {
        LinkKind::Internal => name.to_owned(),
        LinkKind::Veth => format!("tap{}", name.get(3..).unwrap_or_default()),
    }
}

impl LinkKind {
    pub(crate) fn of(settings: &Settings) -> Self {
        if settings.common.ovs_use_veth { Self::Veth } else { Self::Internal }
    }
}

impl Device {
    pub(crate) fn bridge_side(&self) -> String {
        bridge_side(&self.name, self.kind)
    }

    /// Whether the device can have an address of this family.
    pub(crate) fn carries(&self, address: IpAddr) -> bool {
        address.is_ipv4() || self.mtu.is_none_or(|mtu| mtu >= IPV6_MIN_MTU)
    }

    /// Gives the device an address in `subnet`, unless the two do not go together.
    pub(crate) fn add_address(&mut self, address: IpAddr, subnet: IpNet) {
        if subnet.contains(&address) && self.carries(address) {
            self.addresses.extend(IpNet::new(address, subnet.prefix_len()));
        }
    }

    pub(crate) fn is_beside(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.contains(&address))
    }
}

impl Layout {
    /// Routes `destination` straight out of the device.
    pub(crate) fn add_on_link(&mut self, destination: IpNet, device: &str) {
        self.routes.insert(destination.trunc(), [Hop { device: device.to_owned(), via: None }].into());
    }

    /// Sets the default route of the gateway's family, also when the gateway lies outside the device's subnets.
    pub(crate) fn add_default(&mut self, gateway: IpAddr, device: &Device) {
        // The kernel stores a route via 0.0.0.0 as one with no gateway, which would never compare equal.
        if gateway.is_unspecified() || !device.carries(gateway) || self.owns(gateway) {
            return;
        }
        if !device.is_beside(gateway) && !is_link_local(gateway) {
            self.add_on_link(gateway.into(), &device.name);
        }
        let everywhere = IpNet::new_assert(gateway, 0).trunc();
        self.routes.insert(everywhere, [Hop { device: device.name.clone(), via: Some(gateway) }].into());
    }

    /// The hop to a neighbour, if it is on one of the devices' subnets.
    pub(crate) fn hop_to(&self, neighbour: IpAddr) -> Option<Hop> {
        let device = self.devices.iter().find(|device| device.is_beside(neighbour) && !self.owns(neighbour))?;
        Some(Hop { device: device.name.clone(), via: Some(neighbour) })
    }

    /// Whether the kernel already routes exactly this prefix, because a device has an address in it.
    pub(crate) fn is_connected(&self, prefix: IpNet) -> bool {
        self.devices.iter().flat_map(|device| &device.addresses).any(|own| own.trunc() == prefix.trunc())
    }

    pub(crate) fn owns(&self, address: IpAddr) -> bool {
        self.devices.iter().flat_map(|device| &device.addresses).any(|own| own.addr() == address)
    }
}

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// A line for each device and each hop, much as `ip` shows them.
#[cfg(test)]
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Device { name, mac, mtu, addresses, .. } in &self.devices {
            writeln!(f, "{name} {mac} mtu {} {addresses:?}", mtu.unwrap_or_default())?;
        }
        for Veth { name, mtu, addresses } in &self.veths {
            writeln!(f, "{name} mtu {} {addresses:?}", mtu.unwrap_or_default())?;
        }
        let policy = self.policy.clone().unwrap_or_default();
        for (table, routes) in [(&MAIN_TABLE, &self.routes)].into_iter().chain(&policy.tables) {
            for (destination, hops) in routes {
                for Hop { device, via } in hops {
                    let via = via.map(|via| format!(" via {via}")).unwrap_or_default();
                    writeln!(f, "{destination}{via} dev {device}{}", in_table(*table))?;
                }
            }
        }
        policy.rules.iter().try_for_each(|rule| writeln!(f, "{rule}"))?;
        policy.neighbours.iter().try_for_each(|(device, entries)| writeln!(f, "{device} knows {entries:?}"))?;
        self.proxies.iter().flatten().try_for_each(|(device, address)| writeln!(f, "proxy {address} dev {device}"))?;
        Ok(())
    }
}
