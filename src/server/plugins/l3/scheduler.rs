//! Routers on L3 agents.

use uuid::Uuid;

use super::{
    casts::{tell_removed, tell_updated},
    floating_ips, ha, host_bindings,
    placement::place_ports,
    replicas,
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
    settings::Settings,
};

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

    fn suits(&self, _: &Context, agent: &Agent) -> Result<bool> {
        let central = agent.mode() == "dvr_snat" || !(self.distributed || agent.distributes());
        Ok(central && (self.gateway.is_some() || agent.setting("handle_internal_only_routers") != false))
    }

    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        if agent.agent_type == L3_AGENT && self.distributed && !agent.distributes() {
            let refusal = format!("Cannot host distributed router {} on legacy L3 agent {}.", self.id, agent.id);
            return Err(Error::conflict("RouterL3AgentMismatch", refusal));
        }
        if agent.agent_type != L3_AGENT || !agent.admin_state_up || !self.suits(cx, agent)? {
            let refusal =
                format!("Agent {} is not an L3 agent that can take this router, or has been disabled.", agent.id);
            return Err(Error::not_found("InvalidL3Agent", refusal));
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
