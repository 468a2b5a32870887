//! Routers on L3 agents.

use uuid::Uuid;

use super::{
    casts::{tell_removed, tell_updated},
    floating_ips, ha, host_bindings,
    placement::place_ports,
    replicas,
    segments::RoutedPorts,
};
use crate::{
    api::{Error, Result},
    msgs::{Target, agent::L3_AGENT, l3::RouterAddedToAgent, topics},
    server::{
        framework::{
            Context, outbox,
            rest::{Object, object},
        },
        plugins::agents::scheduling::{self, Hosted},
        records::{Agent, Router},
    },
    settings::{Scheduler, Settings},
};

fn takes_kind(agent: &Agent, router: &Router) -> bool {
    let central = agent.mode() == "dvr_snat" || !(router.distributed || agent.distributes());
    central && (router.gateway.is_some() || agent.setting("handle_internal_only_routers") != false)
}

/// Whether no other agent's host reaches more of the router's ports on routed networks. If none reaches all, the
/// router still runs, for the sake of its other ports.
fn is_well_placed(cx: &Context, router: &Router, agent: &Agent) -> Result<bool> {
    let ports = RoutedPorts::of(cx, router)?;
    let unreached = ports.unreached_from(cx, &agent.host)?;
    if unreached == 0 {
        return Ok(true);
    }
    for other in Agent::of_type(cx, L3_AGENT)? {
        let could_serve = scheduling::is_eligible(cx, router, &other) && takes_kind(&other, router);
        if could_serve && ports.unreached_from(cx, &other.host)? < unreached {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Takes the router from the agents that are off its segments, if one that is on them can serve it.
pub(super) fn follow_segments(cx: &Context, router: &Router) -> Result<()> {
    if RoutedPorts::of(cx, router)?.is_empty() {
        return Ok(());
    }
    let Some(router) = cx.lock::<Router>(router.id)? else { return Ok(()) };
    let (mut misplaced, mut is_served) = (Vec::new(), false);
    for agent in scheduling::agents(cx, router.id.0)? {
        if is_well_placed(cx, &router, &agent)? {
            is_served |= agent.is_serving(cx);
        } else {
            misplaced.push(agent);
        }
    }
    if misplaced.is_empty() || !(is_served || scheduling::has_candidate(cx, &router)?) {
        return Ok(());
    }
    for agent in &misplaced {
        scheduling::unassign(cx, &router, agent)?;
    }
    scheduling::schedule(cx, &router)
}

impl Hosted for Router {
    const AGENT_TYPE: &'static str = L3_AGENT;
    const SERVICE: &'static str = "l3";
    const NOT_HOSTED: &'static str = "RouterNotHostedByL3Agent";
    const TASK: &'static str = "ScheduleRouters";

    fn uuid(&self) -> Uuid {
        self.id.0
    }

    fn wanted(&self, cx: &Context) -> Result<usize> {
        Ok(match (self.ha, cx.settings.server.max_l3_agents_per_router) {
            (Some(_), 0) => usize::MAX,
            (Some(_), most) => most,
            (None, _) => self.port_ids().next().map_or(0, |_| 1),
        })
    }

    fn zone_hints(&self) -> &[String] {
        &self.availability_zone_hints
    }

    fn suits(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        Ok(takes_kind(agent, self) && is_well_placed(cx, self, agent)?)
    }

    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        if agent.agent_type == L3_AGENT && self.distributed && !agent.distributes() {
            let refusal = format!("Cannot host distributed router {} on legacy L3 agent {}.", self.id, agent.id);
            return Err(Error::conflict("RouterL3AgentMismatch", refusal));
        }
        if agent.agent_type != L3_AGENT || !agent.may_serve(cx) || !takes_kind(agent, self) {
            let refusal =
                format!("Agent {} is not an L3 agent that can take this router, or has been disabled.", agent.id);
            return Err(Error::not_found("InvalidL3Agent", refusal));
        }
        if !is_well_placed(cx, self, agent)? {
            let refusal = format!("Host {} is not connected to every segment of router {}.", agent.host, self.id);
            return Err(Error::conflict("RouterL3AgentMismatch", refusal));
        }
        if self.ha.is_some() {
            return Ok(!scheduling::serves(cx, agent.id, self.id.0)?);
        }
        match scheduling::agents(cx, self.id.0)?.first() {
            Some(present) if present.id != agent.id => {
                let refusal = format!("The router {} has been already hosted by the L3 Agent {}.", self.id, present.id);
                Err(Error::conflict("RouterHostedByL3Agent", refusal))
            }
            present => Ok(present.is_none()),
        }
    }

    fn schedules_itself(settings: &Settings) -> bool {
        settings.server.router_auto_schedule
    }

    fn scheduler(settings: &Settings) -> Scheduler {
        settings.server.router_scheduler_driver
    }

    fn assigned(&self, cx: &Context, host: &str) -> Result<()> {
        ha::add_replica(cx, self, host)?;
        host_bindings::follow_schedule(cx, self)?;
        place_ports(cx, self.id)?;
        outbox::cast(cx, Target::host(topics::L3_AGENT, host), &RouterAddedToAgent { payload: vec![self.id] })
    }

    fn unassigned(&self, cx: &Context, host: &str) -> Result<()> {
        if let Some(replica) = replicas::replica_on(cx, self.id, host)? {
            ha::delete_replica(cx, &replica)?;
        }
        host_bindings::follow_schedule(cx, self)?;
        place_ports(cx, self.id)?;
        // A distributed router's floating IPs are on their guests' hosts.
        if !self.distributed && scheduling::agents(cx, self.id.0)?.is_empty() {
            floating_ips::mark_down(cx, self.id)?;
        }
        match self.distributed {
            false => tell_removed(cx, self.id, host),
            true if host_bindings::is_on(cx, self.id, host)? => tell_updated(cx, self.id, host),
            true => Ok(()),
        }
    }

    fn part_of(&self, cx: &Context, agent: &Agent) -> Result<Object> {
        let state = replicas::replica_on(cx, self.id, &agent.host)?.map(|replica| replicas::shown_state(cx, &replica));
        Ok(object! {"ha_state": state.transpose()?})
    }
}
