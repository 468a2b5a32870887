//! Comparing what is held with fresh answers, for `verify`. Nothing here changes what is held.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use isospin_model::{Mac, NetworkId, TunnelType};

use super::{
    item::{Item, Received},
    pull_queue::PullRequest,
    query::{Ask, Id, Query},
    state::HostState,
    sync_state::{SyncState, Tick},
};
use crate::msgs::{dvr::DvrMac, inspect::Difference, l2::TunnelEndpoint};

impl HostState {
    /// Calls that cover all that is held, but for the groups that the server is known not to list.
    pub(crate) fn audit_requests(&mut self) -> Vec<PullRequest> {
        let started = self.tick();
        let wanted = self.wants.iter().filter(|(_, want)| want.sync_state != SyncState::Partial);
        let tables = self.overlay.networks().map(|network| Query(Ask::NetworkPorts, network.0));
        let queries = Vec::from_iter(wanted.map(|(&query, _)| query).chain(tables));
        let mut pull_requests = Vec::new();
        for alike in
            queries.chunk_by(|a, b| a.0 == b.0 && self.pull_queue.may_share(*a) && self.pull_queue.may_share(*b))
        {
            let ask = alike[0].0;
            for batch in alike.chunks(ask.batch()) {
                pull_requests.push(PullRequest {
                    ask,
                    ids: batch.iter().map(|query| query.1).collect(),
                    failures: 0,
                    started,
                });
            }
        }
        pull_requests
    }

    pub(crate) fn compare(&self, pull_request: &PullRequest, answer: &[Received]) -> Vec<Difference> {
        let mut found = Vec::new();
        for received in answer {
            if let Received::Unreadable { reason, .. } = received {
                found
                    .push(Difference::new(pull_request, format_args!("a part of the answer cannot be read: {reason}")));
            }
        }
        for query in pull_request.queries() {
            let problem = match query.0 {
                Ask::NetworkPorts => self.compare_forwarding(NetworkId(query.1), pull_request.started, answer),
                _ => self.compare_objects(query, pull_request.started, answer),
            };
            found.extend(problem.map(|problem| Difference::new(query, problem)));
        }
        found
    }

    fn compare_objects(&self, query: Query, started: Tick, answer: &[Received]) -> Option<String> {
        let items = answer.iter().filter_map(Received::item);
        let theirs = items.filter(|item| item.is_answer_to(query, &self.profile));
        let theirs = BTreeMap::from_iter(theirs.map(|item| (item.id(), item)));
        let ours = BTreeSet::from_iter(self.answers.get(&query));
        let problem = |id: Id| {
            let held = self.held.get(&id);
            let is_overtaken = held.is_some_and(|held| held.arrived > started)
                || (self.tombstones.is_deleted(id) && !self.tombstones.was_deleted_before(id, started))
                || theirs.get(&id).is_some_and(|item| self.tombstones.outdates(id, item.revision(), started));
            let (kind, uuid) = id;
            match (held.filter(|_| ours.contains(&id)), theirs.get(&id)) {
                _ if is_overtaken => None,
                (Some(held), Some(item)) if agrees(query.0, &held.item, item) => None,
                (Some(_), Some(_)) => Some(format!("the cache and the server differ on {kind} {uuid}")),
                (Some(_), None) => Some(format!("the cache has {kind} {uuid}, and the server does not")),
                (None, _) => Some(format!("the server has {kind} {uuid}, and the cache does not")),
            }
        };
        // It may have been given up while the answer was on its way.
        self.wants.get(&query).filter(|want| want.since < started)?;
        let only_theirs = theirs.keys().filter(|id| !ours.contains(id));
        let mut problems = ours.iter().chain(only_theirs).copied().filter_map(problem);
        let (first, more) = (problems.next()?, problems.count());
        Some(if more == 0 { first } else { format!("{first}; and {more} more") })
    }

    fn compare_forwarding(&self, network: NetworkId, started: Tick, answer: &[Received]) -> Option<String> {
        let count = self.count_stale_fdb(network, started, answer);
        (count > 0).then(|| format!("{count} forwarding entries match no port that the server has"))
    }

    pub(crate) fn compare_tunnels(&self, kind: TunnelType, listed: &[TunnelEndpoint]) -> Option<Difference> {
        let remote = listed.iter().map(|it| it.ip_address).filter(|&address| Some(address) != self.profile.local_ip);
        let ours = self.overlay.endpoints().into_iter().filter(|endpoint| endpoint.0 == kind);
        let (theirs, ours) = (BTreeSet::from_iter(remote), BTreeSet::from_iter(ours.map(|endpoint| endpoint.1)));
        let odd = theirs.symmetric_difference(&ours).next()?;
        Some(Difference::new(Query::tunnels(kind), format_args!("the cache and the server differ on {odd}")))
    }

    pub(crate) fn compare_dvr_macs(&self, own: Mac, all: &[DvrMac]) -> Option<Difference> {
        let peers = BTreeSet::from_iter(all.iter().map(|entry| entry.mac_address).filter(|&mac| mac != own));
        let agree = self.dvr_mac().known() == Some(own) && self.dvr_peers() == peers;
        (!agree).then(|| Difference::new(Query::DVR_MACS, "the cache and the server differ"))
    }
}

/// A revision may rise, and a status change, with no push, where nothing that an agent goes by has changed.
fn agrees(ask: Ask, ours: &Item, theirs: &Item) -> bool {
    let mut theirs = theirs.clone();
    let revision = ours.revision();
    if revision > theirs.revision() {
        return false;
    }
    match (&mut theirs, ours) {
        (Item::Port(port), Item::Port(ours)) if ask == Ask::Members => return port.addresses() == ours.addresses(),
        (Item::Port(port), Item::Port(ours)) => {
            let port = Arc::make_mut(port);
            (port.revision, port.status) = (revision, ours.status.clone());
        }
        (Item::Network(network), Item::Network(ours)) => {
            let network = Arc::make_mut(network);
            // A stock server pushes nothing when a segment comes or goes. A port on a new one brings its own copy.
            let known = ours.segments.iter().map(|(id, own)| (*id, network.segments.get(id).unwrap_or(own).clone()));
            (network.revision, network.segments) = (revision, known.collect());
        }
        (Item::SecurityGroup(group), _) => Arc::make_mut(group).revision = revision,
        (Item::Rule(rule), _) => Arc::make_mut(rule).revision = revision,
        (Item::AddressGroup(group), _) => Arc::make_mut(group).revision = revision,
        (Item::QosPolicy(policy), _) => Arc::make_mut(policy).revision = revision,
        (Item::Subnet(subnet), _) => Arc::make_mut(subnet).revision = revision,
        (Item::Port(_) | Item::Network(_), _) => {}
    }
    theirs == *ours
}
