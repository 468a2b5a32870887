//! A distributed router's part on every host, and the `fip-` namespace through which it reaches the outside.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use isospin_model::{Mac, NetworkId, RouterId};

use super::{
    contents::{Contents, Kind, layout},
    device::{AGENT_GATEWAY_PREFIX, RouterDevice},
    nat::Nat,
    ndp_proxy,
    neighbours::Neighbours,
    rules,
};
use crate::{
    msgs::{
        network_info::Route,
        router_info::{FloatingIp, RouterInfo, RouterPort},
    },
    plan::namespace::{
        Device, FIRST_NUMBERED_TABLE, FLOATING_TABLE, Hop, Layout, Policy, Routes, Rule, Veth, device_name,
    },
    settings::{AgentMode, Settings},
};

const NEAR_END_PREFIX: &str = "rfp-";
pub(crate) const FAR_END_PREFIX: &str = "fpr-";
/// After every floating IP's rule.
const FAST_EXIT_PRIORITY: u32 = 80000;
/// After the main table, and before any rule that leads to the `snat-` namespace.
const NDP_PROXY_PRIORITY: u32 = FIRST_NUMBERED_TABLE - 1;
/// The ends of a veth pair that carries IPv6. The kernel's own addresses follow from MAC addresses that are random.
const NEAR_END_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));
const FAR_END_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2));

/// The numbers that the host has set aside for one router.
#[derive(Debug, Clone, Default)]
pub(crate) struct FipAllocation {
    /// The first of the two addresses of its veth pair to the `fip-` namespace.
    pub(crate) veth: Option<Ipv4Addr>,
    /// The priority of each floating IP's rule.
    pub(crate) priorities: BTreeMap<Ipv4Addr, u32>,
}

/// What one router needs of the `fip-` namespace.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FipAttachment {
    pub(crate) port: RouterPort,
    pub(crate) veth: FipVethPair,
    mtu: Option<u32>,
    /// Floating IPs, and subnets that are routed without translation.
    served: BTreeSet<IpNet>,
    /// The floating IPs whose guests are here.
    announced: BTreeMap<Ipv4Addr, MigrationState>,
    /// Those whose guests are on their way here.
    expected: BTreeSet<Ipv4Addr>,
    /// The addresses of the guests here that have an NDP proxy.
    proxied: BTreeSet<Ipv6Addr>,
    routes: Vec<Route>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MigrationState {
    Settled,
    /// The guest is migrating to another host.
    Leaving,
}

/// A floating IP whose guest is migrating to this host.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Migration {
    pub(crate) floating: Ipv4Addr,
    /// The guest's address, and the router's device on its network.
    pub(crate) mac: Mac,
    pub(crate) device: String,
    pub(crate) external_network: NetworkId,
    /// The device of the `fip-` namespace.
    pub(crate) gateway: Device,
}

impl FipAttachment {
    /// `copy` is the router's own namespace.
    pub(crate) fn migrations(&self, copy: &Contents, settings: &Settings) -> Vec<Migration> {
        let (Some(policy), mut all) = (&copy.layout.policy, Vec::new()) else { return Vec::new() };
        let external_network = self.port.network_id;
        for (&floating, &fixed) in copy.nat.floating.iter().filter(|(floating, _)| self.expected.contains(floating)) {
            let gateway = RouterDevice::new(AGENT_GATEWAY_PREFIX, &self.port, settings).device;
            for (device, known) in &policy.neighbours {
                // If an address pair lists the address too, the entry may be for another MAC address than the port's.
                let sharers = policy.shared.get(device).and_then(|shared| shared.get(&fixed.into()));
                for &mac in
                    BTreeSet::from_iter(known.get(&fixed.into()).into_iter().chain(sharers.into_iter().flatten()))
                {
                    all.push(Migration {
                        floating,
                        mac,
                        device: device.clone(),
                        external_network,
                        gateway: gateway.clone(),
                    });
                }
            }
        }
        all
    }
}

/// The veth pair between a router's namespace and the `fip-` namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FipVethPair {
    pub(crate) router: RouterId,
    pub(crate) near: Ipv4Addr,
}

impl FipVethPair {
    pub(crate) fn near_end(self) -> String {
        device_name(NEAR_END_PREFIX, self.router)
    }

    pub(crate) fn far_end(self) -> String {
        device_name(FAR_END_PREFIX, self.router)
    }

    fn far(self) -> Ipv4Addr {
        (self.near.to_bits() | 1).into()
    }

    fn table(self) -> u32 {
        self.far().to_bits()
    }
}

/// Whether the router reaches its external network from this host, through the `fip-` namespace.
pub(crate) fn needs_fip_namespace(router: &RouterInfo, settings: &Settings) -> bool {
    router.distributed
        && router.gw_port.is_some()
        && matches!(settings.l3.agent_mode, AgentMode::Dvr | AgentMode::DvrSnat)
}

/// The floating IPs that are translated in the router's own namespace on this host.
pub(crate) fn local_floating_ips<'a>(router: &'a RouterInfo, settings: &Settings) -> Vec<&'a FloatingIp> {
    let is_here = |ip: &&FloatingIp| [&ip.host, &ip.dest_host].contains(&&Some(settings.common.host.clone()));
    let local = router.floating_ips.iter().filter(|ip| !ip.dvr_snat_bound && needs_fip_namespace(router, settings));
    local.filter(is_here).collect()
}

/// The `qrouter-` namespace. Whatever has no floating IP here is sent on to the `snat-` namespace, wherever that is.
pub(super) fn local(
    router: &RouterInfo,
    interfaces: &[RouterDevice],
    allocation: &FipAllocation,
    neighbours: &Neighbours,
    settings: &Settings,
    refused: &mut Vec<String>,
) -> (Contents, Option<FipAttachment>) {
    let leads_outside = |route: &Route| {
        router.gw_port.iter().flat_map(|port| &port.subnets).any(|subnet| subnet.cidr.contains(&route.nexthop))
    };
    let (outer_routes, inner_routes): (Vec<_>, Vec<_>) = router.routes.iter().cloned().partition(leads_outside);
    let mut layout = layout(&inner_routes, interfaces, None, settings, refused);
    let mut policy = Policy::default();
    let mut nat = Nat::default();

    let way_out = router.gw_port.as_ref().filter(|_| needs_fip_namespace(router, settings)).zip(allocation.veth);
    let mut fip_attachment = way_out.and_then(|(gateway, near)| {
        Some(FipAttachment {
            port: router.agent_gateway()?.clone(),
            veth: FipVethPair { router: router.id, near },
            mtu: gateway.mtu.filter(|mtu| *mtu > 0),
            served: BTreeSet::new(),
            announced: BTreeMap::new(),
            expected: BTreeSet::new(),
            proxied: ndp_proxy::here(router, false),
            routes: outer_routes,
        })
    });
    if let Some(fip_attachment) = &mut fip_attachment {
        let name = fip_attachment.veth.near_end();
        let mut end = veth_end(&name, fip_attachment.veth.near, fip_attachment.mtu);
        let mut ways_out = default_route(&name, fip_attachment.veth.far().into());
        if !fip_attachment.proxied.is_empty() {
            end.addresses.insert(NEAR_END_V6.into());
            ways_out.extend(default_route(&name, FAR_END_V6));
        }
        for &address in &fip_attachment.proxied {
            let from = IpAddr::V6(address).into();
            policy.rules.insert(Rule { priority: NDP_PROXY_PRIORITY, from, device: None, table: FLOATING_TABLE });
        }
        layout.veths.push(end);
        policy.tables.insert(FLOATING_TABLE, ways_out);
        (nat.only_from_outside, nat.hides_guests) = (true, true);
        for ip in local_floating_ips(router, settings) {
            let floating = ip.floating_ip_address;
            let Some((fixed, &priority)) = ip.fixed_ip_address.zip(allocation.priorities.get(&floating)) else {
                continue;
            };
            nat.floating.insert(floating, fixed);
            policy.rules.insert(Rule { priority, from: IpAddr::V4(fixed).into(), device: None, table: FLOATING_TABLE });
            fip_attachment.served.insert(IpAddr::V4(floating).into());
            let is_elsewhere = |host: &String| !host.is_empty() && *host != settings.common.host;
            if ip.host.as_ref() != Some(&settings.common.host) {
                fip_attachment.expected.insert(floating);
            } else if ip.dest_host.as_ref().is_some_and(is_elsewhere) {
                fip_attachment.announced.insert(floating, MigrationState::Leaving);
            } else {
                fip_attachment.announced.insert(floating, MigrationState::Settled);
            }
        }
    }

    for port_device in interfaces {
        add_neighbours(router, port_device, neighbours, &mut policy);
        let Some(gateway) = &router.gw_port else { continue };
        match fip_attachment.as_mut().filter(|_| shares_scope(port_device, gateway)) {
            Some(fip_attachment) => {
                for from in port_device.device.addresses.iter().map(IpNet::trunc) {
                    policy.rules.insert(Rule {
                        priority: FAST_EXIT_PRIORITY,
                        from,
                        device: None,
                        table: FLOATING_TABLE,
                    });
                    fip_attachment.served.insert(from);
                }
            }
            None => redirect_to_snat(router, port_device, &mut policy),
        }
    }
    layout.policy = Some(policy);

    // To the rules, the veth pair is the gateway.
    let outside = router.gw_port.as_ref().zip(fip_attachment.as_ref()).map(|(port, fip_attachment)| {
        let port_device = RouterDevice::new(NEAR_END_PREFIX, port, settings);
        RouterDevice { device: Device { name: fip_attachment.veth.near_end(), ..port_device.device }, port }
    });
    let extras = rules::Extras::of_router(settings);
    (
        Contents::new(Kind::Copy, layout, nat, interfaces, outside.as_ref(), extras).limited(router, outside.as_ref()),
        fip_attachment,
    )
}

/// Guests on other hosts cannot answer ARP, since their answers go to their own host's copy of the router. Until the
/// server has said who is on the device's subnets, its entries follow notifications and otherwise stay as they are.
fn add_neighbours(router: &RouterInfo, port_device: &RouterDevice, neighbours: &Neighbours, policy: &mut Policy) {
    let subnets: Vec<_> = port_device.port.fixed_ips.iter().filter_map(|own| neighbours.get(&own.subnet_id)).collect();
    let (device, mut entries) = (&port_device.device, BTreeMap::new());
    if subnets.len() < port_device.port.fixed_ips.len() || !subnets.iter().all(|listings| listings.is_pulled()) {
        if subnets.is_empty() {
            return;
        }
        policy.withdrawn.insert(device.name.clone(), subnets.iter().flat_map(|it| it.withdrawn()).collect());
    }
    let overlaps = |prefix: &IpNet| device.addresses.iter().any(|own| own.contains(prefix) || prefix.contains(own));
    let prefixes = subnets.iter().flat_map(|listings| listings.prefixes()).filter(|(prefix, _)| overlaps(prefix));
    policy.prefixes.insert(device.name.clone(), prefixes.collect());
    for (address, mac, sharers) in subnets.into_iter().flat_map(|listings| listings.addresses()) {
        if device.is_beside(address) {
            entries.insert(address, mac);
            if !sharers.is_empty() {
                policy.shared.entry(device.name.clone()).or_default().insert(address, sharers);
            }
        }
    }
    for port in router.snat_interfaces.iter().filter(|port| port.network_id == port_device.port.network_id) {
        for address in port.fixed_ips.iter().map(|fixed| fixed.ip_address).filter(|it| device.is_beside(*it)) {
            entries.insert(address, port.mac_address);
            if let Some(shared) = policy.shared.get_mut(&device.name) {
                shared.remove(&address);
            }
        }
    }
    policy.neighbours.insert(device.name.clone(), Arc::new(entries));
}

/// Within one named IPv4 address scope nothing is translated, so traffic can leave from any host.
fn shares_scope(port_device: &RouterDevice, gateway: &RouterPort) -> bool {
    let is_ipv4 = port_device.device.addresses.iter().all(|own| own.addr().is_ipv4());
    is_ipv4 && gateway.scope("4").is_some() && port_device.port.scope("4") == gateway.scope("4")
}

fn redirect_to_snat(router: &RouterInfo, port_device: &RouterDevice, policy: &mut Policy) {
    let ports = router.snat_interfaces.iter().filter(|port| port.network_id == port_device.port.network_id);
    let addresses: Vec<_> = ports.flat_map(|port| &port.fixed_ips).map(|fixed| fixed.ip_address).collect();
    for own in &port_device.device.addresses {
        let of_family = addresses.iter().filter(|address| address.is_ipv4() == own.addr().is_ipv4());
        if let Some(snat) =
            of_family.filter(|address| port_device.device.is_beside(**address)).max_by_key(|at| own.contains(*at))
        {
            let table = table_of(*own);
            policy.tables.insert(table, default_route(&port_device.device.name, *snat));
            policy.rules.insert(Rule { priority: table, from: *own, device: None, table });
        }
    }
}

/// The number that a stock agent gives the table and rule of an interface's address.
fn table_of(own: IpNet) -> u32 {
    const LOW_BITS: u32 = (1 << 30) - 1;
    let number = match own {
        IpNet::V4(own) => own.addr().to_bits(),
        IpNet::V6(own) => {
            let sum = crc32(own.to_string().as_bytes());
            (sum >> 30) ^ (sum & LOW_BITS)
        }
    };
    if number < FIRST_NUMBERED_TABLE { number + LOW_BITS } else { number }
}

fn crc32(bytes: &[u8]) -> u32 {
    let shift = |sum: u32, _| (sum >> 1) ^ (0xedb8_8320 * (sum & 1));
    !bytes.iter().fold(!0, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), shift))
}

fn default_route(device: &str, via: IpAddr) -> Routes {
    [(IpNet::new_assert(via, 0).trunc(), [Hop { device: device.to_owned(), via: Some(via) }].into())].into()
}

fn veth_end(name: &str, address: Ipv4Addr, mtu: Option<u32>) -> Veth {
    Veth { name: name.to_owned(), mtu, addresses: [Ipv4Net::new_assert(address, 31).into()].into() }
}

/// A host's way out to one external network.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FipLayout {
    /// The latest that any router has heard of it.
    pub(crate) port: RouterPort,
    pub(crate) attachments: BTreeMap<RouterId, FipAttachment>,
}

impl FipLayout {
    /// The `fip-` namespace. It answers ARP for whatever its main table routes, so each router's way out has a table
    /// of its own. What belongs to the `undecided` routers stays as it is.
    pub(crate) fn plan(&self, undecided: impl IntoIterator<Item = FipVethPair>, settings: &Settings) -> Contents {
        let gateway = RouterDevice::new(AGENT_GATEWAY_PREFIX, &self.port, settings);
        let ways_out = |routes: &[Route]| layout(routes, &[], Some(&gateway), settings, &mut Vec::new());
        let mut layout: Layout = ways_out(&[]);
        layout.routes.retain(|_, hops| hops.iter().all(|hop| hop.via.is_none()));
        let mut policy = Policy::default();
        for FipAttachment { veth, mtu, served, proxied, routes, .. } in self.attachments.values() {
            let (name, table) = (veth.far_end(), veth.table());
            let mut end = veth_end(&name, veth.far(), *mtu);
            let hop = Hop { device: name.clone(), via: Some(veth.near.into()) };
            layout.routes.extend(served.iter().map(|prefix| (*prefix, [hop.clone()].into())));

            let mut own = ways_out(routes).routes;
            own.retain(|to, hops| {
                (to.addr().is_ipv4() || !proxied.is_empty()) && hops.iter().all(|hop| hop.via.is_some())
            });
            policy.tables.insert(table, own);
            let rule = Rule { priority: table, from: IpNet::default(), device: Some(name.clone()), table };
            if !proxied.is_empty() {
                end.addresses.insert(FAR_END_V6.into());
                let hop = Hop { device: name, via: Some(NEAR_END_V6) };
                layout.routes.extend(proxied.iter().map(|&address| (IpAddr::V6(address).into(), [hop.clone()].into())));
                policy.rules.insert(Rule { from: Ipv6Net::default().into(), ..rule.clone() });
            }
            policy.rules.insert(rule);
            layout.veths.push(end);
        }
        let proxied = self.attachments.values().flat_map(|fip_attachment| fip_attachment.proxied.iter().copied());
        layout.proxies = ndp_proxy::entries(Some(&gateway), proxied, settings);
        layout.policy = Some(policy);
        layout.spared = undecided.into_iter().map(|veth| (veth.far_end(), veth.table())).collect();
        Contents { layout, nat: Nat::default(), rules: rules::untracked(), kind: Kind::Fip }
    }

    /// The floating IPs that the outside should look for on this host.
    pub(crate) fn announced(&self) -> BTreeMap<Ipv4Addr, MigrationState> {
        self.attachments.values().flat_map(|fip_attachment| fip_attachment.announced.clone()).collect()
    }
}
