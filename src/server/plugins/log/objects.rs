//! Logs as agents pull them and are pushed them.

use std::collections::BTreeSet;

use isospin_model::SecurityGroupId;

use super::document::Log;
use crate::{
    api::Result,
    msgs::{
        Version,
        log::{LOG_OBJECT, LogEvent},
        resources::Event,
    },
    server::{
        framework::{
            Changes, Context, Meta,
            objects::{self, Versioned},
            rest::Object,
        },
        records::{Port, SecurityGroup, SecurityGroupRule},
    },
};

impl Versioned for Log {
    const TYPE: &'static str = LOG_OBJECT.0;

    fn versions() -> &'static [Version] {
        &[LOG_OBJECT.1]
    }

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(objects::with_meta(&self.meta, self.attributes()))
    }

    /// A stock agent reads the `resource_type` of a deleted log.
    fn remains(&self, cx: &Context, version: Version) -> Result<Object> {
        self.fields(cx, version)
    }
}

pub(super) fn push_changes(cx: &Context, changes: &Changes) -> Result<()> {
    objects::push_changes(cx, &changes.of::<Log>()?)?;

    // A stock agent has a flow for each logged rule, and asks for the rules again only when their log is pushed.
    let rules = changes.of::<SecurityGroupRule>()?;
    let rules = rules.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let groups = BTreeSet::from_iter(rules.map(|rule| rule.security_group_id));
    let has_rules_of = |log: &&Log| {
        log.enabled && log.event != LogEvent::Drop && log.resource_id.is_none_or(|group| groups.contains(&group))
    };
    for project in users(cx, &groups)? {
        let logs = cx.find(Meta::by_project::<Log>(), &project)?;
        objects::push_for(cx, &project, Event::Updated, &Vec::from_iter(logs.iter().filter(has_rules_of)))?;
    }
    Ok(())
}

/// The projects that may have ports in the groups.
fn users(cx: &Context, groups: &BTreeSet<SecurityGroupId>) -> Result<BTreeSet<String>> {
    let mut projects = BTreeSet::new();
    for &id in groups {
        // A group that is being created or deleted has no ports.
        let (Some(_), Some(group)) = (cx.original::<SecurityGroup>(id)?, cx.get::<SecurityGroup>(id)?) else {
            continue;
        };
        if !group.meta.grants.is_empty() {
            projects.extend(cx.find(Port::BY_SECURITY_GROUPS, id)?.into_iter().map(|port| port.meta.project_id));
        }
        projects.insert(group.meta.project_id);
    }
    Ok(projects)
}
