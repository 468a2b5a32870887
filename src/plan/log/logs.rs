//! The cloud's enabled logs, and which of them cover a port.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::{LogId, PortId, SecurityGroupId};

use super::report::Verdict;
use crate::msgs::{
    log::{Log, LogEvent, SECURITY_GROUP},
    objects::Port,
};

/// The narrowest thing that a log names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Port(PortId),
    Group(SecurityGroupId),
    Project(String),
}

impl Scope {
    fn of(log: &Log) -> Self {
        match (log.target_id, log.resource_id) {
            (Some(port), _) => Self::Port(port),
            (None, Some(group)) => Self::Group(group),
            (None, None) => Self::Project(log.project_id.clone().unwrap_or_default()),
        }
    }
}

/// `by_scope` has exactly the ids of `by_id`, and no empty set.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Logs {
    by_id: BTreeMap<LogId, Log>,
    by_scope: BTreeMap<Scope, BTreeSet<LogId>>,
    /// A stock server files an admin's log under the admin's project, whoever owns the port or group that it names.
    crosses_projects: bool,
}

/// What is logged of one port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    accept: BTreeSet<LogId>,
    drop: BTreeSet<LogId>,
    /// What these groups' rules accept is logged.
    pub groups: BTreeSet<SecurityGroupId>,
}

impl Selection {
    /// The logs that ask for packets with this verdict.
    pub(crate) fn logs(&self, verdict: Verdict) -> &BTreeSet<LogId> {
        if verdict == Verdict::Accept { &self.accept } else { &self.drop }
    }
}

impl Logs {
    pub(crate) fn new(logs: impl IntoIterator<Item = Log>, from_stock_server: bool) -> Self {
        let mut all = Self { crosses_projects: from_stock_server, ..Self::default() };
        for log in logs {
            all.insert(log);
        }
        all
    }

    /// Leaves out a log that is disabled, or that is another agent's business.
    pub(crate) fn insert(&mut self, log: Log) {
        self.remove(log.id);
        if log.enabled && log.resource_type == SECURITY_GROUP {
            self.by_scope.entry(Scope::of(&log)).or_default().insert(log.id);
            self.by_id.insert(log.id, log);
        }
    }

    pub(crate) fn remove(&mut self, id: LogId) {
        let Some(scope) = self.by_id.remove(&id).as_ref().map(Scope::of) else { return };
        if self.by_scope.get_mut(&scope).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_scope.remove(&scope);
        }
    }

    pub(crate) fn holds(&self, log: &Log) -> bool {
        self.by_id.get(&log.id) == Some(log)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.len()
    }

    /// The logs that only one of the two has, or that they have in different forms.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<LogId> {
        let ids = self.by_id.keys().chain(other.by_id.keys());
        ids.filter(|id| self.by_id.get(id) != other.by_id.get(id)).copied().collect()
    }

    pub(crate) fn select(&self, port: &Port) -> Selection {
        let groups = port.security_groups.iter().map(|&group| Scope::Group(group));
        let scopes = groups.chain([Scope::Port(port.id), Scope::Project(port.project_id.clone())]);
        let mut selection = Selection::default();
        for log in scopes.filter_map(|scope| self.by_scope.get(&scope)).flatten().map(|id| &self.by_id[id]) {
            let may_see = self.crosses_projects || log.project_id.as_ref() == Some(&port.project_id);
            if !may_see || log.resource_id.is_some_and(|group| !port.security_groups.contains(&group)) {
                continue;
            }
            if log.event != LogEvent::Accept {
                selection.drop.insert(log.id);
            }
            if log.event != LogEvent::Drop {
                selection.accept.insert(log.id);
                match log.resource_id {
                    Some(group) => _ = selection.groups.insert(group),
                    None => selection.groups.extend(&port.security_groups),
                }
            }
        }
        selection
    }
}
