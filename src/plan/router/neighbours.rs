//! Who may hold each address on a distributed router's subnets.

pub(crate) mod revisions;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use isospin_model::{Mac, PortId, SubnetId};

use crate::msgs::{l3::single_address, owners, router_info::Neighbour};

/// Ports whose addresses are answered for elsewhere, or by another MAC address than their own.
const NOT_NEIGHBOURS: [&str; 5] = [
    owners::ROUTER_INTERFACE,
    owners::DISTRIBUTED_INTERFACE,
    owners::REPLICATED_INTERFACE,
    "neutron:LOADBALANCER",
    "neutron:LOADBALANCERV2",
];

/// By subnet. Of one that is absent nothing is known yet.
pub(crate) type Neighbours = BTreeMap<SubnetId, Arc<Listings>>;

/// How a port lists an address. Until a guest is heard to hold it, the last kind is the best guess.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Listing {
    /// The port may only reserve it.
    Fixed,
    /// By a notification, which does not say how.
    Notified,
    Pair,
}

/// What one subnet's ports list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Listings {
    addresses: BTreeMap<(IpAddr, Mac), Listing>,
    /// Only of the ports that have any.
    prefixes: BTreeMap<PortId, Prefixes>,
    /// Until the subnet is pulled, the addresses that notifications have withdrawn. Any other may have a holder.
    withdrawn: Option<BTreeSet<IpAddr>>,
}

/// Address pairs of more than one address.
pub(crate) type Prefixes = BTreeSet<(IpNet, Mac)>;

impl Listings {
    pub(crate) fn of(ports: &[Neighbour], subnet: SubnetId) -> Self {
        let ports = || ports.iter().filter(|port| !NOT_NEIGHBOURS.contains(&port.device_owner.as_str()));
        let mut listings = BTreeMap::new();
        for port in ports() {
            let here = port.fixed_ips.iter().filter(|fixed| fixed.subnet_id == subnet);
            listings.extend(here.map(|fixed| ((fixed.ip_address, port.mac_address), Listing::Fixed)));
        }
        for pair in ports().flat_map(|port| &port.allowed_address_pairs) {
            listings.extend(single_address(&pair.ip_address).map(|ip| ((ip, pair.mac_address), Listing::Pair)));
        }
        let mut prefixes = BTreeMap::<_, Prefixes>::new();
        for port in ports() {
            for pair in port.allowed_address_pairs.iter().filter(|pair| single_address(&pair.ip_address).is_none()) {
                if let Ok(prefix) = pair.ip_address.parse::<IpNet>() {
                    prefixes.entry(port.id).or_default().insert((prefix.trunc(), pair.mac_address));
                }
            }
        }
        Self { addresses: listings, prefixes, withdrawn: None }
    }

    /// For what notifications say of a subnet whose ports the server has not listed, and perhaps never will.
    pub(crate) fn unpulled() -> Self {
        Self { withdrawn: Some(BTreeSet::new()), ..Self::default() }
    }

    pub(crate) fn is_pulled(&self) -> bool {
        self.withdrawn.is_none()
    }

    pub(super) fn withdrawn(&self) -> impl Iterator<Item = IpAddr> {
        self.withdrawn.iter().flatten().copied()
    }

    /// Says whether that changes anything. Listings that are shared are copied only if it does.
    pub(crate) fn set_prefixes(self: &mut Arc<Self>, port: PortId, prefixes: &Prefixes) -> bool {
        let new = Some(prefixes).filter(|prefixes| !prefixes.is_empty());
        if self.prefixes.get(&port) == new {
            return false;
        }
        match new {
            Some(new) => Arc::make_mut(self).prefixes.insert(port, new.clone()),
            None => Arc::make_mut(self).prefixes.remove(&port),
        };
        true
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = (IpNet, Mac)> {
        self.prefixes.values().flatten().copied()
    }

    pub(crate) fn contains(&self, address: IpAddr, mac: Mac) -> bool {
        self.addresses.contains_key(&(address, mac))
    }

    /// Several ports may list the same pair, MAC address and all.
    pub(crate) fn is_pair(&self, address: IpAddr, mac: Mac) -> bool {
        self.addresses.get(&(address, mac)) == Some(&Listing::Pair)
    }

    /// An address that shows these to be out of date beside `fresh`. A stock server does not notify of every pair.
    pub(crate) fn stale_address(&self, fresh: &Self) -> Option<IpAddr> {
        let only_in = |one: &Self, other: &Self| {
            let mut fixed = one.addresses.iter().filter(|&(_, &listing)| listing != Listing::Pair);
            fixed.find(|(key, _)| !other.addresses.contains_key(key)).map(|(&(address, _), _)| address)
        };
        only_in(self, fresh).or_else(|| only_in(fresh, self))
    }

    pub(crate) fn add(&mut self, address: IpAddr, mac: Mac) {
        self.addresses.entry((address, mac)).or_insert(Listing::Notified);
    }

    pub(crate) fn remove(&mut self, address: IpAddr, mac: Mac) {
        self.addresses.remove(&(address, mac));
        if let Some(withdrawn) = &mut self.withdrawn {
            withdrawn.insert(address);
        }
    }

    /// Each address with its likeliest holder, and with all who list it if they are several.
    pub(super) fn addresses(&self) -> Vec<(IpAddr, Mac, BTreeSet<Mac>)> {
        let all: Vec<_> = self.addresses.iter().map(|(&(address, mac), &listing)| (address, listing, mac)).collect();
        let of_one = |listings: &[(IpAddr, Listing, Mac)]| {
            let &(address, _, likeliest) = listings.iter().max()?;
            let sharers = listings.iter().filter(|_| listings.len() > 1).map(|(.., mac)| *mac);
            Some((address, likeliest, sharers.collect()))
        };
        all.chunk_by(|a, b| a.0 == b.0).filter_map(of_one).collect()
    }
}
