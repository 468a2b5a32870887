//! The calls by which an agent that speaks for many hosts, such as Ironic's, tends their records.

use serde_json::Value;

use super::resources::views;
use crate::{
    msgs::agent::{DeleteAgent, GetAgents},
    server::{Context, Result, agents::Agent},
};

pub(crate) fn get_agents(cx: &Context, call: &GetAgents) -> Result<Vec<Value>> {
    let mut filters = call.filters.clone();
    if let Some(alive) = filters.remove("is_active").filter(|alive| !alive.is_null()) {
        filters.insert("alive".into(), alive);
    }
    views::<Agent>(cx, &filters, &[])
}

pub(crate) fn delete_agent(cx: &Context, call: &DeleteAgent) -> Result<()> {
    let agent = cx.lock::<Agent>(Agent::id_of(&call.agent_type, &call.host))?;
    Ok(agent.map_or(Ok(()), |agent| cx.delete(&agent))?)
}
