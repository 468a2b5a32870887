//! What distributed routers add to a namespace: routing rules, the tables that they lead to, and fixed neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use isospin_model::Mac;

use super::{Difference, Found, Routes};

pub(crate) const MAIN_TABLE: u32 = 254;
/// In a router's namespace, the way to the host's `fip-` namespace.
pub(crate) const FLOATING_TABLE: u32 = 16;
/// Neutron numbers its other tables after addresses, and none comes out lower.
pub(crate) const FIRST_NUMBERED_TABLE: u32 = 32768;

/// A line of `ip rule`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rule {
    pub(crate) priority: u32,
    /// With a prefix length of 0, it only gives the family.
    pub(crate) from: IpNet,
    pub(crate) device: Option<String>,
    pub(crate) table: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) rules: BTreeSet<Rule>,
    pub(crate) tables: BTreeMap<u32, Routes>,
    /// Permanent entries, by device. Devices that are not listed keep whatever they have.
    pub(crate) neighbours: BTreeMap<String, Arc<BTreeMap<IpAddr, Mac>>>,
    /// Devices of which only some entries are known. They lose no others than these.
    pub(crate) withdrawn: BTreeMap<String, BTreeSet<IpAddr>>,
    /// Those of the entries that may have any of several MAC addresses, as guests hand the address over.
    pub(crate) shared: BTreeMap<String, BTreeMap<IpAddr, BTreeSet<Mac>>>,
    /// By device, the address pairs that are prefixes. Their addresses get entries only as they are needed.
    pub(crate) prefixes: BTreeMap<String, BTreeSet<(IpNet, Mac)>>,
}

/// Any other table, and the rules that lead to it, are an operator's.
pub(crate) fn is_neutrons_table(table: u32) -> bool {
    table == FLOATING_TABLE || table >= FIRST_NUMBERED_TABLE
}

impl Policy {
    /// What differs, leaving out the `spared` tables and their rules. New rules come before old ones go.
    pub(super) fn differences<'a>(&'a self, found: &'a Found, spared: &[u32]) -> Vec<Difference<'a>> {
        static NONE: Routes = Routes::new();
        let (mut differences, there) = (Vec::new(), &found.policy);
        let tables: BTreeSet<_> = self.tables.keys().chain(there.tables.keys()).collect();
        for table in tables.into_iter().filter(|table| !spared.contains(table)) {
            let [wanted, found] = [self, there].map(|policy| policy.tables.get(table).unwrap_or(&NONE));
            differences.extend(super::route_differences(*table, wanted, found));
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

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device.as_ref().map(|device| format!(" iif {device}")).unwrap_or_default();
        write!(f, "{}: from {}{device} lookup {}", self.priority, self.from, self.table)
    }
}
