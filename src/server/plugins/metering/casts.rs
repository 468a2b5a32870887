//! Tells the metering agents on a router's hosts what has changed.
//!
//! isospin's agent is only told to pull. A stock agent's pull notices only new gateways, so it gets the labels.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    documents::{MeteringLabel, MeteringLabelRule},
    rpc::{Labels, describe, with_rules},
};
use crate::{
    api::Result,
    msgs::{
        Method, Target,
        agent::{self, L3_AGENT},
        metering::{
            AddMeteringLabel, Label, MeteredRoutersUpdated, PULLS_LABELS, RemoveMeteringLabel, UpdateMeteringLabelRules,
        },
        topics::METERING_AGENT,
    },
    server::{
        framework::{Changes, Context, Meta, outbox},
        plugins::agents::scheduling::{self, Assignment},
        records::{Agent, DvrHostBinding, Router},
    },
};

/// Makes an agent pull when a router comes to its host, leaves it, or changes in what the agent is told.
pub(super) fn follow_routers(cx: &Context, changes: &Changes) -> Result<()> {
    let mut hosts = BTreeSet::new();
    for change in changes.of::<Assignment>()?.iter() {
        let assignments = change.before.iter().chain(&change.after);
        let agents = cx.get_readable::<Agent>(assignments.map(|assignment| assignment.agent))?;
        hosts.extend(agents.into_iter().filter(|agent| agent.agent_type == L3_AGENT).map(|agent| agent.host));
    }
    for change in changes.of::<DvrHostBinding>()?.iter() {
        hosts.extend(change.before.iter().chain(&change.after).map(|binding| binding.host.clone()));
    }
    let told = |it: &Router| (it.admin_state_up, it.distributed, it.gateway.map(|gateway| gateway.port_id));
    for change in changes.of::<Router>()?.iter() {
        if let (Some(before), Some(after)) = (&change.before, &change.after)
            && told(before) != told(after)
        {
            hosts.extend(hosts_of(cx, after)?);
        }
    }
    for host in hosts {
        if agent_on(cx, &host)?.is_some() {
            tell_to_pull(cx, &host)?;
        }
    }
    Ok(())
}

pub(super) fn follow_labels(cx: &Context, changes: &Changes) -> Result<()> {
    let mut created = Vec::new();
    for change in changes.of::<MeteringLabel>()?.iter() {
        match (&change.before, &change.after) {
            (None, Some(label)) => created.push(label.clone()),
            (Some(label), None) => tell_of_one(cx, label, |routers| RemoveMeteringLabel { routers })?,
            _ => {}
        }
    }
    if !created.is_empty() {
        // A stock agent that first hears of a router this way never adds the labels that were left out.
        let mut labels = Labels::load(cx)?;
        tell(cx, &created, |router| labels.of(cx, router), |routers| AddMeteringLabel { routers })?;
    }

    // A whole list may be repeated, and may cross a pull, where a single added rule would be added twice.
    let rules = changes.of::<MeteringLabelRule>()?;
    let rules = rules.iter().flat_map(|change| change.before.iter().chain(&change.after));
    for label in cx.get_many::<MeteringLabel>(BTreeSet::from_iter(rules.map(|rule| rule.metering_label_id)))? {
        tell_of_one(cx, &label, |routers| UpdateMeteringLabelRules { routers })?;
    }
    Ok(())
}

fn tell_of_one<M: Method>(cx: &Context, label: &MeteringLabel, method: fn(Vec<Value>) -> M) -> Result<()> {
    let described = with_rules(cx, label)?;
    tell(cx, std::slice::from_ref(label), |_| Ok(vec![described.clone()]), method)
}

/// Sends each agent its host's routers on which any of `changed` counts, each with the labels that `labels_of` gives.
fn tell<M: Method>(
    cx: &Context,
    changed: &[MeteringLabel],
    mut labels_of: impl FnMut(&Router) -> Result<Vec<Label>>,
    method: fn(Vec<Value>) -> M,
) -> Result<()> {
    let routers: Vec<Router> = if changed.iter().any(|label| label.shared) {
        cx.all()?
    } else {
        cx.find_any(Meta::by_project(), BTreeSet::from_iter(changed.iter().map(|label| &label.meta.project_id)))?
    };
    let (mut by_host, mut pulling) = (BTreeMap::<String, Vec<Value>>::new(), BTreeSet::new());
    for router in routers.iter().filter(|router| router.admin_state_up) {
        for host in hosts_of(cx, router)? {
            let Some(agent) = agent_on(cx, &host)? else { continue };
            if agent.setting(PULLS_LABELS) == true {
                pulling.insert(host);
            } else {
                by_host.entry(host).or_default().push(describe(router, labels_of(router)?));
            }
        }
    }
    pulling.iter().try_for_each(|host| tell_to_pull(cx, host))?;
    // These are large and must stay in order, so they have one queue of their own.
    let cast =
        |host: &str, method: M| outbox::cast_for(cx, METERING_AGENT, Target::host(METERING_AGENT, host), &method);
    by_host.into_iter().try_for_each(|(host, routers)| cast(&host, method(routers)))
}

fn hosts_of(cx: &Context, router: &Router) -> Result<BTreeSet<String>> {
    let mut hosts = BTreeSet::from_iter(scheduling::agents(cx, router.id.0)?.into_iter().map(|agent| agent.host));
    if router.distributed {
        hosts.extend(cx.find(DvrHostBinding::BY_ROUTER_ID, router.id)?.into_iter().map(|binding| binding.host));
    }
    Ok(hosts)
}

fn agent_on(cx: &Context, host: &str) -> Result<Option<Agent>> {
    Agent::on(cx, agent::METERING_AGENT, host)
}

fn tell_to_pull(cx: &Context, host: &str) -> Result<()> {
    outbox::cast_for(
        cx,
        "metering-pulls",
        Target::host(METERING_AGENT, host),
        &MeteredRoutersUpdated { routers: Vec::new() },
    )
}
