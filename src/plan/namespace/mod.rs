//! The devices, addresses and routes that a DHCP or router namespace should have, and how what is there differs.

mod policy;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId};
pub(crate) use policy::{FIRST_NUMBERED_TABLE, FLOATING_TABLE, MAIN_TABLE, Policy, Rule, is_neutrons_table};

use crate::settings::Settings;

pub(crate) const METADATA_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
pub(crate) const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe);

/// The kernel turns IPv6 off on a device with a smaller MTU.
const IPV6_MIN_MTU: u32 = 1280;
const DEVICE_NAME_LENGTH: usize = 14;
const DEVICE_PREFIXES: [&str; 8] = ["tap", "ns-", "qr-", "qg-", "sg-", "fg-", "ha-", "rfp-"];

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
}

/// Where a route sends packets.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hop {
    pub(crate) device: String,
    /// None for a destination on the link itself.
    pub(crate) via: Option<IpAddr>,
}

pub(crate) type Routes = BTreeMap<IpNet, BTreeSet<Hop>>;

/// What a namespace should hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) devices: Vec<Device>,
    pub(crate) veths: Vec<Veth>,
    pub(crate) routes: Routes,
    /// `None` leaves rules, other tables and neighbours alone.
    pub(crate) policy: Option<Policy>,
    pub(crate) vrrp: Option<Vrrp>,
    /// Devices whose routes are left alone, each with a table that is too.
    pub(crate) spared: BTreeMap<String, u32>,
}

/// A device as the kernel describes it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) kind: LinkKind,
    pub(crate) up: bool,
    pub(crate) mac: Option<Mac>,
    pub(crate) mtu: u32,
    pub(crate) addresses: BTreeSet<IpNet>,
    /// The subnets that the kernel routes to it because of its addresses.
    pub(crate) connected: BTreeSet<IpNet>,
}

/// What a namespace does hold.
#[derive(Debug, Clone, Default)]
pub(crate) struct Found {
    pub(crate) links: BTreeMap<String, Link>,
    pub(crate) routes: Routes,
    pub(crate) policy: Policy,
}

/// One way in which a namespace differs from its layout.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Difference<'a> {
    StaleDevice(&'a Link),
    MissingDevice(&'a str),
    /// With the MAC address and the MTU that it should have.
    WrongSettings(&'a Link, Option<Mac>, Option<u32>),
    StaleAddress(&'a Link, IpNet),
    MissingAddress(&'a Link, IpNet),
    /// The address is there, but the route that came with it has been removed.
    UnroutedAddress(&'a Link, IpNet),
    /// With its table.
    StaleRoute(u32, IpNet),
    WrongRoute(u32, IpNet, &'a BTreeSet<Hop>),
    StaleRule(&'a Rule),
    MissingRule(&'a Rule),
    StaleNeighbour(&'a Link, IpAddr),
    WrongNeighbour(&'a Link, IpAddr, Mac),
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

    /// Whether another host has won the election, or none has yet.
    pub(crate) fn stands_by(&self, found: &Found) -> bool {
        let has_token = |vrrp: &Vrrp| found.links.get(&vrrp.device).is_some_and(|l| l.addresses.contains(&vrrp.token));
        self.vrrp.as_ref().is_some_and(|vrrp| !(vrrp.may_lead && has_token(vrrp)))
    }

    /// Neutron's devices that the layout lacks.
    pub(crate) fn stale_devices<'a>(&'a self, found: &'a Found) -> impl Iterator<Item = &'a Link> {
        let is_wanted = |link: &Link| {
            self.devices.iter().any(|device| device.name == link.name && device.kind == link.kind)
                || self.veths.iter().any(|veth| veth.name == link.name && link.kind == LinkKind::Veth)
        };
        let is_neutrons = |link: &Link| DEVICE_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix));
        found.links.values().filter(move |link| is_neutrons(link) && !is_wanted(link))
    }

    /// What differs, in the order in which it can be reconciled.
    pub(crate) fn differences<'a>(&'a self, found: &'a Found) -> Vec<Difference<'a>> {
        static NO_ROUTES: Routes = Routes::new();
        let devices = self.devices.iter().map(|d| (&d.name, d.kind, Some(d.mac), d.mtu, &d.addresses));
        let wanted = devices.chain(self.veths.iter().map(|c| (&c.name, LinkKind::Veth, None, c.mtu, &c.addresses)));
        let mut differences: Vec<_> = self.stale_devices(found).map(Difference::StaleDevice).collect();

        let stands_by = self.stands_by(found);
        for (name, kind, mac, mtu, addresses) in wanted {
            let Some(link) = found.links.get(name).filter(|link| link.kind == kind) else {
                differences.push(Difference::MissingDevice(name));
                continue;
            };
            if !link.up || mac.is_some_and(|mac| link.mac != Some(mac)) || mtu.is_some_and(|mtu| mtu != link.mtu) {
                differences.push(Difference::WrongSettings(link, mac, mtu));
            }
            match self.vrrp.as_ref().filter(|vrrp| vrrp.device == *name) {
                None if stands_by => {
                    differences.extend(link.addresses.iter().map(|address| Difference::StaleAddress(link, *address)));
                }
                vrrp => {
                    let token = vrrp.filter(|vrrp| vrrp.may_lead).map(|vrrp| vrrp.token);
                    differences.extend(address_differences(link, addresses, token));
                }
            }
        }

        let is_spared = |difference: &Difference| match difference {
            Difference::StaleRoute(_, to) => found.routes[to].iter().any(|hop| self.spared.contains_key(&hop.device)),
            _ => false,
        };
        let routes = route_differences(MAIN_TABLE, if stands_by { &NO_ROUTES } else { &self.routes }, &found.routes);
        differences.extend(routes.filter(|difference| !is_spared(difference)));
        let spared_tables: Vec<_> = self.spared.values().copied().collect();
        differences.extend(self.policy.iter().flat_map(|policy| policy.differences(found, &spared_tables)));
        differences
    }
}

/// `token` is keepalived's to add and remove.
fn address_differences<'a>(
    link: &'a Link,
    wanted: &'a BTreeSet<IpNet>,
    token: Option<IpNet>,
) -> impl Iterator<Item = Difference<'a>> {
    let stale = link.addresses.difference(wanted).filter(move |own| Some(**own) != token && !is_automatic(own, link));
    let missing = wanted.difference(&link.addresses);
    let subnets = wanted.intersection(&link.addresses).filter(|own| own.prefix_len() < own.max_prefix_len());
    let unrouted = subnets.filter(|own| link.up && !link.connected.contains(&own.trunc()));
    stale
        .map(|address| Difference::StaleAddress(link, *address))
        .chain(missing.map(|address| Difference::MissingAddress(link, *address)))
        .chain(unrouted.map(|address| Difference::UnroutedAddress(link, *address)))
}

fn route_differences<'a>(table: u32, wanted: &'a Routes, found: &'a Routes) -> impl Iterator<Item = Difference<'a>> {
    let stale = found.keys().filter(|destination| !wanted.contains_key(destination));
    let mut wrong: Vec<_> = wanted.iter().filter(|(to, hops)| found.get(to) != Some(hops)).collect();
    // A gateway must be reachable before a route may name it.
    wrong.sort_by_key(|(_, hops)| hops.iter().any(|hop| hop.via.is_some()));
    let wrong = wrong.into_iter().map(move |(destination, hops)| Difference::WrongRoute(table, *destination, hops));
    stale.map(move |destination| Difference::StaleRoute(table, *destination)).chain(wrong)
}

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Whether the kernel gave the device this address, as a link-local one or from a router advertisement.
fn is_automatic(address: &IpNet, link: &Link) -> bool {
    let IpAddr::V6(address) = address.addr() else { return false };
    let from_mac = link.mac.is_some_and(|mac| mac.slaac_address(address) == address);
    (address.is_unicast_link_local() && address != METADATA_V6) || (from_mac && link.name.starts_with("qg-"))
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
        Ok(())
    }
}

fn in_table(table: u32) -> String {
    if table == MAIN_TABLE { String::new() } else { format!(" in table {table}") }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StaleDevice(link) => write!(f, "device {} is not wanted", link.name),
            Self::MissingDevice(name) => write!(f, "device {name} is missing"),
            Self::WrongSettings(link, ..) if !link.up => write!(f, "device {} is down", link.name),
            Self::WrongSettings(link, ..) => write!(f, "device {} has the wrong MAC address or MTU", link.name),
            Self::StaleAddress(link, address) => write!(f, "address {address} on {} is not wanted", link.name),
            Self::MissingAddress(link, address) => write!(f, "address {address} is missing from {}", link.name),
            Self::UnroutedAddress(link, address) => write!(f, "{} has no route to {}", link.name, address.trunc()),
            Self::StaleRoute(table, to) => write!(f, "the route to {to}{} is not wanted", in_table(*table)),
            Self::WrongRoute(table, to, _) => write!(f, "the route to {to}{} is missing or wrong", in_table(*table)),
            Self::StaleRule(rule) => write!(f, "the rule {rule} is not wanted"),
            Self::MissingRule(rule) => write!(f, "the rule {rule} is missing"),
            Self::StaleNeighbour(link, address) => write!(f, "neighbour {address} on {} is not wanted", link.name),
            Self::WrongNeighbour(link, address, _) => {
                write!(f, "neighbour {address} on {} is missing or wrong", link.name)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device() -> Device {
        let port: PortId = "cf286669-b8ce-4244-ab1b-fe8b2429c385".parse().unwrap();
        Device {
            name: device_name("ns-", port),
            kind: LinkKind::Veth,
            port,
            network: NetworkId::random(),
            mac: "fa:16:3e:ec:50:7a".parse().unwrap(),
            mtu: Some(1400),
            addresses: ["10.0.0.2/24".parse().unwrap()].into(),
        }
    }

    fn link(name: &str, addresses: &[&str]) -> (String, Link) {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let mac = Some(device().mac);
        (
            name.into(),
            Link {
                index: 2,
                name: name.into(),
                kind: LinkKind::Veth,
                up: true,
                mac,
                mtu: 1400,
                addresses,
                ..Link::default()
            },
        )
    }

    #[test]
    fn names_are_cut_as_neutron_cuts_them() {
        assert_eq!((device().name.as_str(), device().bridge_side().as_str()), ("ns-cf286669-b8", "tapcf286669-b8"));
    }

    #[test]
    fn differences_spare_what_is_not_neutrons_and_put_a_far_gateway_first() {
        let mut layout = Layout { devices: vec![device()], ..Layout::default() };
        layout.add_default("192.0.2.1".parse().unwrap(), &device());
        let ours = link("ns-cf286669-b8", &["10.9.0.2/24", "fe80::f816:3eff:feec:507a/64"]);
        let links = [ours, link("ns-00000000-00", &[]), link("lo", &["127.0.0.1/8"]), link("tunl0", &[])].into();
        let found = Found { links, ..Found::default() };
        let told: Vec<_> = layout.differences(&found).iter().map(ToString::to_string).collect();
        assert_eq!(
            told,
            [
                "device ns-00000000-00 is not wanted",
                "address 10.9.0.2/24 on ns-cf286669-b8 is not wanted",
                "address 10.0.0.2/24 is missing from ns-cf286669-b8",
                "the route to 192.0.2.1/32 is missing or wrong",
                "the route to 0.0.0.0/0 is missing or wrong",
            ]
        );
    }

    #[test]
    fn only_the_holder_of_a_live_token_keeps_its_addresses() {
        let ha = Device { name: "ha-1".into(), addresses: BTreeSet::new(), ..device() };
        let token = "169.254.0.7/24";
        let told = |may_lead, on_ha: &[&str], on_other: &[&str]| {
            let vrrp = Vrrp { device: ha.name.clone(), id: 7, priority: 50, token: token.parse().unwrap(), may_lead };
            let layout = Layout { devices: vec![ha.clone(), device()], vrrp: Some(vrrp), ..Layout::default() };
            let found =
                Found { links: [link("ha-1", on_ha), link("ns-cf286669-b8", on_other)].into(), ..Found::default() };
            layout.differences(&found).iter().map(ToString::to_string).collect::<Vec<_>>()
        };
        let stale = "address 10.0.0.2/24 on ns-cf286669-b8 is not wanted";
        assert_eq!(told(true, &[], &[]), [""; 0]);
        assert_eq!(told(true, &[], &["10.0.0.2/24"]), [stale]);
        assert_eq!(told(true, &[token], &[]), ["address 10.0.0.2/24 is missing from ns-cf286669-b8"]);
        assert_eq!(told(false, &[token], &["10.0.0.2/24"]), ["address 169.254.0.7/24 on ha-1 is not wanted", stale]);
    }

    #[test]
    fn a_small_mtu_gets_no_ipv6() {
        let mut device = Device { mtu: Some(1200), ..device() };
        device.add_address("2001:db8::2".parse().unwrap(), "2001:db8::/64".parse().unwrap());
        assert_eq!(device.addresses.len(), 1);
    }
}
