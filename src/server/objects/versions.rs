//! Which object versions the agents read.
//!
//! Every registered agent counts, also one that is dead or disabled: it may still be listening.

use std::collections::{BTreeMap, BTreeSet};

use isospin_store::Document;
use serde::{Deserialize, Serialize};

use crate::{
    msgs::{Target, Version, agent::ReportAgentResourceVersions, resources::ResourceType, topics::RESOURCE_VERSIONS},
    server::{Context, Result, agents::Agent, notify},
};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct InUse(BTreeMap<String, BTreeSet<Version>>);

const THE_ONE: &str = "all";

impl Document for InUse {
    const KIND: &'static str = "object_versions";

    fn id(&self) -> String {
        THE_ONE.to_owned()
    }
}

impl InUse {
    fn add(&mut self, versions: &BTreeMap<String, Version>) {
        for (name, &version) in versions {
            if known(name).contains(&version) {
                self.0.entry(name.clone()).or_default().insert(version);
            }
        }
    }
}

/// The versions in which an object can be rendered, oldest first.
pub(super) fn known(kind: &str) -> &'static [Version] {
    match kind {
        "PortForwarding" => &[Version(1, 3)],
        _ => kind.parse().map_or(&[], ResourceType::versions),
    }
}

pub(super) fn newest(kind: &str) -> Version {
    known(kind).last().copied().unwrap_or(Version(1, 0))
}

/// The newest version, if no agent has named one.
pub(super) fn in_use(cx: &Context, kind: &str) -> Result<BTreeSet<Version>> {
    let reported = cx.get::<InUse>(THE_ONE)?.and_then(|mut all| all.0.remove(kind));
    Ok(reported.unwrap_or_else(|| [newest(kind)].into()))
}

pub(crate) fn merge_versions(cx: &Context, versions: &BTreeMap<String, Version>) -> Result<()> {
    let mut all = cx.lock::<InUse>(THE_ONE)?.unwrap_or_default();
    all.add(versions);
    Ok(cx.put(&all)?)
}

pub(crate) fn follow_agents(cx: &Context) -> Result<()> {
    for change in cx.changes::<Agent>()? {
        let [before, after] = [change.before, change.after].map(|it| it.filter(|it| !it.resource_versions.is_empty()));
        if before.as_ref().map(|it| &it.resource_versions) == after.as_ref().map(|it| &it.resource_versions) {
            continue;
        }
        if before.is_some() {
            cx.lock::<InUse>(THE_ONE)?;
            let mut remaining = InUse::default();
            cx.all::<Agent>()?.iter().for_each(|agent| remaining.add(&agent.resource_versions));
            cx.put(&remaining)?;
        }
        if let Some(Agent { agent_type, host: agent_host, resource_versions: version_map, .. }) = after {
            merge_versions(cx, &version_map)?;
            let report = ReportAgentResourceVersions { agent_type, agent_host, version_map };
            notify::cast(cx, Target::fanout(RESOURCE_VERSIONS), &report)?;
        }
    }
    Ok(())
}
