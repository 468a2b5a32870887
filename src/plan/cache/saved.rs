//! The disk copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{NetworkId, SecurityGroupId, TunnelType};
use serde::{Deserialize, Serialize};

use super::{
    dvr_macs::SavedMacs,
    fdb::Forwarding,
    item::{Item, port_answers, port_has_needs},
    profile::Profile,
    query::{Ask, Query},
    state::HostState,
    store::Source,
    sync_state::{FROM_DISK, SyncState},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Saved<Object = Item> {
    /// The queries whose whole answers are in `objects`.
    answered: Vec<Query>,
    objects: Vec<Object>,
    tunnels: BTreeSet<(TunnelType, IpAddr)>,
    forwarding: BTreeMap<NetworkId, Forwarding>,
    #[serde(default)]
    dvr_macs: SavedMacs,
}

impl Saved {
    /// The same with its objects in another form.
    pub(crate) fn with_objects<T, E>(self, encode: impl FnOnce(Vec<Item>) -> Result<Vec<T>, E>) -> Result<Saved<T>, E> {
        let Self { answered, objects, tunnels, forwarding, dvr_macs } = self;
        Ok(Saved { answered, objects: encode(objects)?, tunnels, forwarding, dvr_macs })
    }

    /// Takes out the groups of more than `most` members, with the ports that are held only for them.
    pub(crate) fn split_off_groups(&mut self, profile: &Profile, most: usize) -> (Vec<SecurityGroupId>, Vec<Item>) {
        if self.objects.len() <= most {
            return Default::default();
        }
        let mut sizes = BTreeMap::<SecurityGroupId, usize>::new();
        for &group in self.objects.iter().filter_map(Item::as_port).flat_map(|port| &port.security_groups) {
            *sizes.entry(group).or_default() += 1;
        }
        let is_large =
            |query: &mut Query| query.0 == Ask::Members && sizes.get(&SecurityGroupId(query.1)) > Some(&most);
        let large = BTreeSet::from_iter(self.answered.extract_if(.., is_large));
        if large.is_empty() {
            return Default::default();
        }
        let others = BTreeSet::from_iter(self.answered.iter().copied());
        // Every save asks this of every member, so it makes no lists of what the port answers and needs.
        let is_only_member = |item: &mut Item| {
            item.as_port().is_some_and(|port| {
                port_answers(port, profile).any(|query| large.contains(&query))
                    && !port_answers(port, profile).any(|query| others.contains(&query))
                    && !port_has_needs(port, profile)
            })
        };
        let members = self.objects.extract_if(.., is_only_member).collect();
        (large.iter().map(|query| SecurityGroupId(query.1)).collect(), members)
    }
}

impl HostState {
    pub(crate) fn save(&self) -> Saved {
        let answered = self.wants.iter().filter(|(_, want)| want.sync_state != SyncState::None);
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
        let confirmed = |state: &Self, query| state.sync_state(query) == SyncState::Confirmed;
        // Members become wanted through rules, which come after ports; and the rules' groups, through ports.
        for item in saved.objects.iter().chain(&saved.objects) {
            self.recall_item(item.clone());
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
        for query in saved.answered {
            self.learn(query, SyncState::Remembered);
        }
    }

    pub(crate) fn recall_item(&mut self, item: Item) {
        if !item.answers(&self.profile).into_iter().any(|query| self.sync_state(query) == SyncState::Confirmed) {
            self.offer(item, Source::Disk);
        }
    }

    /// Every member that was [split off](Saved::split_off_groups) has been through [`recall_item`](Self::recall_item).
    pub(crate) fn recall_groups(&mut self, groups: &[SecurityGroupId]) {
        for group in groups.iter() {
            self.learn(Query(Ask::Members, group.0), SyncState::Remembered);
        }
    }
}
