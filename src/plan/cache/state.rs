//! All that the cache holds. Each file above this one adds the methods for one job.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::PortId;

use super::{
    dvr_macs::DvrMacs,
    fdb::Overlay,
    index::Index,
    item::{FixedIp, Item},
    key::Key,
    profile::Profile,
    pull_queue::PullQueue,
    query::{Id, Query},
    recent::RecentNetworks,
    report_queue::Reports,
    sync_state::{SyncState, Tick, Want},
    tombstones::Tombstones,
};

#[derive(Clone)]
pub(super) struct Held {
    pub item: Item,
    /// When it was pushed, or when the pull that brought it began.
    pub heard: Tick,
    /// When its message arrived.
    pub arrived: Tick,
    /// Whether this revision took the place of one from before a restore.
    pub rolled_back: bool,
}

/// An object is in `held` only while it answers one of `wants`, and a query is wanted only while a plugged port, a held
/// object or the profile is a reason for it. `answers`, `reasons` and `holders` index `held`, and change with it.
#[derive(Default)]
pub(crate) struct HostState {
    pub(super) profile: Profile,
    pub(super) now: Tick,
    /// When the database was last found to have been restored.
    pub(super) restored: Tick,
    pub(super) restores: u64,
    pub(super) plugged: BTreeSet<PortId>,
    pub(super) wants: BTreeMap<Query, Want>,
    pub(super) held: BTreeMap<Id, Held>,
    /// The held objects that answer a query.
    pub(super) answers: Index<Query, Id>,
    /// The held objects that are the reason for a query.
    pub(super) reasons: Index<Query, Id>,
    /// The held ports that have an address.
    pub(super) holders: Index<FixedIp, PortId>,
    pub(super) tombstones: Tombstones,
    pub(super) recent_networks: RecentNetworks,
    pub(super) pull_queue: PullQueue,
    pub(super) overlay: Overlay,
    pub(super) dvr: DvrMacs,
    pub(super) reports: Reports,
    pub(super) changed: BTreeSet<Key>,
}

impl HostState {
    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(crate) fn plugged(&self) -> &BTreeSet<PortId> {
        &self.plugged
    }

    /// What has changed since the last call.
    pub(crate) fn take_changes(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.changed)
    }

    /// How many objects are held.
    pub(crate) fn size(&self) -> usize {
        self.held.len()
    }

    pub(super) fn tick(&mut self) -> Tick {
        isospin_supervision::fault_point();
        self.now += 1;
        self.now
    }

    pub(super) fn sync_state(&self, query: Query) -> SyncState {
        self.wants.get(&query).map_or(SyncState::None, |want| want.sync_state)
    }
}
