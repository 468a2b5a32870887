//! Gives ports their MACs and IP addresses.
//!
//! Nothing here reserves anything. Storing the port claims its addresses, and if another transaction was quicker,
//! this one starts again.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    rc::Rc,
};

use ipnet::IpNet;
use isospin_model::{Mac, SubnetId};
use serde::Deserialize;

use super::{ranges, routed};
use crate::{
    api::{Error, Result},
    server::{
        framework::{Context, rest},
        records::{AllocationPool, FixedIp, IpAllocation, Network, Port, Subnet, address_number},
    },
};

/// One entry of `fixed_ips` in a request.
#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct AddressRequest {
    subnet_id: Option<SubnetId>,
    ip_address: Option<IpAddr>,
}

/// A MAC under `base_mac` that no port has.
pub(crate) fn new_mac(cx: &Context) -> Result<Mac> {
    mac_under(cx.settings.server.base_mac, "base_mac", |mac| Ok(cx.count(Port::BY_MAC_ADDRESS, mac)? == 0))
}

/// A free MAC with the first three octets of `base`, or four if the fourth is not zero.
pub(crate) fn mac_under(base: Mac, option: &str, is_free: impl Fn(Mac) -> Result<bool>) -> Result<Mac> {
    for _ in 0..64 {
        let mut mac = base;
        let fixed = if mac.0[3] == 0 { 3 } else { 4 };
        fastrand::fill(&mut mac.0[fixed..]);
        if is_free(mac)? {
            return Ok(mac);
        }
    }
    Err(Error::new(503, "MacAddressGenerationFailure", format!("Nearly every MAC under {option} is in use.")))
}

/// A router has only the addresses that it is given, such as the gateway's, and never one made from its MAC.
pub(crate) fn is_router_interface(port: &Port) -> bool {
    port.is_router_interface() || port.device_owner == Port::ROUTER_SNAT
}

/// Whether the subnet's service types let it serve this port.
pub(crate) fn serves(subnet: &Subnet, port: &Port) -> bool {
    subnet.service_types.is_empty()
        || subnet.service_types.contains(&port.device_owner)
        || (subnet.enable_dhcp && port.device_owner == Port::DHCP)
}

/// Addresses a new port: as requested, or else with one address of each IP version.
pub(crate) fn assign(
    cx: &Context,
    network: &Network,
    port: &mut Port,
    requests: Option<Vec<AddressRequest>>,
) -> Result<()> {
    let subnets = usable_subnets(cx, network, port)?;
    if let Some(requests) = requests {
        if requests.is_empty() {
            port.ip_allocation = IpAllocation::None;
        }
        return fulfil(cx, &subnets, port, &[], requests);
    }
    if subnets.is_empty() && !network.subnets.is_empty() {
        let refusal = format!("No valid service subnet for the given device owner on network {}.", network.id);
        return Err(Error::conflict("IpAddressGenerationFailureNoMatchingSubnet", refusal));
    }
    if subnets.iter().any(|subnet| subnet.segment_id.is_some()) {
        return assign_on_segment(cx, network, &subnets, port);
    }
    take_one_of_each(cx, &subnets.iter().map(Rc::as_ref).collect::<Vec<_>>(), port)
}

/// Addresses the port from the first segment of its host that has room, or leaves that until it has a host.
fn assign_on_segment(cx: &Context, network: &Network, subnets: &[Rc<Subnet>], port: &mut Port) -> Result<()> {
    let host = port.binding().host.clone();
    if host.is_empty() {
        port.ip_allocation = IpAllocation::Deferred;
        return Ok(());
    }
    let mut outcome = Err(Error::conflict(
        "HostNotConnectedToAnySegment",
        format!("Host {host} is not connected to any segment of routed network {} that has a subnet.", network.id),
    ));
    for segment in routed::segments_for(cx, network, port)? {
        let local: Vec<&Subnet> =
            subnets.iter().map(Rc::as_ref).filter(|subnet| subnet.segment_id == Some(segment)).collect();
        if outcome.is_err() && !local.is_empty() {
            port.fixed_ips.clear();
            outcome = take_one_of_each(cx, &local, port);
        }
    }
    outcome
}

/// Gives a port that has waited for a host its addresses there.
pub(crate) fn end_deferral(cx: &Context, port: &mut Port) -> Result<()> {
    if port.ip_allocation != IpAllocation::Deferred || !port.fixed_ips.is_empty() || port.binding().host.is_empty() {
        return Ok(());
    }
    assign(cx, &rest::fetch_in_use(&cx.elevated(), port.network_id)?, port, None)
}

/// [`end_deferral`], but a host that has no address for the port leaves it without.
pub(crate) fn end_deferral_if_possible(cx: &Context, port: &mut Port) {
    let mut addressed = port.clone();
    if end_deferral(cx, &mut addressed).is_ok() {
        *port = addressed;
    }
}

fn take_one_of_each(cx: &Context, subnets: &[&Subnet], port: &mut Port) -> Result<()> {
    for version in [4, 6] {
        let pooled = |subnet: &&Subnet| subnet.ip_version() == version && !subnet.is_autoconfigured();
        let candidates: Vec<&Subnet> = subnets.iter().copied().filter(pooled).collect();
        if !candidates.is_empty() {
            take_any(cx, &candidates, port)?;
        }
    }
    autoconfigure(cx, subnets.iter().copied(), port)
}

/// Readdresses a port after a change of its MAC, or as requested. What a request still covers stays as it is.
pub(crate) fn reassign(
    cx: &Context,
    network: &Network,
    port: &mut Port,
    requests: Option<Vec<AddressRequest>>,
) -> Result<()> {
    let mut subnets = usable_subnets(cx, network, port)?;
    let old = std::mem::take(&mut port.fixed_ips);
    let usable: BTreeSet<_> = subnets.iter().map(|subnet| subnet.id).collect();
    let kept_anyway: BTreeSet<_> = old.iter().map(|ip| ip.subnet_id).filter(|id| !usable.contains(id)).collect();
    subnets.extend(cx.shared_many::<Subnet>(kept_anyway)?);
    let by_subnet = |ip: &FixedIp| AddressRequest { subnet_id: Some(ip.subnet_id), ip_address: None };
    let requests = requests.unwrap_or_else(|| old.iter().map(by_subnet).collect());
    fulfil(cx, &subnets, port, &old, requests)
}

fn fulfil(
    cx: &Context,
    subnets: &[Rc<Subnet>],
    port: &mut Port,
    old: &[FixedIp],
    mut requests: Vec<AddressRequest>,
) -> Result<()> {
    // Exact addresses go first, so that none of them is given away to a request for any address.
    requests.sort_by_key(|request| request.ip_address.is_none());
    let named = requests.iter().map(|&request| subnet_for(cx, subnets, port, request)).collect::<Result<Vec<_>>>()?;
    let segment = routed::common_segment(named.iter().copied())?;
    let mut automatic: BTreeSet<SubnetId> = old.iter().map(|ip| ip.subnet_id).collect();
    let (mut unmatched, mut wanted) = (Unmatched::new(old), Vec::new());
    for (request, subnet) in requests.into_iter().zip(named) {
        let had = unmatched.take(subnet.id, request.ip_address);
        if !subnet.is_autoconfigured() || is_router_interface(port) {
            wanted.push((subnet, had.or(request.ip_address)));
            continue;
        }
        if let Some(address) = request.ip_address.filter(|&it| had.is_none() && Some(it) != made_from_mac(subnet, port))
        {
            return Err(Error::bad_request(
                "AllocationOnAutoAddressSubnet",
                format!("IPv6 address {address} cannot be assigned: ports on subnet {} make their own.", subnet.id),
            ));
        }
        automatic.insert(subnet.id);
    }
    take_all(cx, &wanted, old, port)?;
    let subnets = subnets.iter().map(Rc::as_ref).filter(|subnet| subnet.segment_id == segment);
    autoconfigure(cx, subnets.clone().filter(|subnet| automatic.contains(&subnet.id)), port)?;
    if !port.fixed_ips.is_empty() {
        autoconfigure(cx, subnets.filter(|subnet| !automatic.contains(&subnet.id)), port)?;
    }
    Ok(())
}

/// The addresses that a port had, and that no request has kept yet.
struct Unmatched {
    all: BTreeSet<FixedIp>,
    /// Each subnet's, the port's first one last.
    by_subnet: BTreeMap<SubnetId, Vec<FixedIp>>,
}

impl Unmatched {
    fn new(old: &[FixedIp]) -> Self {
        let mut by_subnet = BTreeMap::<_, Vec<_>>::new();
        for &ip in old.iter().rev() {
            by_subnet.entry(ip.subnet_id).or_default().push(ip);
        }
        Self { all: old.iter().copied().collect(), by_subnet }
    }

    /// That address, or with `None` the first in the subnet.
    fn take(&mut self, subnet_id: SubnetId, address: Option<IpAddr>) -> Option<IpAddr> {
        if let Some(ip_address) = address {
            return self.all.remove(&FixedIp { ip_address, subnet_id }).then_some(ip_address);
        }
        let in_subnet = self.by_subnet.get_mut(&subnet_id)?;
        std::iter::from_fn(|| in_subnet.pop()).find(|ip| self.all.remove(ip)).map(|ip| ip.ip_address)
    }
}

/// Those reserved for the port's owner come first.
fn usable_subnets(cx: &Context, network: &Network, port: &Port) -> Result<Vec<Rc<Subnet>>> {
    let mut subnets = Vec::new();
    for id in &network.subnets {
        subnets.extend(cx.shared::<Subnet>(id)?.filter(|subnet| serves(subnet, port)));
    }
    subnets.sort_by_key(|subnet| subnet.service_types.is_empty());
    Ok(subnets)
}

fn subnet_for<'a>(cx: &Context, subnets: &'a [Rc<Subnet>], port: &Port, request: AddressRequest) -> Result<&'a Subnet> {
    let holds = |subnet: &Subnet, address: IpAddr| {
        let anycast = address.is_ipv6() && (port.is_trusted() || port.device_owner.is_empty());
        subnet.cidr.contains(&address) && (anycast || ranges::hosts(subnet.cidr).contains(&address_number(address)))
    };
    match (request.subnet_id, request.ip_address) {
        (Some(id), address) => {
            let Some(subnet) = subnets.iter().find(|subnet| subnet.id == id) else {
                rest::fetch::<Subnet>(cx, id)?;
                return Err(Error::invalid(format!(
                    "Failed to create port on network {}, because fixed_ips included invalid subnet {id}",
                    port.network_id
                )));
            };
            match address.filter(|&address| !holds(subnet, address)) {
                Some(address) => Err(Error::bad_request(
                    "InvalidIpForSubnet",
                    format!("IP address {address} is not a valid IP for the specified subnet."),
                )),
                None => Ok(subnet.as_ref()),
            }
        }
        (None, Some(address)) => {
            subnets.iter().map(Rc::as_ref).find(|subnet| holds(subnet, address)).ok_or_else(|| {
                let refusal = format!("IP address {address} is not a valid IP for any of the subnets on the network.");
                Error::bad_request("InvalidIpForNetwork", refusal)
            })
        }
        (None, None) => Err(Error::invalid("IP allocation requires subnet_id or ip_address")),
    }
}

/// Gives the port each address that is named and a free one for each `None`, in that order. It has `old` stored.
fn take_all(cx: &Context, wanted: &[(&Subnet, Option<IpAddr>)], old: &[FixedIp], port: &mut Port) -> Result<()> {
    #[derive(Default)]
    struct Share {
        named: BTreeSet<u128>,
        unnamed: usize,
    }

    let mut shares = BTreeMap::<SubnetId, (&Subnet, Share)>::new();
    for &(subnet, address) in wanted {
        let (_, share) = shares.entry(subnet.id).or_insert_with(|| (subnet, Share::default()));
        match address {
            Some(address) if !share.named.insert(address_number(address)) => {
                return Err(Error::invalid(format!("Duplicate IP address '{address}'")));
            }
            Some(_) => {}
            None => share.unnamed += 1,
        }
    }
    let own: BTreeSet<_> = old.iter().map(|ip| (ip.subnet_id, address_number(ip.ip_address))).collect();
    let mut drawn = BTreeMap::new();
    for (id, (subnet, Share { named, unnamed })) in shares {
        let new: Vec<u128> = named.iter().copied().filter(|&number| !own.contains(&(id, number))).collect();
        if let Some(number) = cx.claimed_numbers(&Port::address_space(id), &new)?.pop_first() {
            return Err(already_allocated(subnet, ranges::address(subnet.cidr, number)));
        }
        drawn.insert(id, free_addresses(cx, subnet, port, unnamed, named)?.into_iter());
    }
    for &(subnet, address) in wanted {
        let ip_address = address.or_else(|| drawn.get_mut(&subnet.id)?.next()).ok_or_else(|| exhausted(port))?;
        port.fixed_ips.push(FixedIp { ip_address, subnet_id: subnet.id });
    }
    Ok(())
}

/// Takes a free address from the first of `subnets` that has one. The port has none in any of them.
fn take_any(cx: &Context, subnets: &[&Subnet], port: &mut Port) -> Result<()> {
    for subnet in subnets {
        if let Some(ip_address) = free_addresses(cx, subnet, port, 1, BTreeSet::new())?.pop() {
            port.fixed_ips.push(FixedIp { ip_address, subnet_id: subnet.id });
            return Ok(());
        }
    }
    Err(exhausted(port))
}

/// Up to `count` addresses that no port has, and whose numbers are not in `except`.
fn free_addresses(
    cx: &Context,
    subnet: &Subnet,
    port: &Port,
    count: usize,
    mut except: BTreeSet<u128>,
) -> Result<Vec<IpAddr>> {
    let space = Port::address_space(subnet.id);
    let pools: Vec<_> = subnet.allocation_pools.iter().map(AllocationPool::numbers).collect();
    let mut free = Vec::new();
    // A DHCP server takes a low address, as in Neutron, which keeps it out of the way of addresses that users choose.
    if port.device_owner == Port::DHCP && count > 0 {
        let low: Vec<u128> = pools.iter().cloned().flatten().filter(|it| !except.contains(it)).take(16).collect();
        let claimed = cx.claimed_numbers(&space, &low)?;
        free.extend(low.into_iter().filter(|number| !claimed.contains(number)).take(count));
        except.extend(&free);
    }
    free.extend(cx.free_numbers(&space, &pools, count - free.len(), &except)?);
    Ok(free.into_iter().map(|number| ranges::address(subnet.cidr, number)).collect())
}

fn already_allocated(subnet: &Subnet, address: IpAddr) -> Error {
    Error::conflict(
        "IpAddressAlreadyAllocated",
        format!("IP address {address} already allocated in subnet {}", subnet.id),
    )
}

fn exhausted(port: &Port) -> Error {
    Error::conflict(
        "IpAddressGenerationFailure",
        format!("No more IP addresses available on network {}.", port.network_id),
    )
}

/// Adds the address that the port will give itself in each subnet where it does.
pub(crate) fn autoconfigure<'a>(
    cx: &Context,
    subnets: impl Iterator<Item = &'a Subnet>,
    port: &mut Port,
) -> Result<()> {
    for subnet in subnets.filter(|subnet| subnet.is_autoconfigured()) {
        let Some(ip_address) = made_from_mac(subnet, port).filter(|_| !is_router_interface(port)) else { continue };
        let holder = cx.holder(&Port::address_space(subnet.id), address_number(ip_address))?;
        if holder.is_some_and(|holder| holder != port.id.to_string()) {
            return Err(already_allocated(subnet, ip_address));
        }
        port.fixed_ips.push(FixedIp { ip_address, subnet_id: subnet.id });
    }
    Ok(())
}

fn made_from_mac(subnet: &Subnet, port: &Port) -> Option<IpAddr> {
    match subnet.cidr {
        IpNet::V6(prefix) => Some(port.mac_address.slaac_address(prefix.network()).into()),
        IpNet::V4(_) => None,
    }
}
