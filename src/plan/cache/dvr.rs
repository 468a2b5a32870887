//! Following the DVR MACs: this host's, which its distributed routers send from, and those of all others.

use std::collections::BTreeSet;

use isospin_model::Mac;

use super::{
    dvr_macs::SavedMacs,
    key::Key,
    pull_queue::PullRequest,
    query::Query,
    state::HostState,
    sync_state::{FROM_DISK, SyncState, Tick},
    views::Lookup,
};
use crate::msgs::dvr::DvrMac;

impl HostState {
    pub(crate) fn dvr_mac(&self) -> Lookup<Mac> {
        Lookup::new(self.sync_state(Query::DVR_MACS), self.dvr.own)
    }

    pub(crate) fn dvr_peers(&self) -> BTreeSet<Mac> {
        self.dvr.peers.keys().copied().collect()
    }

    /// Takes a cast of all hosts' MACs. Casts of several servers may overtake each other, so only a pull removes any.
    pub(crate) fn dvr_macs_updated(&mut self, all: &[DvrMac]) {
        let now = self.tick();
        self.add_dvr_peers(all, now);
        let own_is_listed = self.dvr.own.is_none_or(|own| all.iter().any(|entry| entry.mac_address == own));
        if !own_is_listed || self.dvr.peers.values().any(|&heard| heard < now) {
            self.pull_queue.ask_again(Query::DVR_MACS);
        }
    }

    /// Takes the answers to the two calls of one request.
    pub(crate) fn dvr_macs_pulled(&mut self, pull_request: PullRequest, own: Mac, all: &[DvrMac]) {
        let started = pull_request.started;
        self.settle(&pull_request, all.len());
        if self.dvr.own.replace(own) != Some(own) {
            self.changed.insert(Key::DvrMac);
        }
        self.add_dvr_peers(all, started);
        let before = self.dvr.peers.len();
        self.dvr.peers.retain(|&mac, &mut heard| heard >= started && mac != own);
        if self.dvr.peers.len() != before {
            self.changed.insert(Key::DvrPeers);
        }
        self.learn(Query::DVR_MACS, SyncState::Confirmed);
    }

    fn add_dvr_peers(&mut self, all: &[DvrMac], when: Tick) {
        for entry in all.iter().filter(|entry| entry.host != self.profile.host) {
            let heard = self.dvr.peers.entry(entry.mac_address).or_insert_with(|| {
                self.changed.insert(Key::DvrPeers);
                when
            });
            *heard = when.max(*heard);
        }
    }

    pub(super) fn save_dvr_macs(&self) -> SavedMacs {
        SavedMacs { own: self.dvr.own, peers: self.dvr_peers() }
    }

    pub(super) fn recall_dvr_macs(&mut self, SavedMacs { own, peers }: SavedMacs) {
        if self.profile.distributed && self.sync_state(Query::DVR_MACS) == SyncState::None {
            self.dvr.own = own;
            for mac in peers {
                self.dvr.peers.entry(mac).or_insert(FROM_DISK);
            }
            self.changed.insert(Key::DvrPeers);
        }
    }
}
