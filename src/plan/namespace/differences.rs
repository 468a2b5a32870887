//! What a namespace holds, and how that differs from its layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use ipnet::IpNet;
use isospin_model::Mac;

use super::{
    layout::{Layout, LinkKind, METADATA_V6, Vrrp},
    policy::{Hop, MAIN_TABLE, Policy, Routes, Rule, in_table},
};

const DEVICE_PREFIXES: [&str; 8] = ["tap", "ns-", "qr-", "qg-", "sg-", "fg-", "ha-", "rfp-"];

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
    pub(crate) proxies: BTreeSet<(String, Ipv6Addr)>,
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
    StaleProxy(&'a Link, Ipv6Addr),
    MissingProxy(&'a Link, Ipv6Addr),
}

impl Layout {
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
        differences.extend(self.proxy_differences(found));
        differences
    }

    /// An entry stays while its address is routed to a spared device.
    fn proxy_differences<'a>(&self, found: &'a Found) -> Vec<Difference<'a>> {
        let Some(wanted) = &self.proxies else { return Vec::new() };
        let mut differences = Vec::new();
        for entry @ (device, address) in wanted.symmetric_difference(&found.proxies) {
            let Some(link) = found.links.get(device) else { continue };
            let mut hops = found.routes.get(&IpNet::from(IpAddr::V6(*address))).into_iter().flatten();
            if wanted.contains(entry) {
                differences.push(Difference::MissingProxy(link, *address));
            } else if !hops.any(|hop| self.spared.contains_key(&hop.device)) {
                differences.push(Difference::StaleProxy(link, *address));
            }
        }
        differences
    }
}

impl Policy {
    /// What differs, leaving out the `spared` tables and their rules. New rules come before old ones go.
    fn differences<'a>(&'a self, found: &'a Found, spared: &[u32]) -> Vec<Difference<'a>> {
        static NONE: Routes = Routes::new();
        let (mut differences, there) = (Vec::new(), &found.policy);
        let tables: BTreeSet<_> = self.tables.keys().chain(there.tables.keys()).collect();
        for table in tables.into_iter().filter(|table| !spared.contains(table)) {
            let [wanted, found] = [self, there].map(|policy| policy.tables.get(table).unwrap_or(&NONE));
            differences.extend(route_differences(*table, wanted, found));
        }
        differences.extend(self.rules.difference(&there.rules).map(Difference::MissingRule));
        let stale = there.rules.difference(&self.rules).filter(|rule| !spared.contains(&rule.table));
        differences.extend(stale.map(Difference::StaleRule));

        for (device, wanted) in &self.neighbours {
            let Some(link) = found.links.get(device) else { continue };
            let entries = there.neighbours.get(device);
            let withdrawn = self.withdrawn.get(device);
            let is_stale = |address: &IpAddr| {
                !wanted.contains_key(address) && withdrawn.is_none_or(|withdrawn| withdrawn.contains(address))
            };
            let stale = entries.into_iter().flat_map(|all| all.keys()).filter(|address| is_stale(address));
            differences.extend(stale.map(|address| Difference::StaleNeighbour(link, *address)));
            let is_right = |address: &IpAddr, mac: &Mac| {
                let sharers = self.shared.get(device).and_then(|shared| shared.get(address));
                let found = entries.and_then(|all| all.get(address));
                found.is_some_and(|found| found == mac || sharers.is_some_and(|all| all.contains(found)))
            };
            let wrong = wanted.iter().filter(|(address, mac)| !is_right(address, mac));
            differences.extend(wrong.map(|(address, mac)| Difference::WrongNeighbour(link, *address, *mac)));
        }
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

/// Whether the kernel gave the device this address, as a link-local one or from a router advertisement.
fn is_automatic(address: &IpNet, link: &Link) -> bool {
    let IpAddr::V6(address) = address.addr() else { return false };
    let from_mac = link.mac.is_some_and(|mac| mac.slaac_address(address) == address);
    (address.is_unicast_link_local() && address != METADATA_V6) || (from_mac && link.name.starts_with("qg-"))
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
            Self::StaleProxy(link, address) => write!(f, "the NDP proxy for {address} on {} is not wanted", link.name),
            Self::MissingProxy(link, address) => write!(f, "the NDP proxy for {address} is missing from {}", link.name),
            Self::WrongNeighbour(link, address, _) => {
                write!(f, "neighbour {address} on {} is missing or wrong", link.name)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use isospin_model::{NetworkId, PortId};

    use super::*;
    use crate::plan::namespace::{Device, device_name};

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
            let (device_name, token) = (ha.name.clone(), token.parse().unwrap());
            let vrrp = Vrrp { device: device_name, id: 7, priority: 50, token, may_lead, conntrackd_port: None };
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
