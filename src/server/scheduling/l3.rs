//! Routers on L3 agents.

use uuid::Uuid;

use super::Hosted;
use crate::{
    msgs::{
        Target,
        agent::L3_AGENT,
        l3::{RouterAddedToAgent, RouterDeleted, RouterRemovedFromAgent},
        topics,
    },
    server::{
        Context, Error, Result,
        agents::Agent,
        ml2, notify,
        records::{Port, Router},
    },
    settings::Settings,
};

impl Hosted for Router {
    const AGENT_TYPE: &'static str = L3_AGENT;
    const NOT_HOSTED: &'static str = "RouterNotHostedByL3Agent";

    fn uuid(&self) -> Uuid {
        self.id.0
    }

    fn wanted(&self, _: &Context) -> Result<usize> {
        Ok(self.port_ids().next().map_or(0, |_| 1))
    }

    fn zone_hints(&self) -> &[String] {
        &self.availability_zone_hints
    }

    fn suits(&self, _: &Context, agent: &Agent) -> Result<bool> {
        let centralized = !matches!(agent.setting("agent_mode").as_str(), Some("dvr" | "dvr_no_external"));
        Ok(centralized && (self.gateway.is_some() || agent.setting("handle_internal_only_routers") != false))
    }

    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        if agent.agent_type != L3_AGENT || !agent.admin_state_up || !self.suits(cx, agent)? {
            let refusal =
                format!("Agent {} is not an L3 agent that can take this router, or has been disabled.", agent.id);
            return Err(Error::not_found("InvalidL3Agent", refusal));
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
        place_ports(cx, self)?;
        notify::cast(cx, Target::host(topics::L3_AGENT, host), &RouterAddedToAgent { payload: vec![self.id] })
    }

    fn unassigned(&self, cx: &Context, host: &str) -> Result<()> {
        place_ports(cx, self)?;
        let removal = RouterRemovedFromAgent { payload: RouterDeleted { router_id: self.id } };
        notify::cast(cx, Target::host(topics::L3_AGENT, host), &removal)
    }
}

/// Binds the router's ports on the host of its agent, or nowhere if it has none.
pub(crate) fn place_ports(cx: &Context, router: &Router) -> Result<()> {
    let host = super::agents(cx, router.id.0)?.pop().map(|agent| agent.host).unwrap_or_default();
    for port in cx.get_many::<Port>(router.port_ids())? {
        if port.binding().host != host {
            ml2::move_port(cx, port.id, &host)?;
        }
    }
    Ok(())
}
