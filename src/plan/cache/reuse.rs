//! Noticing that a member's fixed address has gone to another port of its network.
//!
//! Projects' pushes overtake each other, so the one that takes the address from the member may come much later, and the
//! other port would pass for the member until then. Either push may be the older one, so the server is asked at once.

use std::collections::BTreeSet;

use isospin_model::PortId;

use super::{
    item::{FixedIp, Item},
    query::{Ask, Query},
    state::HostState,
};
use crate::msgs::{objects::Port, resources::ResourceType};

fn fixed_ips(port: &Port) -> impl Iterator<Item = FixedIp> {
    port.fixed_ips.iter().map(|&ip| (port.network_id, ip))
}

impl HostState {
    pub(super) fn index_fixed_ips(&mut self, before: Option<&Item>, after: Option<&Item>) {
        if let Some(port) = before.and_then(Item::as_port) {
            for address in fixed_ips(port) {
                self.holders.remove(&address, &port.id);
            }
        }
        if let Some(port) = after.and_then(Item::as_port) {
            for address in fixed_ips(port) {
                self.holders.insert(address, port.id);
            }
        }
    }

    /// Pulls by id the members among the pushed port and the others that seem to have one of its addresses.
    pub(super) fn check_reuse(&mut self, port: &Port) {
        let mut rivals = BTreeSet::new();
        for address in fixed_ips(port) {
            rivals.extend(self.holders.get(&address).chain(self.tombstones.replace_holder(address, port.id)));
        }
        rivals.retain(|&other| other != port.id && !self.tombstones.is_deleted((ResourceType::Port, other.0)));
        if rivals.is_empty() {
            return;
        }
        for id in rivals.into_iter().chain([port.id]) {
            if self.is_held_member(id) {
                self.pull_queue.ask_first(Query::port(id));
            }
        }
    }

    /// Whether it is in a group that a held rule names as its remote.
    pub(super) fn is_held_member(&self, port: PortId) -> bool {
        let port = self.held.get(&(ResourceType::Port, port.0)).and_then(|held| held.item.as_port());
        let mut groups = port.into_iter().flat_map(|port| &port.security_groups);
        groups.any(|group| self.wants.contains_key(&Query(Ask::Members, group.0)))
    }
}
