//! One look through a zone's connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::OnceLock,
};

use ipnet::IpNet;

use crate::plan::flows::LocalVlan;

/// How far an address is a port's own, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AddressOwnership {
    /// It may send from the address, which is most likely somebody else's: a pair that covers its own subnet or more.
    Nominal,
    /// Any other pair. Ports on any host may list it too.
    Shared,
    /// A fixed IP.
    Sole,
}

/// Indexed at the first question. Most sweeps meet no connection that makes them ask who holds an address.
pub(super) struct Prefixes {
    listed: Vec<(IpNet, AddressOwnership)>,
    index: OnceLock<Index>,
}

#[derive(Default)]
struct Index {
    entries: BTreeSet<(IpNet, AddressOwnership)>,
    /// By whether they are IPv4.
    lengths: BTreeMap<bool, BTreeSet<u8>>,
}

impl Prefixes {
    pub(super) fn new(listed: Vec<(IpNet, AddressOwnership)>) -> Self {
        Self { listed, index: OnceLock::new() }
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index { entries: self.listed.iter().copied().collect(), ..Index::default() };
            for (prefix, _) in &self.listed {
                index.lengths.entry(prefix.addr().is_ipv4()).or_default().insert(prefix.prefix_len());
            }
            index
        })
    }

    /// The highest of the prefixes that cover the address.
    fn ownership(&self, address: IpAddr) -> Option<AddressOwnership> {
        let lengths = self.index().lengths.get(&address.is_ipv4())?;
        let prefixes = lengths.iter().filter_map(|&length| Some(IpNet::new(address, length).ok()?.trunc()));
        let entries = prefixes.flat_map(|prefix| {
            self.index().entries.range((prefix, AddressOwnership::Nominal)..=(prefix, AddressOwnership::Sole))
        });
        entries.map(|&(_, ownership)| ownership).max()
    }
}

pub(crate) struct Sweep {
    pub zone: LocalVlan,
    /// Whether the zone was another network's, so that every connection goes.
    pub is_whole: bool,
    pub(super) seen: u64,
    /// The addresses that have changed hands, and those that local ports have had all along.
    pub(super) changed: Prefixes,
    pub(super) held: Prefixes,
    /// Whether `held` lacks no port.
    pub(super) knows_all_ports: bool,
}

impl Sweep {
    /// Whether a connection that `source` opened to `destination` must go.
    pub(crate) fn picks(&self, source: IpAddr, destination: IpAddr) -> bool {
        let ends = [source, destination];
        // A port that reserves a virtual IP comes and goes without the connections of those that list it as a pair.
        let has_new_owner = |end: IpAddr| {
            self.changed.ownership(end) == Some(AddressOwnership::Sole)
                && !self.held.index().entries.contains(&(IpNet::from(end), AddressOwnership::Shared))
        };
        // Only the end that opened a connection is sent packets that its ingress rules do not allow. A connection to a
        // pair stays, since it may lead to another host's port that still has the pair.
        let has_new_holder = self.changed.ownership(source) == Some(AddressOwnership::Shared)
            && self.held.ownership(source) < Some(AddressOwnership::Shared);
        let is_nobodys = self.knows_all_ports
            && ends.iter().any(|&end| self.changed.ownership(end).is_some())
            && ends.iter().all(|&end| self.held.ownership(end).is_none());
        self.is_whole || ends.into_iter().any(has_new_owner) || has_new_holder || is_nobodys
    }
}
