//! Router ports that are plugged in on several hosts at once.
//!
//! A distributed router's interface has only copies. An HA router's ports have one on each of its hosts, and are also
//! bound to the host on which it is active.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::BindingLevel;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DistributedBindings {
    /// `None` where the binding failed.
    pub levels: BTreeMap<String, Option<BindingLevel>>,
    /// The hosts whose L2 agent has reported its copy up.
    pub wired: BTreeSet<String>,
}

impl DistributedBindings {
    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.levels.keys()
    }

    pub fn bound(&self) -> impl Iterator<Item = (&String, &BindingLevel)> {
        self.levels.iter().filter_map(|(host, level)| Some((host, level.as_ref()?)))
    }

    pub fn is_wired_on(&self, host: &str) -> bool {
        self.wired.contains(host)
    }

    /// Keeps the copies on `hosts`, and adds unbound ones on the rest of them.
    pub fn spread(&mut self, hosts: &BTreeSet<String>) {
        self.levels = hosts.iter().map(|host| (host.clone(), self.levels.remove(host).flatten())).collect();
    }

    pub fn failed(&self) -> impl Iterator<Item = &String> {
        self.levels.iter().filter(|(_, level)| level.is_none()).map(|(host, _)| host)
    }
}
