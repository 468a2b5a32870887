//! Taking objects in and letting them go. The highest revision wins, and nothing deleted comes back.

use std::{collections::BTreeSet, sync::Arc};

use isospin_model::{NetworkId, PortId, SecurityGroupId};
use uuid::Uuid;

use super::{Ask, FROM_DISK, Held, HostState, Id, Item, Key, Knowledge, Query, Received, Tick, Ticket, Want};
use crate::msgs::{objects::Port, resources::ResourceType};

#[derive(Clone, Copy)]
pub(super) enum Source {
    Push,
    Pull { started: Tick },
    Disk,
}

impl HostState {
    pub(crate) fn pushed(&mut self, item: Item) {
        if let Some(port) = item.as_port() {
            self.reconsider(port.id);
        }
        self.offer(item, Source::Push);
    }

    pub(crate) fn deleted(&mut self, kind: ResourceType, id: Uuid) {
        self.past.delete((kind, id));
        self.replace((kind, id), None);
        if let Some(query) = Query::only((kind, id)) {
            self.learn(query, Knowledge::Confirmed);
        }
        if kind == ResourceType::Port {
            self.reconsider(PortId(id));
        }
        // No deletion is pushed for the group's rules, nor for those that name it as their remote.
        if kind == ResourceType::SecurityGroup {
            let own = self.answers.get(&Query(Ask::Rules, id));
            for (kind, rule) in Vec::from_iter(own.chain(self.reasons.get(&Query(Ask::Members, id)))) {
                self.deleted(kind, rule);
            }
        }
    }

    /// Takes the complete answer to a pull of objects.
    pub(crate) fn answered(&mut self, ticket: Ticket, answer: Vec<Received>) {
        let (ask, started) = (ticket.ask, ticket.started);
        let queries = self.settle(ticket);
        if ask == Ask::NetworkPorts {
            return self.disprove(queries.iter().map(|query| NetworkId(query.1)), started, &answer);
        }
        let mut present = BTreeSet::new();
        let mut unreadable = BTreeSet::new();
        for received in answer {
            match received {
                Received::Item(item) => {
                    present.extend(item.answers(&self.profile).into_iter().map(|query| (query, item.id())));
                    self.offer(item, Source::Pull { started });
                }
                Received::Unreadable { id, .. } => unreadable.extend(id),
            }
        }
        for query in queries {
            let omitted = self.answers.get(&query).filter(|id| !present.contains(&(query, *id)));
            for id in Vec::from_iter(omitted.filter(|(_, id)| !unreadable.contains(id))) {
                self.omit(query, id, started);
            }
            if self.wants.get(&query).is_some_and(|want| want.since < started) {
                self.learn(query, Knowledge::Confirmed);
            }
            if ask == Ask::Port {
                self.repeat_ignored_report(PortId(query.1), started);
            }
        }
    }

    pub(super) fn offer(&mut self, item: Item, source: Source) {
        let (id, revision) = (item.id(), item.revision());
        let held = self.held.get(&id).map(|held| (held.item.revision(), held.heard));
        let outdated = match (source, held) {
            (Source::Disk, Some(_)) => true,
            (Source::Pull { .. }, Some((_, FROM_DISK))) => false,
            (Source::Pull { started }, Some(held)) => held > (revision, started),
            (Source::Push, Some((held, _))) => held > revision,
            (Source::Pull { started }, None) => self.past.outdates(id, revision, started),
            (Source::Push | Source::Disk, None) => self.past.outdates(id, revision, FROM_DISK),
        };
        if outdated || self.past.is_deleted(id) || self.names_deleted_group(&item) {
            return;
        }
        let heard = match source {
            Source::Push => self.tick(),
            Source::Pull { started } => held.map_or(started, |(_, heard)| heard.max(started)),
            Source::Disk => FROM_DISK,
        };
        if !self.is_needed(&item) {
            let now = self.tick();
            self.past.saw(id, revision, now);
            return self.replace(id, None);
        }
        let asked_for = Query::only(id).is_some_and(|query| self.wants.contains_key(&query));
        self.replace(id, Some(Held { item, heard }));
        if let Some(query) = Query::only(id).filter(|_| heard != FROM_DISK) {
            self.learn(query, Knowledge::Confirmed);
            // A port that a push has just bound here is its own answer.
            if !asked_for && matches!(source, Source::Push) {
                self.agenda.forget(query);
            }
        }
    }

    fn names_deleted_group(&self, item: &Item) -> bool {
        let Item::Rule(_) = item else { return false };
        let mut groups = item.answers(&self.profile).into_iter().chain(item.needs(&self.profile));
        groups.any(|Query(_, group)| self.past.is_deleted((ResourceType::SecurityGroup, group)))
    }

    fn is_needed(&self, item: &Item) -> bool {
        let needs_itself = |port: &Arc<Port>| item.needs(&self.profile).contains(&Query::port(port.id));
        item.answers(&self.profile).iter().any(|query| self.wants.contains_key(query))
            || item.as_port().is_some_and(needs_itself)
    }

    /// The server left `id` out of its answer to `query`, which it was asked at `started`.
    fn omit(&mut self, query: Query, id: Id, started: Tick) {
        let Some(Held { item, heard }) = self.held.get(&id).filter(|held| held.heard < started) else { return };
        let rest = match (query.0, item) {
            // It is being pulled by its id too, which will say what became of it.
            (Ask::Members | Ask::Vips, Item::Port(port)) if self.wants.contains_key(&Query::port(port.id)) => return,
            (Ask::Members, Item::Port(port)) => {
                let mut port = port.clone();
                Arc::make_mut(&mut port).security_groups.remove(&SecurityGroupId(query.1));
                Some(Held { item: Item::Port(port), heard: *heard })
            }
            (Ask::Vips, Item::Port(port)) => {
                let mut port = port.clone();
                Arc::make_mut(&mut port).device_owner.clear();
                Some(Held { item: Item::Port(port), heard: *heard })
            }
            _ => None,
        };
        let missed_revision = item.revision().saturating_add(1);
        self.past.saw(id, missed_revision, started);
        self.replace(id, rest.filter(|rest| self.is_needed(&rest.item)));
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
        before.iter().flat_map(|item| item.answers(&self.profile)).for_each(|query| self.answers.remove(&query, &id));
        after.iter().flat_map(|item| item.answers(&self.profile)).for_each(|query| self.answers.insert(query, id));
        self.announce(before.as_ref(), after.as_ref());
        if let Some(port) = before.as_ref().and_then(Item::as_port) {
            self.replace_lost_spokesman(port);
        }

        let needs = |item: &Option<Item>| BTreeSet::from_iter(item.iter().flat_map(|item| item.needs(&self.profile)));
        let (needed, needs) = (needs(&before), needs(&after));
        for &query in needs.difference(&needed) {
            self.reasons.insert(query, id);
            self.want(query);
        }
        needed.difference(&needs).for_each(|query| self.reasons.remove(query, &id));
        needed.difference(&needs).for_each(|&query| self.release(query));
    }

    fn announce(&mut self, before: Option<&Item>, after: Option<&Item>) {
        let membership = |item: Option<&Item>, group| {
            item.and_then(Item::as_port)
                .filter(|port| port.security_groups.contains(&group))
                .map(|port| port.addresses())
        };
        for item in before.into_iter().chain(after) {
            for query in item.answers(&self.profile) {
                let group = SecurityGroupId(query.1);
                match query.0 {
                    _ if self.knowledge(query) == Knowledge::None => {}
                    Ask::Members if membership(before, group) == membership(after, group) => {}
                    Ask::Members => _ = self.changed.insert(Key::Member(group, PortId(item.id().1))),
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

    pub(super) fn learn(&mut self, query: Query, knowledge: Knowledge) {
        if let Some(want) = self.wants.get_mut(&query).filter(|want| want.knowledge < knowledge) {
            want.knowledge = knowledge;
            self.announce_answer(query);
        }
    }

    pub(super) fn want(&mut self, query: Query) {
        if self.wants.contains_key(&query) {
            return;
        }
        let since = self.tick();
        self.wants.insert(query, Want { since, knowledge: Knowledge::None });
        self.agenda.ask_first(query);
        if query.0 == Ask::Network && self.profile.l2_population {
            self.reports.lacks_forwarding(NetworkId(query.1));
        }
    }

    /// Drops the query and its answer, unless a reason for it is left.
    pub(super) fn release(&mut self, query: Query) {
        let plugged = query.0 == Ask::Port && self.plugged.contains(&PortId(query.1));
        if plugged || self.reasons.get(&query).next().is_some() || self.wants.remove(&query).is_none() {
            return;
        }
        self.agenda.forget(query);
        self.changed.extend(query.key());
        if query.0 == Ask::Network {
            self.forget_forwarding(NetworkId(query.1));
        }
        for id in Vec::from_iter(self.answers.get(&query)) {
            if let Some(held) = self.held.get(&id).filter(|held| !self.is_needed(&held.item)) {
                self.past.saw(id, held.item.revision(), held.heard);
                self.replace(id, None);
            }
        }
    }
}
