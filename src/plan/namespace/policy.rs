//! Routes, and what distributed routers add to them: rules, the tables that those lead to, and fixed neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use isospin_model::Mac;

pub(crate) const MAIN_TABLE: u32 = 254;
/// In a router's namespace, the way to the host's `fip-` namespace.
pub(crate) const FLOATING_TABLE: u32 = 16;
/// Neutron numbers its other tables after addresses, and none comes out lower.
pub(crate) const FIRST_NUMBERED_TABLE: u32 = 32768;

/// Where a route sends packets.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hop {
    pub(crate) device: String,
    /// None for a destination on the link itself.
    pub(crate) via: Option<IpAddr>,
}

pub(crate) type Routes = BTreeMap<IpNet, BTreeSet<Hop>>;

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

pub(super) fn in_table(table: u32) -> String {
    if table == MAIN_TABLE { String::new() } else { format!(" in table {table}") }
}

/// Any other table, and the rules that lead to it, are an operator's.
pub(crate) fn is_neutrons_table(table: u32) -> bool {
    table == FLOATING_TABLE || table >= FIRST_NUMBERED_TABLE
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device.as_ref().map(|device| format!(" iif {device}")).unwrap_or_default();
        write!(f, "{}: from {}{device} lookup {}", self.priority, self.from, self.table)
    }
}
