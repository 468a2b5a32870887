//! Which DHCP agents serve a network, and which L3 agent a router.

mod choice;
pub(crate) mod dhcp;

use std::collections::BTreeSet;

use isospin_model::AgentId;
use isospin_store::{Document, Index};
use serde::{Deserialize, Serialize};
use tracing::warn;
use uuid::Uuid;

use self::choice::Candidate;
use crate::{
    msgs::agent::OVS_AGENT,
    server::{Context, Result, agents::{Agent, arrival}},
    settings::Settings,
};

/// A resource that agents of one type serve.
pub(crate) trait Hosted: Document {
    const AGENT_TYPE: &'static str;

    fn uuid(&self) -> Uuid;

    /// How many agents should serve it now.
    fn wanted(&self, cx: &Context) -> Result<usize>;

    fn zone_hints(&self) -> &[String];

    fn suits(&self, cx: &Context, agent: &Agent) -> Result<bool>;

    /// Whether agents that arrive are given what nobody serves.
    fn schedules_itself(settings: &Settings) -> bool;

    /// What the agent carries besides its assignments; it counts first.
    fn reported_load(_: &Settings, _: &Agent) -> u64 {
        0
    }

    /// Tells the agent.
    fn assigned(&self, cx: &Context, host: &str) -> Result<()>;

    /// Tells the agent, and frees what the resource had on its host.
    fn unassigned(&self, cx: &Context, host: &str) -> Result<()>;
}

/// One agent's duty to serve one resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    resource: Uuid,
    agent: AgentId,
    host: String,
}

impl Assignment {
    fn id_of(resource: Uuid, agent: AgentId) -> Uuid {
        Uuid::new_v5(&resource, agent.0.as_bytes())
    }
}

impl Document for Assignment {
    const KIND: &'static str = "assignment";

    fn id(&self) -> String {
        Self::id_of(self.resource, self.agent).to_string()
    }

    fn index(&self, index: &mut Index) {
        index.key("resource", self.resource);
        index.key("agent", self.agent);
    }
}

fn assignments(cx: &Context, resource: Uuid) -> Result<Vec<Assignment>> {
    Ok(cx.find("resource", resource)?)
}

/// The hosts whose agents serve the resource, dead or alive.
pub(crate) fn hosts(cx: &Context, resource: Uuid) -> Result<Vec<String>> {
    Ok(assignments(cx, resource)?.into_iter().map(|assignment| assignment.host).collect())
}

pub(crate) fn agents(cx: &Context, resource: Uuid) -> Result<Vec<Agent>> {
    Ok(cx.get_many(assignments(cx, resource)?.iter().map(|assignment| assignment.agent))?)
}

/// The availability zones in which the resource is served.
pub(crate) fn zones(cx: &Context, resource: Uuid) -> Result<Vec<String>> {
    let zones: BTreeSet<_> = agents(cx, resource)?.into_iter().filter_map(|agent| agent.availability_zone).collect();
    Ok(zones.into_iter().collect())
}

pub(crate) fn serves(cx: &Context, agent: AgentId, resource: Uuid) -> Result<bool> {
    Ok(cx.get::<Assignment>(Assignment::id_of(resource, agent))?.is_some())
}

pub(crate) fn served_by<R: Hosted>(cx: &Context, agent: AgentId) -> Result<Vec<R>> {
    Ok(cx.get_many(cx.find::<Assignment>("agent", agent)?.iter().map(|assignment| assignment.resource))?)
}

/// Keeps other transactions from changing who serves the resource.
pub(crate) fn lock(cx: &Context, resource: Uuid) -> Result<()> {
    Ok(cx.lock_name(&format!("scheduling/{resource}"))?)
}

pub(crate) fn assign<R: Hosted>(cx: &Context, resource: &R, agent: &Agent) -> Result<()> {
    cx.insert(&Assignment { resource: resource.uuid(), agent: agent.id, host: agent.host.clone() })?;
    resource.assigned(cx, &agent.host)
}

pub(crate) fn unassign<R: Hosted>(cx: &Context, resource: &R, agent: &Agent) -> Result<()> {
    cx.delete::<Assignment>(Assignment::id_of(resource.uuid(), agent.id))?;
    resource.unassigned(cx, &agent.host)
}

/// Drops the assignments of a resource that was deleted.
pub(crate) fn forget(cx: &Context, resource: Uuid) -> Result<()> {
    lock(cx, resource)?;
    for assignment in assignments(cx, resource)? {
        cx.delete::<Assignment>(assignment.id())?;
    }
    Ok(())
}

/// Gives the resource the agents that it lacks, as far as there are any. Answers whether it has one at all.
pub(crate) fn schedule<R: Hosted>(cx: &Context, resource: &R) -> Result<bool> {
    let (wanted, serving) = (resource.wanted(cx)?, cx.count::<Assignment>("resource", resource.uuid())?);
    if serving >= wanted {
        return Ok(serving > 0);
    }
    let agents = Agent::of_type(cx, R::AGENT_TYPE)?;
    Ok(fill(cx, resource, wanted, &agents)? || serving > 0)
}

/// Answers whether the resource is known to have an agent.
fn fill<R: Hosted>(cx: &Context, resource: &R, wanted: usize, among: &[Agent]) -> Result<bool> {
    if candidates(cx, resource, among)?.is_empty() {
        return Ok(false);
    }
    lock(cx, resource.uuid())?;
    if cx.get::<R>(resource.uuid())?.is_none() {
        return Ok(false);
    }
    let serving = agents(cx, resource.uuid())?;
    let zones: Vec<_> = serving.iter().map(|agent| agent.availability_zone.as_deref()).collect();
    let chosen = choice::choose(candidates(cx, resource, among)?, &zones, wanted.saturating_sub(serving.len()));
    chosen.iter().try_for_each(|agent| assign(cx, resource, agent))?;
    Ok(!(serving.is_empty() && chosen.is_empty()))
}

fn candidates<'a, R: Hosted>(cx: &Context, resource: &R, among: &'a [Agent]) -> Result<Vec<Candidate<'a, &'a Agent>>> {
    let hints = match resource.zone_hints() {
        [] => &cx.settings.server.default_availability_zones[..],
        hints => hints,
    };
    let mut found = Vec::new();
    for agent in among.iter().filter(|agent| agent.is_available(cx)) {
        let zone = agent.availability_zone.as_deref();
        let in_zone = hints.is_empty() || hints.iter().any(|hint| Some(hint.as_str()) == zone);
        if in_zone && !serves(cx, agent.id, resource.uuid())? && resource.suits(cx, agent)? {
            let load = (R::reported_load(&cx.settings, agent), cx.count::<Assignment>("agent", agent.id)?);
            found.push(Candidate { agent, zone, load });
        }
    }
    Ok(found)
}

/// Schedules whatever lacks an agent, now that the agent on `host` may be able to take it.
pub(crate) fn offer<R: Hosted>(cx: &Context, host: &str) -> Result<()> {
    if R::schedules_itself(&cx.settings) && Agent::on(cx, R::AGENT_TYPE, host)?.is_some_and(|it| it.is_available(cx)) {
        for resource in cx.all::<R>()? {
            schedule(cx, &resource)?;
        }
    }
    Ok(())
}

/// Gives work to the agents that this transaction brought, and takes it from those that it deleted.
pub(crate) fn follow_agents<R: Hosted>(cx: &Context) -> Result<()> {
    for change in cx.changes::<Agent>() {
        // An OVS agent decides which networks its host reaches.
        if let Some(agent) = arrival(&change).filter(|it| [R::AGENT_TYPE, OVS_AGENT].contains(&&*it.agent_type)) {
            offer::<R>(cx, &agent.host)?;
        }
        if let (Some(agent), None) = (&change.before, &change.after) {
            dismiss::<R>(cx, agent)?;
        }
    }
    Ok(())
}

fn dismiss<R: Hosted>(cx: &Context, agent: &Agent) -> Result<()> {
    for resource in served_by::<R>(cx, agent.id)? {
        lock(cx, resource.uuid())?;
        cx.delete::<Assignment>(Assignment::id_of(resource.uuid(), agent.id))?;
        if R::schedules_itself(&cx.settings) {
            schedule(cx, &resource)?;
        }
        resource.unassigned(cx, &agent.host)?;
    }
    Ok(())
}
