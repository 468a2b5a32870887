//! Doing without the list of a group's members, which a stock server cannot send beyond the broker's limit on messages.
//!
//! The members that are known anyway, from the disk copy, from pushes or as ports of this host, are checked by their ids
//! and stand for the group. That admits nobody who is not a member, and lets every port go on.

use std::collections::BTreeSet;

use isospin_model::{PortId, SecurityGroupId};
use uuid::Uuid;

use super::{
    item::Received,
    pull_queue::PullRequest,
    query::{Ask, Query},
    state::HostState,
    sync_state::SyncState,
};

impl HostState {
    /// Whether the disk copy had the group's members, and the server has said nothing of them since.
    pub(crate) fn remembers_members(&self, group: SecurityGroupId) -> bool {
        self.sync_state(Query(Ask::Members, group.0)) == SyncState::Remembered
    }

    /// The members to ask for by id. The request is for [`known_members_checked`](Self::known_members_checked) alone.
    pub(crate) fn check_known_members(&mut self, group: SecurityGroupId) -> (PullRequest, Vec<Uuid>) {
        let members = self.answers.get(&Query(Ask::Members, group.0)).map(|(_, port)| port).collect();
        (PullRequest { ask: Ask::Members, ids: vec![group.0], failures: 0, started: self.tick() }, members)
    }

    /// `answer` has been through [`take_part`](Self::take_part).
    pub(crate) fn known_members_checked(&mut self, pull_request: &PullRequest, answer: &[Received]) {
        for query in pull_request.queries() {
            // One that has arrived since was not asked for.
            self.conclude(query, pull_request.started, answer, |held| held.arrived, SyncState::Partial);
        }
    }

    pub(crate) fn is_partial(&self, group: SecurityGroupId) -> bool {
        self.sync_state(Query(Ask::Members, group.0)) == SyncState::Partial
    }

    /// The groups of which only some members are known.
    pub(crate) fn partial_groups(&self) -> BTreeSet<SecurityGroupId> {
        let partial = self.wants.iter().filter(|(_, want)| want.sync_state == SyncState::Partial);
        partial.map(|(query, _)| SecurityGroupId(query.1)).collect()
    }

    /// Those that the port's rules name.
    pub(crate) fn partial_groups_of(&self, port: PortId) -> BTreeSet<SecurityGroupId> {
        let own = self.port(port).known().map(|known| known.port.security_groups.clone()).unwrap_or_default();
        let rules = BTreeSet::from_iter(own.iter().flat_map(|group| self.answers.get(&Query(Ask::Rules, group.0))));
        let mut groups = self.partial_groups();
        groups.retain(|group| self.reasons.get(&Query(Ask::Members, group.0)).any(|rule| rules.contains(&rule)));
        groups
    }
}
