//! Which agents serve a resource, such as a network or a router.
//!
//! Assignments change only under the resource's own lock. Whatever adds a port or a floating IP to it holds that lock
//! shared, so a new agent either finds the addition in its first pull or is told of it.

use std::collections::BTreeSet;

use isospin_model::AgentId;
use isospin_store::{Document, Index, Key, Mark};
use serde::{Deserialize, Serialize};
use tracing::warn;
use uuid::Uuid;

use super::{
    choice::{self, Candidate},
    pending::{Task, TaskRunner},
};
use crate::{
    api::{Error, Result},
    msgs::agent::OVS_AGENT,
    server::{
        framework::{
            Context, WorkItem,
            rest::{Kind, Object},
        },
        records::{Agent, arrival},
    },
    settings::{Scheduler, Settings},
};

pub(crate) const ZONE_HINTS: Kind = Kind::Set(&Kind::Name(255), 32);

/// A resource that agents of one type serve.
pub(crate) trait Hosted: Document {
    const AGENT_TYPE: &'static str;
    /// The agents' name in paths and in policy rules, such as `dhcp`.
    const SERVICE: &'static str;
    /// Neutron's error for taking it from an agent that does not serve it.
    const NOT_HOSTED: &'static str;
    /// The name of the [`Task`] that schedules all of its kind.
    const TASK: &'static str;

    fn uuid(&self) -> Uuid;

    /// How many agents should serve it now.
    fn wanted(&self, cx: &Context) -> Result<usize>;

    fn zone_hints(&self) -> &[String];

    fn suits(&self, cx: &Context, agent: &Agent) -> Result<bool>;

    /// Refuses an admin's choice of agent if that cannot be, and answers whether there is anything to do.
    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool>;

    /// Whether agents that arrive are given what nobody serves.
    fn schedules_itself(settings: &Settings) -> bool;

    fn scheduler(settings: &Settings) -> Scheduler;

    /// What the agent carries besides its assignments; it counts first.
    fn reported_load(_: &Settings, _: &Agent) -> u64 {
        0
    }

    /// Tells the agent.
    fn assigned(&self, cx: &Context, host: &str) -> Result<()>;

    /// Tells the agent, and frees what the resource had on its host.
    fn unassigned(&self, cx: &Context, host: &str) -> Result<()>;

    /// What the list of its agents says of one, besides the agent's own attributes.
    fn part_of(&self, _: &Context, _: &Agent) -> Result<Object> {
        Ok(Object::new())
    }
}

/// One agent's duty to serve one resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    resource: Uuid,
    pub agent: AgentId,
}

impl Assignment {
    pub const BY_RESOURCE: Key<Self> = Key::new("resource");
    pub const BY_AGENT: Key<Self> = Key::new("agent");
}

impl Document for Assignment {
    const KIND: &'static str = "assignment";

    fn id(&self) -> String {
        format!("{}/{}", self.resource, self.agent)
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_RESOURCE, self.resource);
        index.key(Self::BY_AGENT, self.agent);
    }
}

fn assignments(cx: &Context, resource: Uuid) -> Result<Vec<Assignment>> {
    Ok(cx.find(Assignment::BY_RESOURCE, resource)?)
}

/// The agents that serve the resource, dead or alive.
pub(crate) fn agents(cx: &Context, resource: Uuid) -> Result<Vec<Agent>> {
    Ok(cx.get_readable(assignments(cx, resource)?.iter().map(|assignment| assignment.agent))?)
}

/// The availability zones in which the resource is served.
pub(crate) fn zones(cx: &Context, resource: Uuid) -> Result<Vec<String>> {
    let zones: BTreeSet<_> = agents(cx, resource)?.into_iter().filter_map(|agent| agent.availability_zone).collect();
    Ok(zones.into_iter().collect())
}

pub(crate) fn serves(cx: &Context, agent: AgentId, resource: Uuid) -> Result<bool> {
    Ok(cx.get::<Assignment>(Assignment { resource, agent }.id())?.is_some())
}

pub(crate) fn ids_served_by(cx: &Context, agent: AgentId) -> Result<Vec<Uuid>> {
    Ok(cx.find(Assignment::BY_AGENT, agent)?.iter().map(|assignment| assignment.resource).collect())
}

pub(crate) fn served_by<R: Hosted>(cx: &Context, agent: AgentId) -> Result<Vec<R>> {
    Ok(cx.get_many(ids_served_by(cx, agent)?)?)
}

/// Refuses a zone in which no agent of this type is.
pub(crate) fn check_zone_hints(cx: &Context, agent_type: &str, hints: &[String]) -> Result<()> {
    let agents = if hints.is_empty() { Vec::new() } else { Agent::of_type(cx, agent_type)? };
    match hints.iter().find(|&hint| agents.iter().all(|agent| agent.availability_zone.as_ref() != Some(hint))) {
        Some(hint) => {
            Err(Error::not_found("AvailabilityZoneNotFound", format!("AvailabilityZone {hint} could not be found.")))
        }
        None => Ok(()),
    }
}

pub(crate) fn assign<R: Hosted>(cx: &Context, resource: &R, agent: &Agent) -> Result<()> {
    cx.insert(&Assignment { resource: resource.uuid(), agent: agent.id })?;
    resource.assigned(cx, &agent.host)
}

pub(crate) fn unassign<R: Hosted>(cx: &Context, resource: &R, agent: &Agent) -> Result<()> {
    cx.delete(&Assignment { resource: resource.uuid(), agent: agent.id })?;
    resource.unassigned(cx, &agent.host)
}

/// Drops the assignments of a resource that was deleted.
pub(crate) fn forget(cx: &Context, resource: Uuid) -> Result<()> {
    for assignment in assignments(cx, resource)? {
        cx.delete(&assignment)?;
    }
    Ok(())
}

/// Gives the resource the agents that it lacks, as far as there are any.
pub(crate) fn schedule<R: Hosted>(cx: &Context, resource: &R) -> Result<()> {
    if !lacks_agent(cx, resource)? {
        return Ok(());
    }
    fill(cx, resource, &Agent::of_type(cx, R::AGENT_TYPE)?)
}

fn lacks_agent<R: Hosted>(cx: &Context, resource: &R) -> Result<bool> {
    Ok(cx.count(Assignment::BY_RESOURCE, resource.uuid())? < resource.wanted(cx)?)
}

/// What does the [`Hosted::TASK`] of `R`.
pub(crate) const fn task_runner<R: Hosted>(urgency: u8, action: &'static str) -> TaskRunner {
    TaskRunner {
        name: R::TASK,
        urgency,
        action,
        items: |cx, _| Ok(cx.all_ids::<R>()?),
        concerns: could_get_agent::<R>,
        perform: |cx, id| cx.lock::<R>(id)?.map_or(Ok(()), |resource| schedule(cx, &resource)),
    }
}

/// Whether [`schedule`] would do anything.
fn could_get_agent<R: Hosted>(cx: &Context, id: &str) -> Result<bool> {
    let Some(resource) = cx.get::<R>(id)? else { return Ok(false) };
    Ok(lacks_agent(cx, &resource)? && has_candidate(cx, &resource)?)
}

/// Whether an agent that does not serve the resource could.
pub(crate) fn has_candidate<R: Hosted>(cx: &Context, resource: &R) -> Result<bool> {
    Ok(!suitable(cx, resource, &Agent::of_type(cx, R::AGENT_TYPE)?)?.is_empty())
}

fn fill<R: Hosted>(cx: &Context, resource: &R, among: &[Agent]) -> Result<()> {
    // A network that can never have enough agents must not make the creation of its ports take turns.
    if suitable(cx, resource, among)?.is_empty() || cx.lock::<R>(resource.uuid())?.is_none() {
        return Ok(());
    }
    // One at a time, since who suits can depend on who serves already.
    for _ in among {
        let serving = agents(cx, resource.uuid())?;
        if serving.len() >= resource.wanted(cx)? {
            break;
        }
        let zones: Vec<_> = serving.iter().map(|agent| agent.availability_zone.as_deref()).collect();
        let Some(agent) = choice::choose(candidates(cx, resource, among)?, &zones) else { break };
        assign(cx, resource, agent)?;
    }
    Ok(())
}

fn candidates<'a, R: Hosted>(cx: &Context, resource: &R, among: &'a [Agent]) -> Result<Vec<Candidate<'a, &'a Agent>>> {
    let mut found = Vec::new();
    for agent in suitable(cx, resource, among)? {
        let load = match R::scheduler(cx.settings) {
            Scheduler::LeastLoaded => (R::reported_load(cx.settings, agent), cx.count(Assignment::BY_AGENT, agent.id)?),
            Scheduler::Chance => (fastrand::u64(..), 0),
        };
        found.push(Candidate { agent, zone: agent.availability_zone.as_deref(), load });
    }
    Ok(found)
}

/// Those that could serve the resource, and do not yet.
fn suitable<'a, R: Hosted>(cx: &Context, resource: &R, among: &'a [Agent]) -> Result<Vec<&'a Agent>> {
    let mut found = Vec::new();
    for agent in among {
        if is_eligible(cx, resource, agent) && !serves(cx, agent.id, resource.uuid())? && resource.suits(cx, agent)? {
            found.push(agent);
        }
    }
    Ok(found)
}

/// Whether the agent takes work now, in a zone that the resource may be in.
pub(crate) fn is_eligible<R: Hosted>(cx: &Context, resource: &R, agent: &Agent) -> bool {
    let hints = match resource.zone_hints() {
        [] => &cx.settings.server.default_availability_zones[..],
        hints => hints,
    };
    let zone = agent.availability_zone.as_deref();
    agent.is_available(cx) && (hints.is_empty() || hints.iter().any(|hint| Some(hint.as_str()) == zone))
}

/// Has whatever lacks an agent scheduled, now that the agent on `host` may be able to take it.
fn offer<R: Hosted>(cx: &Context, host: &str) -> Result<()> {
    if R::schedules_itself(cx.settings) && Agent::on(cx, R::AGENT_TYPE, host)?.is_some_and(|it| it.is_available(cx)) {
        Task::Everywhere(R::TASK.to_owned()).request(cx)?;
    }
    Ok(())
}

/// Gives work to the agents that this transaction brought, and takes it from those that it deleted.
pub(crate) fn follow_agents<R: Hosted>(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Agent>(since)? {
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
        let Some(resource) = cx.lock::<R>(resource.uuid())? else { continue };
        cx.delete(&Assignment { resource: resource.uuid(), agent: agent.id })?;
        if R::schedules_itself(cx.settings) {
            schedule(cx, &resource)?;
        }
        resource.unassigned(cx, &agent.host)?;
    }
    Ok(())
}

/// The work of moving what is served by an agent that has been silent for twice `agent_down_time`.
pub(crate) fn fail_overs<R: Hosted>(cx: &Context) -> Result<Vec<WorkItem>> {
    let mut work = Vec::new();
    for lost in Agent::of_type(cx, R::AGENT_TYPE)?.iter().filter(|agent| is_lost(cx, agent)) {
        for Assignment { resource, agent } in cx.find(Assignment::BY_AGENT, lost.id)? {
            let action = format!("move {}", R::KIND);
            work.push(WorkItem::new(action, resource, move |cx| fail_over::<R>(cx, resource, agent)));
        }
    }
    Ok(work)
}

pub(crate) fn is_lost(cx: &Context, agent: &Agent) -> bool {
    agent.heartbeat + 2 * cx.settings.server.agent_down_time < cx.now
}

/// Moves a resource off a lost agent, if that is still lost and another can take it.
///
/// Only an agent that has reported steadily for `agent_down_time` takes over. After an outage of the broker or the
/// servers there is none until the others have had that long to return, so the first one back does not get everything.
fn fail_over<R: Hosted>(cx: &Context, resource: Uuid, from: AgentId) -> Result<()> {
    let Some(lost) = cx.lock::<Agent>(from)?.filter(|agent| is_lost(cx, agent)) else { return Ok(()) };
    let Some(resource) = cx.lock::<R>(resource)? else { return Ok(()) };
    let mut steady = Agent::of_type(cx, R::AGENT_TYPE)?;
    steady.retain(|agent| agent.alive_since + cx.settings.server.agent_down_time <= agent.heartbeat);
    if serves(cx, from, resource.uuid())? && !suitable(cx, &resource, &steady)?.is_empty() {
        warn!("moving {} {} away from {:?}, whose {} is dead", R::KIND, resource.uuid(), lost.host, R::AGENT_TYPE);
        cx.delete(&Assignment { resource: resource.uuid(), agent: from })?;
        fill(cx, &resource, &steady)?;
        resource.unassigned(cx, &lost.host)?;
    }
    Ok(())
}
