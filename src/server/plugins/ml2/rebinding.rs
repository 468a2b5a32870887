//! Tries again to bind the ports whose binding failed.

use isospin_store::Mark;

use super::ports;
use crate::{
    api::{Error, Result},
    server::{
        framework::{Context, WorkItem},
        plugins::{
            agents::pending::{Task, TaskRunner},
            core::port_steps::port_changing,
        },
        records::{Agent, L2_AGENTS, Port, arrival},
    },
};

pub(super) const TASK: TaskRunner = TaskRunner {
    name: "BindPorts",
    urgency: 3,
    action: "bind port",
    items: failed_ports,
    concerns: |_, _| Ok(true),
    perform: rebind,
};

/// Requests the task for each L2 agent that has arrived on a host with such ports.
pub(super) fn follow_agents(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Agent>(since)? {
        if let Some(agent) = arrival(&change).filter(|agent| L2_AGENTS.contains(&&*agent.agent_type))
            && cx.count(Port::BY_FAILED_ON, &agent.host)? > 0
        {
            Task::on_host(TASK.name, &agent.host).request(cx)?;
        }
    }
    Ok(())
}

/// An agent's return rebinds its ports, but misses one whose own transaction was still open.
pub(super) fn find_work(cx: &Context) -> Result<Vec<WorkItem>> {
    let mut work = Vec::new();
    for agent in cx.find_any(Agent::BY_AGENT_TYPE, L2_AGENTS)?.iter().filter(|agent| agent.is_alive(cx)) {
        for id in failed_ports(cx, Some(&agent.host))? {
            work.push(WorkItem::new(TASK.action, id.clone(), move |cx| rebind(cx, &id)));
        }
    }
    Ok(work)
}

fn failed_ports(cx: &Context, host: Option<&str>) -> Result<Vec<String>> {
    Ok(cx.find_ids(Port::BY_FAILED_ON, host)?)
}

fn rebind(cx: &Context, id: &str) -> Result<()> {
    let id = id.parse().map_err(Error::internal)?;
    ports::edit_port(cx, id, |port| port_changing(cx, Some(&port.clone()), port))?;
    Ok(())
}
