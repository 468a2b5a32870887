//! Gives ports their MACs and IP addresses.
//!
//! Nothing here reserves anything. Storing the port claims its addresses, and if another transaction was quicker,
//! this one starts again.

use std::net::IpAddr;

use ipnet::IpNet;
use isospin_model::{Mac, SubnetId};
use serde::Deserialize;

use super::{ranges, routed};
use crate::server::{
    Context, Error, Result,
    records::{AllocationPool, FixedIp, IpAllocation, Network, Port, Subnet, address_number},
    rest,
};

/// One entry of `fixed_ips` in a request.
#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct AddressRequest {
    subnet_id: Option<SubnetId>,
    ip_address: Option<IpAddr>,
}

/// A MAC under `base_mac` that no port has.
pub(crate) fn new_mac(cx: &Context) -> Result<Mac> {
    mac_under(cx.settings.server.base_mac, "base_mac", |mac| Ok(cx.count::<Port>("mac_address", mac)? == 0))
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
        return fulfil(cx, &subnets, port, Vec::new(), requests);
    }
    if subnets.is_empty() && !network.subnets.is_empty() {
        let refusal = format!("No valid service subnet for the given device owner on network {}.", network.id);
        return Err(Error::conflict("IpAddressGenerationFailureNoMatchingSubnet", refusal));
    }
    if subnets.iter().any(|subnet| subnet.segment_id.is_some()) {
        return routed::assign(cx, network, &subnets, port);
    }
    take_one_of_each(cx, &subnets.iter().collect::<Vec<_>>(), port)
}

pub(super) fn take_one_of_each(cx: &Context, subnets: &[&Subnet], port: &mut Port) -> Result<()> {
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
    let kept_anyway = old.iter().map(|ip| ip.subnet_id).filter(|id| subnets.iter().all(|subnet| subnet.id != *id));
    subnets.extend(cx.get_many::<Subnet>(kept_anyway.collect::<Vec<_>>())?);
    let by_subnet = |ip: &FixedIp| AddressRequest { subnet_id: Some(ip.subnet_id), ip_address: None };
    let requests = requests.unwrap_or_else(|| old.iter().map(by_subnet).collect());
    fulfil(cx, &subnets, port, old, requests)
}

fn fulfil(
    cx: &Context,
    subnets: &[Subnet],
    port: &mut Port,
    mut old: Vec<FixedIp>,
    mut requests: Vec<AddressRequest>,
) -> Result<()> {
    let is_automatic = |subnet: &Subnet, port: &Port| subnet.is_autoconfigured() && !is_router_interface(port);
    let mut automatic: Vec<SubnetId> = old.iter().map(|ip| ip.subnet_id).collect();
    // Exact addresses go first, so that none of them is given away to a request for any address.
    requests.sort_by_key(|request| request.ip_address.is_none());
    let named = requests.iter().map(|&request| subnet_for(cx, subnets, port, request)).collect::<Result<Vec<_>>>()?;
    let segment = routed::common_segment(named.iter().copied())?;
    for (request, subnet) in requests.into_iter().zip(named) {
        let had = old.iter().position(|ip| {
            ip.subnet_id == subnet.id && request.ip_address.is_none_or(|address| address == ip.ip_address)
        });
        let had = had.map(|position| old.remove(position).ip_address);
        if is_automatic(subnet, port) {
            if let Some(address) =
                request.ip_address.filter(|&it| had.is_none() && Some(it) != made_from_mac(subnet, port))
            {
                return Err(Error::bad_request(
                    "AllocationOnAutoAddressSubnet",
                    format!("IPv6 address {address} cannot be assigned: ports on subnet {} make their own.", subnet.id),
                ));
            }
            automatic.push(subnet.id);
        } else if let Some(address) = had.or(request.ip_address) {
            take(cx, subnet, port, address)?;
        } else {
            take_any(cx, &[subnet], port)?;
        }
    }
    let subnets = subnets.iter().filter(|subnet| subnet.segment_id == segment);
    autoconfigure(cx, subnets.clone().filter(|subnet| automatic.contains(&subnet.id)), port)?;
    if !port.fixed_ips.is_empty() {
        autoconfigure(cx, subnets.filter(|subnet| !automatic.contains(&subnet.id)), port)?;
    }
    Ok(())
}

/// Those reserved for the port's owner come first.
fn usable_subnets(cx: &Context, network: &Network, port: &Port) -> Result<Vec<Subnet>> {
    let mut subnets = Vec::new();
    for id in &network.subnets {
        subnets.extend(cx.get::<Subnet>(id)?.filter(|subnet| serves(subnet, port)));
    }
    subnets.sort_by_key(|subnet| subnet.service_types.is_empty());
    Ok(subnets)
}

fn subnet_for<'a>(cx: &Context, subnets: &'a [Subnet], port: &Port, request: AddressRequest) -> Result<&'a Subnet> {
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
                None => Ok(subnet),
            }
        }
        (None, Some(address)) => subnets.iter().find(|subnet| holds(subnet, address)).ok_or_else(|| {
            let refusal = format!("IP address {address} is not a valid IP for any of the subnets on the network.");
            Error::bad_request("InvalidIpForNetwork", refusal)
        }),
        (None, None) => Err(Error::invalid("IP allocation requires subnet_id or ip_address")),
    }
}

fn take(cx: &Context, subnet: &Subnet, port: &mut Port, ip_address: IpAddr) -> Result<()> {
    let ip = FixedIp { ip_address, subnet_id: subnet.id };
    if port.fixed_ips.contains(&ip) {
        return Err(Error::invalid(format!("Duplicate IP address '{ip_address}'")));
    }
    let holder = cx.holder(Port::address_space(subnet.id), address_number(ip_address))?;
    if holder.is_some_and(|holder| holder != port.id.to_string()) {
        let refusal = format!("IP address {ip_address} already allocated in subnet {}", subnet.id);
        return Err(Error::conflict("IpAddressAlreadyAllocated", refusal));
    }
    port.fixed_ips.push(ip);
    Ok(())
}

/// Takes a free address from the first of `subnets` that has one.
fn take_any(cx: &Context, subnets: &[&Subnet], port: &mut Port) -> Result<()> {
    for subnet in subnets {
        let pools = subnet.allocation_pools.iter().map(AllocationPool::numbers).collect();
        let unstored = port.fixed_ips.iter().filter(|ip| ip.subnet_id == subnet.id);
        let pools: Vec<ranges::Numbers> = unstored.map(|ip| address_number(ip.ip_address)).fold(pools, ranges::without);
        if let Some(number) = free_number(cx, subnet, port, &pools)? {
            port.fixed_ips.push(FixedIp { ip_address: ranges::address(subnet.cidr, number), subnet_id: subnet.id });
            return Ok(());
        }
    }
    let refusal = format!("No more IP addresses available on network {}.", port.network_id);
    Err(Error::conflict("IpAddressGenerationFailure", refusal))
}

/// A DHCP server takes a low address, as in Neutron, which keeps it out of the way of addresses that users choose.
fn free_number(cx: &Context, subnet: &Subnet, port: &Port, pools: &[ranges::Numbers]) -> Result<Option<u128>> {
    let space = Port::address_space(subnet.id);
    for number in pools.iter().cloned().flatten().take(if port.device_owner == Port::DHCP { 16 } else { 0 }) {
        if cx.holder(&space, number)?.is_none() {
            return Ok(Some(number));
        }
    }
    Ok(cx.free_number(&space, pools)?)
}

/// Adds the address that the port will give itself in each subnet where it does.
pub(crate) fn autoconfigure<'a>(
    cx: &Context,
    subnets: impl Iterator<Item = &'a Subnet>,
    port: &mut Port,
) -> Result<()> {
    for subnet in subnets.filter(|subnet| subnet.is_autoconfigured()) {
        if let Some(address) = made_from_mac(subnet, port).filter(|_| !is_router_interface(port)) {
            take(cx, subnet, port, address)?;
        }
    }
    Ok(())
}

fn made_from_mac(subnet: &Subnet, port: &Port) -> Option<IpAddr> {
    match subnet.cidr {
        IpNet::V6(prefix) => Some(port.mac_address.slaac_address(prefix.network()).into()),
        IpNet::V4(_) => None,
    }
}
