//! Taking objects in and letting them go. The highest revision wins, and nothing deleted comes back, until a restore.

use std::{collections::BTreeSet, sync::Arc};

use isospin_model::{NetworkId, PortId, SecurityGroupId};
use uuid::Uuid;

use super::{
    item::{Item, Received},
    key::Key,
    pull_queue::PullRequest,
    query::{Ask, Id, Query},
    state::{Held, HostState},
    sync_state::{FROM_DISK, SyncState, Tick, Want},
};
use crate::msgs::{objects::Port, resources::ResourceType};

#[derive(Clone, Copy)]
pub(super) enum Source {
    Push,
    Pull { started: Tick },
    Disk,
}

impl HostState {
    pub(crate) fn pushed(&mut self, item: Item) {
        // The disk copy may predate a restore, and then the answer that is on its way may predate this push.
        if self
            .held
            .get(&item.id())
            .is_some_and(|held| held.heard == FROM_DISK && held.item.revision() > item.revision())
        {
            let wanted = item.answers(&self.profile).into_iter().filter(|query| self.wants.contains_key(query));
            for query in wanted {
                self.pull_queue.ask_again(query);
            }
        }
        let port = item.as_port().cloned();
        let network = if let Item::Network(network) = &item { Some(network.clone()) } else { None };
        let is_newer = self.offer(item, Source::Push);
        if let Some(network) = network.filter(|_| is_newer)
            && !self.wants.contains_key(&Query(Ask::Network, network.id.0))
        {
            self.recent_networks.keep(network);
        }
        if let Some(port) = port {
            self.reconsider(port.id);
            if is_newer {
                self.mask_contradicted(&port);
                self.follow_migration(&port);
                self.check_reuse(&port);
            }
        }
    }

    pub(crate) fn deleted(&mut self, kind: ResourceType, id: Uuid) {
        let now = self.tick();
        self.tombstones.delete((kind, id), now);
        self.replace((kind, id), None);
        if let Some(query) = Query::only((kind, id)) {
            self.learn(query, SyncState::Confirmed);
        }
        if kind == ResourceType::Port {
            self.reconsider(PortId(id));
            self.forget_migration(PortId(id));
        }
        // No deletion is pushed for the group's rules, nor for those that name it as their remote.
        if kind == ResourceType::SecurityGroup {
            let own = self.answers.get(&Query(Ask::Rules, id));
            for (kind, rule) in Vec::from_iter(own.chain(self.reasons.get(&Query(Ask::Members, id)))) {
                self.deleted(kind, rule);
            }
        }
    }

    /// Takes a part of the answer to a pull of objects. Anything may happen between two parts.
    pub(crate) fn take_part(&mut self, &PullRequest { ask, started, .. }: &PullRequest, part: &[Received]) {
        for item in part.iter().filter_map(Received::item) {
            // The answer is not believed at once, for it may come from a replica of the database that is a moment behind.
            if started > self.restored && self.was_rolled_back(item, started) {
                self.forget_revisions();
            }
            if started > self.restored
                && ask != Ask::NetworkPorts
                && self.offer(item.clone(), Source::Pull { started })
                && let Some(port) = item.as_port()
            {
                self.follow_migration(port);
            }
        }
    }

    /// Takes the request back, with the whole answer, once every part of it has been taken.
    pub(crate) fn finish_pull(&mut self, pull_request: PullRequest, answer: &[Received]) {
        self.settle(&pull_request, answer.len());
        for query in pull_request.queries().filter(|_| pull_request.started > self.restored).collect::<Vec<_>>() {
            if query.0 == Ask::NetworkPorts {
                self.prune_stale_fdb(NetworkId(query.1), pull_request.started, answer);
                self.follow_migrations(NetworkId(query.1), pull_request.started, answer);
                continue;
            }
            self.conclude(query, pull_request.started, answer, |held| held.heard, SyncState::Confirmed);
            if query.0 == Ask::Port {
                self.repeat_ignored_report(PortId(query.1), pull_request.started);
            }
        }
    }

    /// Drops what `answer` leaves out although it was `known_since` before `started`.
    pub(super) fn conclude(
        &mut self,
        query: Query,
        started: Tick,
        answer: &[Received],
        known_since: fn(&Held) -> Tick,
        sync_state: SyncState,
    ) {
        if started < self.restored {
            return;
        }
        let present = BTreeSet::from_iter(answer.iter().filter_map(|received| match received {
            Received::Item(item) => item.is_answer_to(query, &self.profile).then(|| item.id().1),
            Received::Unreadable { id, .. } => *id,
        }));
        for id in Vec::from_iter(self.answers.get(&query).filter(|id| !present.contains(&id.1))) {
            if self.held.get(&id).is_some_and(|held| known_since(held) < started) {
                self.omit(query, id);
            }
        }
        if self.wants.get(&query).is_some_and(|want| want.since < started) {
            self.learn(query, sync_state);
        }
    }

    /// Says whether the item was newer than what is known, whether or not it is needed.
    pub(super) fn offer(&mut self, item: Item, source: Source) -> bool {
        let (id, revision) = (item.id(), item.revision());
        let earlier = self.held.get(&id);
        let is_void = earlier.is_some_and(|held| self.predates_restore(held));
        let held = earlier.map(|held| (held.item.revision(), held.heard));
        let outdated = match (source, held) {
            (Source::Disk, Some(_)) => true,
            _ if is_void => false,
            (Source::Pull { .. }, Some((_, FROM_DISK))) => false,
            (Source::Pull { started }, Some(held)) => held > (revision, started),
            (Source::Push, Some((held, _))) => held > revision,
            (Source::Pull { started }, None) => self.tombstones.outdates(id, revision, started),
            (Source::Push | Source::Disk, None) => self.tombstones.outdates(id, revision, FROM_DISK),
        };
        if outdated || self.groups_named(&item).chain([id]).any(|id| self.tombstones.is_deleted(id)) {
            return false;
        }
        let rolled_back = earlier.is_some_and(|held| {
            if is_void { held.item != item || held.rolled_back } else { held.rolled_back && held.item == item }
        });
        let now = self.tick();
        let (heard, arrived) = match source {
            Source::Push => (now, now),
            Source::Pull { started } => (held.map_or(started, |(_, heard)| heard.max(started)), now),
            Source::Disk => (FROM_DISK, FROM_DISK),
        };
        if !self.is_needed(&item) {
            if heard != FROM_DISK {
                self.tombstones.saw(id, revision, now);
            }
            self.replace(id, None);
            return true;
        }
        let asked_for = Query::only(id).is_some_and(|query| self.wants.contains_key(&query));
        self.replace(id, Some(Held { item, heard, arrived, rolled_back }));
        if let Some(query) = Query::only(id).filter(|_| heard != FROM_DISK) {
            self.learn(query, SyncState::Confirmed);
            // A port that a push has just bound here is its own answer.
            if !asked_for && self.wants.contains_key(&query) && matches!(source, Source::Push) {
                self.pull_queue.forget(query);
            }
        }
        true
    }

    /// The groups that a rule cannot outlive.
    pub(super) fn groups_named(&self, item: &Item) -> impl Iterator<Item = Id> + use<> {
        let queries = match item {
            Item::Rule(_) => [item.answers(&self.profile), item.needs(&self.profile)].concat(),
            _ => Vec::new(),
        };
        queries.into_iter().map(|Query(_, group)| (ResourceType::SecurityGroup, group))
    }

    fn is_needed(&self, item: &Item) -> bool {
        let needs_itself = |port: &Arc<Port>| item.needs(&self.profile).contains(&Query::port(port.id));
        item.answers(&self.profile).iter().any(|query| self.wants.contains_key(query))
            || item.as_port().is_some_and(needs_itself)
    }

    /// The server left `id` out of its answer to `query`.
    fn omit(&mut self, query: Query, id: Id) {
        let Some(mut rest) = self.held.get(&id).cloned() else { return };
        let missed_revision = self.has_valid_revision(&rest).then(|| rest.item.revision().saturating_add(1));
        let remains = match (query.0, &mut rest.item) {
            // It is being pulled by its id too, which will say what became of it.
            (Ask::Members | Ask::Vips, Item::Port(port)) if self.wants.contains_key(&Query::port(port.id)) => return,
            (Ask::Members, Item::Port(port)) => {
                Arc::make_mut(port).security_groups.remove(&SecurityGroupId(query.1));
                true
            }
            (Ask::Vips, Item::Port(port)) => {
                Arc::make_mut(port).device_owner.clear();
                true
            }
            _ => false,
        };
        if let Some(revision) = missed_revision {
            let now = self.tick();
            self.tombstones.saw(id, revision, now);
        }
        self.replace(id, Some(rest).filter(|rest| remains && self.is_needed(&rest.item)));
    }

    /// The one place where what is held changes.
    fn replace(&mut self, id: Id, new: Option<Held>) {
        let after = new.as_ref().map(|held| held.item.clone());
        let before = match new {
            Some(held) => self.held.insert(id, held),
            None => self.held.remove(&id),
        };
        let before = before.map(|held| held.item);
        if before == after {
            return;
        }
        for query in before.iter().flat_map(|item| item.answers(&self.profile)) {
            self.answers.remove(&query, &id);
        }
        for query in after.iter().flat_map(|item| item.answers(&self.profile)) {
            self.answers.insert(query, id);
        }
        self.index_fixed_ips(before.as_ref(), after.as_ref());
        self.announce(before.as_ref(), after.as_ref());
        if let Some(port) = before.as_ref().and_then(Item::as_port) {
            self.replace_refreshing_port(port);
        }

        let needs = |item: &Option<Item>| BTreeSet::from_iter(item.iter().flat_map(|item| item.needs(&self.profile)));
        let (needed, needs) = (needs(&before), needs(&after));
        for &query in needs.difference(&needed) {
            self.reasons.insert(query, id);
            self.want(query);
        }
        for query in needed.difference(&needs) {
            self.reasons.remove(query, &id);
        }
        for &query in needed.difference(&needs) {
            self.release(query);
        }
    }

    fn announce(&mut self, before: Option<&Item>, after: Option<&Item>) {
        let membership = |item: Option<&Item>, group| {
            item.and_then(Item::as_port)
                .filter(|port| port.security_groups.contains(&group))
                .map(|port| port.addresses())
        };
        let ports = before.and_then(Item::as_port).zip(after.and_then(Item::as_port));
        let has_same_wiring = ports.is_some_and(|(before, after)| before.is_wired_like(after));
        for item in before.into_iter().chain(after) {
            for query in item.answers(&self.profile) {
                let group = SecurityGroupId(query.1);
                match query.0 {
                    _ if self.sync_state(query) == SyncState::None => {}
                    Ask::Members if membership(before, group) == membership(after, group) => {}
                    Ask::Members => _ = self.changed.insert(Key::Member(group, PortId(item.id().1))),
                    Ask::Port if has_same_wiring => _ = self.changed.insert(Key::Revision(PortId(query.1))),
                    _ => self.announce_answer(query),
                }
            }
        }
    }

    fn announce_answer(&mut self, query: Query) {
        self.changed.extend(query.key());
        if query.0 == Ask::Network {
            self.changed.extend(self.reasons.get(&query).map(|(_, port)| Key::Port(PortId(port))));
        }
    }

    pub(super) fn learn(&mut self, query: Query, sync_state: SyncState) {
        if let Some(want) = self.wants.get_mut(&query).filter(|want| want.sync_state < sync_state) {
            want.sync_state = sync_state;
            self.announce_answer(query);
        }
    }

    pub(super) fn want(&mut self, query: Query) {
        if self.wants.contains_key(&query) {
            return;
        }
        let since = self.tick();
        self.wants.insert(query, Want { since, sync_state: SyncState::None });
        self.pull_queue.ask_first(query);
        if query.0 != Ask::Network {
            return;
        }
        if self.profile.l2_population {
            self.reports.lacks_forwarding(NetworkId(query.1));
        }
        if let Some(network) = self.recent_networks.take(NetworkId(query.1))
            && self.offer(Item::Network(network), Source::Push)
        {
            self.pull_queue.forget(query);
        }
    }

    /// Drops the query and its answer, unless a reason for it is left.
    pub(super) fn release(&mut self, query: Query) {
        let plugged = query.0 == Ask::Port && self.plugged.contains(&PortId(query.1));
        if plugged || self.reasons.get(&query).next().is_some() || self.wants.remove(&query).is_none() {
            return;
        }
        self.pull_queue.give_up(query);
        self.changed.extend(query.key());
        if query.0 == Ask::Network {
            self.forget_forwarding(NetworkId(query.1));
        }
        for id in Vec::from_iter(self.answers.get(&query)) {
            if let Some(held) = self.held.get(&id).filter(|held| !self.is_needed(&held.item)) {
                if self.has_valid_revision(held) {
                    self.tombstones.saw(id, held.item.revision(), held.arrived);
                }
                self.replace(id, None);
            }
        }
    }
}
