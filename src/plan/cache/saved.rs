//! The disk copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{NetworkId, TunnelType};
use serde::{Deserialize, Serialize};

use super::{FROM_DISK, Forwarding, HostState, Item, Knowledge, Query, dvr::SavedMacs, store::Source};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// The queries whose whole answers are in `objects`.
    answered: Vec<Query>,
    objects: Vec<Item>,
    tunnels: BTreeSet<(TunnelType, IpAddr)>,
    forwarding: BTreeMap<NetworkId, Forwarding>,
    #[serde(default)]
    dvr_macs: SavedMacs,
}

impl HostState {
    pub(crate) fn save(&self) -> Saved {
        let answered = self.wants.iter().filter(|(_, want)| want.knowledge != Knowledge::None);
        Saved {
            answered: answered.map(|(&query, _)| query).collect(),
            objects: self.held.values().map(|held| held.item.clone()).collect(),
            tunnels: self.overlay.endpoints(),
            forwarding: self.overlay.networks().map(|network| (network, self.forwarding(network))).collect(),
            dvr_macs: self.save_dvr_macs(),
        }
    }

    /// Fills in what the server has said nothing about.
    pub(crate) fn recall(&mut self, saved: Saved) {
        let confirmed = |state: &Self, query| state.knowledge(query) == Knowledge::Confirmed;
        // Members become wanted through rules, which come after ports; and the rules' groups, through ports.
        for item in saved.objects.iter().chain(&saved.objects) {
            if !item.answers(&self.profile).into_iter().any(|query| confirmed(self, query)) {
                self.offer(item.clone(), Source::Disk);
            }
        }
        for (kind, remote) in saved.tunnels {
            if !confirmed(self, Query::tunnels(kind)) {
                self.add_endpoint(kind, remote, None, FROM_DISK);
            }
        }
        for (network, forwarding) in saved.forwarding {
            if self.profile.l2_population {
                self.recall_forwarding(network, forwarding);
            }
        }
        self.recall_dvr_macs(saved.dvr_macs);
        saved.answered.into_iter().for_each(|query| self.learn(query, Knowledge::Remembered));
    }
}
