//! Routers on L3 agents.

use std::collections::BTreeSet;

use isospin_model::{PortId, RouterId};
use uuid::Uuid;

use super::{Hosted, pending::Task};
use crate::{
    msgs::{Target, agent::L3_AGENT, l3::RouterAddedToAgent, topics},
    server::{
        Context, Error, Result,
        agents::Agent,
        l3::{floating_ips, ha, outposts, tell_removed, tell_updated},
        ml2, notify,
        records::{Port, Router},
        rest::{Object, object},
    },
    settings::Settings,
};

impl Agent {
    fn mode(&self) -> &str {
        self.setting("agent_mode").as_str().unwrap_or("legacy")
    }

    /// Whether this L3 agent takes a part in distributed routers.
    pub fn distributes(&self) -> bool {
        self.serves_floating_ips() || self.mode() == "dvr_no_external"
    }

    /// Whether the floating IPs of this host's guests on distributed routers are on this host.
    pub fn serves_floating_ips(&self) -> bool {
        matches!(self.mode(), "dvr" | "dvr_snat")
    }
}

impl Hosted for Router {
    const AGENT_TYPE: &'static str = L3_AGENT;
    const NOT_HOSTED: &'static str = "RouterNotHostedByL3Agent";
    const TASK: Task = Task::ScheduleRouters;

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
            return Ok(!super::serves(cx, agent.id, self.id.0)?);
        }
        match super::agents(cx, self.id.0)?.first() {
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
        outposts::follow_schedule(cx, self)?;
        place_ports(cx, self.id)?;
        notify::cast(cx, Target::host(topics::L3_AGENT, host), &RouterAddedToAgent { payload: vec![self.id] })
    }

    fn unassigned(&self, cx: &Context, host: &str) -> Result<()> {
        if let Some(replica) = ha::replica_on(cx, self.id, host)? {
            ha::delete_replica(cx, &replica)?;
        }
        outposts::follow_schedule(cx, self)?;
        place_ports(cx, self.id)?;
        // A distributed router's floating IPs are on their guests' hosts.
        if !self.distributed && super::agents(cx, self.id.0)?.is_empty() {
            floating_ips::mark_down(cx, self.id)?;
        }
        match self.distributed {
            false => tell_removed(cx, self.id, host),
            true if outposts::is_on(cx, self.id, host)? => tell_updated(cx, self.id, host),
            true => Ok(()),
        }
    }

    fn part_of(&self, cx: &Context, agent: &Agent) -> Result<Object> {
        let state = ha::replica_on(cx, self.id, &agent.host)?.map(|replica| ha::shown_state(cx, &replica));
        Ok(object! {"ha_state": state.transpose()?})
    }
}

/// The host that has the router's gateway: that of its agent, or that on which it is active.
pub(crate) fn central_host(cx: &Context, router: &Router) -> Result<Option<String>> {
    match router.ha {
        Some(_) => ha::active_host(cx, router.id),
        None => Ok(super::agents(cx, router.id.0)?.pop().map(|agent| agent.host)),
    }
}

/// The ports that are not where they belong, each with the host of its binding and those of its copies.
fn misplaced(cx: &Context, router: Option<Router>) -> Result<Vec<(PortId, String, BTreeSet<String>)>> {
    let Some(router) = router else { return Ok(Vec::new()) };
    let replicas = if router.ha.is_some() { ha::replicas(cx, router.id)? } else { Vec::new() };
    let central = (central_host(cx, &router)?.unwrap_or_default(), replicas.into_iter().map(|it| it.host).collect());
    let spread = (String::new(), if router.distributed { outposts::hosts(cx, router.id)? } else { BTreeSet::new() });
    let ports = cx.get_many::<Port>(router.port_ids_with_snat())?;
    let wrong = ports.iter().filter_map(|port| {
        let (host, copies) = if port.is_distributed() { &spread } else { &central };
        (port.binding().host != *host || port.copies.hosts().ne(copies))
            .then(|| (port.id, host.clone(), copies.clone()))
    });
    Ok(wrong.collect())
}

/// Binds the router's ports where it runs, or nowhere if it has no agent.
pub(crate) fn place_ports(cx: &Context, router: RouterId) -> Result<()> {
    // Most callers find nothing to do, and need not take turns.
    if misplaced(cx, cx.get(router)?)?.is_empty() {
        return Ok(());
    }
    misplaced(cx, cx.lock(router)?)?
        .iter()
        .try_for_each(|(port, host, copies)| ml2::spread_port(cx, *port, host, copies).map(drop))
}
