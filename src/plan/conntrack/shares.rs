//! Each port's share of the host's table of connections, which all networks have in common.
//!
//! Nobody is limited while a quarter of the table is free. After that the busiest ports of the projects that hold the
//! most get no new connections, so that the rest is left to the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ipnet::IpNet;
use isospin_model::PortId;

use super::Zones;
use crate::plan::flows::LocalVlan;

/// More than a datapath tracks.
const MOST_NEW_PER_SECOND: usize = 500_000;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    pub used: usize,
    pub capacity: usize,
}

/// Which local port a connection counts for.
#[derive(Default)]
pub(crate) struct ConnectionOwners {
    addresses: BTreeMap<(LocalVlan, IpAddr), PortId>,
    prefixes: BTreeMap<LocalVlan, Vec<(IpNet, PortId)>>,
    pub zones: BTreeMap<PortId, LocalVlan>,
    pub projects: BTreeMap<PortId, String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// The ports that get no new connection.
    pub closed: BTreeSet<PortId>,
    /// How many connections a port loses, since it got far past its share between two looks.
    pub excess: BTreeMap<PortId, usize>,
}

impl Usage {
    pub(crate) fn is_crowded(self) -> bool {
        self.capacity > 0 && self.used >= self.sixteenths(12)
    }

    /// A table with much room cannot become crowded between two looks.
    pub(crate) fn next_look_in(self) -> Duration {
        let room = self.sixteenths(12).saturating_sub(self.used);
        Duration::from_secs((room / MOST_NEW_PER_SECOND).clamp(1, 4) as u64)
    }

    fn sixteenths(self, count: usize) -> usize {
        self.capacity * count / 16
    }

    /// For a crowded table.
    pub(crate) fn judge(self, owners: &ConnectionOwners, held: &BTreeMap<PortId, usize>) -> Verdict {
        let mut projects = BTreeMap::<_, Vec<_>>::new();
        for (&port, &count) in held {
            projects.entry(owners.projects.get(&port)).or_default().push((port, count));
        }
        let (projects, rest) = (Vec::from_iter(projects.into_values()), self.used.saturating_sub(held.values().sum()));
        let closed = at_their_share(&projects, rest, self.sixteenths(12)).into_keys().collect();
        // The table stays crowded, or the same ports would be opened and fill it again.
        let mut excess = at_their_share(&projects, rest, self.sixteenths(13));
        excess.retain(|_, &mut count| count > 0 && self.used > self.sixteenths(14));
        Verdict { closed, excess }
    }
}

/// Shares `room` among the projects, and each project's part among its ports. Answers with the ports that have all of
/// theirs, and how many more they hold. `rest`, which no port holds, counts as one more project's, so that guests do
/// not pay for their host.
fn at_their_share(projects: &[Vec<(PortId, usize)>], rest: usize, room: usize) -> BTreeMap<PortId, usize> {
    let counts = |ports: &[(PortId, usize)]| Vec::from_iter(ports.iter().map(|&(_, count)| count));
    let total = |ports: &[(PortId, usize)]| counts(ports).iter().sum::<usize>();
    let each_project = level(&Vec::from_iter(projects.iter().map(|ports| total(ports)).chain([rest])), room);
    let mut over = BTreeMap::new();
    for ports in projects.iter().filter(|ports| total(ports) >= each_project) {
        let each_port = level(&counts(ports), each_project);
        over.extend(ports.iter().filter_map(|&(port, count)| Some((port, count.checked_sub(each_port)?))));
    }
    over
}

/// The highest limit, up to the largest count, under which the counts add up to no more than `room`.
fn level(counts: &[usize], mut room: usize) -> usize {
    let mut counts = counts.to_vec();
    counts.sort_unstable();
    for (index, &count) in counts.iter().enumerate() {
        let equal_part = room / (counts.len() - index);
        if count > equal_part {
            return equal_part;
        }
        room -= count;
    }
    counts.last().copied().unwrap_or(0)
}

impl Zones {
    pub(crate) fn owners(&self) -> ConnectionOwners {
        let mut owners = ConnectionOwners { zones: self.places.clone(), ..ConnectionOwners::default() };
        for (&vlan, zone) in &self.zones {
            for (&port, holder) in &zone.holders {
                owners.projects.insert(port, holder.project.clone());
                for prefix in holder.settled.keys() {
                    if prefix.prefix_len() == prefix.max_prefix_len() {
                        owners.addresses.insert((vlan, prefix.addr()), port);
                    } else {
                        owners.prefixes.entry(vlan).or_default().push((*prefix, port));
                    }
                }
            }
        }
        owners
    }
}

impl ConnectionOwners {
    /// The port that opened it, or else the one that accepted it. A pair's prefix may cover other ports' addresses.
    pub(crate) fn of(&self, zone: LocalVlan, source: IpAddr, destination: IpAddr) -> Option<PortId> {
        let by_address = |end| self.addresses.get(&(zone, end)).copied();
        let by_prefix = |end| {
            let covering = self.prefixes.get(&zone)?.iter().filter(|(prefix, _)| prefix.contains(&end));
            covering.max_by_key(|(prefix, _)| prefix.prefix_len()).map(|&(_, port)| port)
        };
        let ends = [source, destination];
        ends.into_iter().find_map(by_address).or_else(|| ends.into_iter().find_map(by_prefix))
    }
}
