//! Agents' state reports, and what agents are told of their own records.

use serde_json::json;

use crate::{
    api::{Error, Result},
    msgs::{
        Target,
        agent::{AgentState, AgentStatus, AgentUpdated, DHCP_AGENT, L3_AGENT},
        topics,
    },
    server::{
        framework::{Changes, Context, outbox},
        records::Agent,
    },
};

const LONGEST_NAME: usize = 255;

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
        return Err(Error::invalid(format!("an agent's {what} must be 1 to {LONGEST_NAME} printable bytes")));
    }
    Ok(())
}

/// Records a state report.
pub(crate) fn report(cx: &Context, state: &AgentState) -> Result<AgentStatus> {
    check_name("agent_type", &state.agent_type)?;
    check_name("host", &state.host)?;
    let id = Agent::id_of(&state.agent_type, &state.host);
    let known = cx.lock::<Agent>(id)?;
    let known = known.as_ref();
    let alive = known.filter(|known| known.is_alive(cx));
    let versions = state.resource_versions.as_ref().or(known.map(|known| &known.resource_versions));
    let agent = Agent {
        id,
        agent_type: state.agent_type.clone(),
        host: state.host.clone(),
        binary: state.binary.clone(),
        topic: state.topic.clone(),
        availability_zone: state.availability_zone.clone(),
        configurations: state.configurations.clone(),
        resource_versions: versions.cloned().unwrap_or_default(),
        admin_state_up: known.map_or(cx.settings.server.enable_new_agents, |known| known.admin_state_up),
        description: known.and_then(|known| known.description.clone()),
        created_at: known.map_or(cx.now, |known| known.created_at),
        started_at: known.filter(|_| !state.start_flag).map_or(cx.now, |known| known.started_at),
        alive_since: alive.map_or(cx.now, |alive| alive.alive_since),
        heartbeat: cx.now,
    };
    if known.is_none() {
        cx.insert(&agent)?;
        return Ok(AgentStatus::New);
    }
    cx.update(&agent)?;
    Ok(if alive.is_some() { AgentStatus::Alive } else { AgentStatus::Revived })
}

/// Tells an agent that it was enabled or disabled.
pub(super) fn notify(cx: &Context, changes: &Changes) -> Result<()> {
    for change in changes.of::<Agent>()?.iter() {
        let (Some(before), Some(after)) = (&change.before, &change.after) else { continue };
        let topic = match after.agent_type.as_str() {
            DHCP_AGENT => topics::DHCP_AGENT,
            L3_AGENT => topics::L3_AGENT,
            _ => continue,
        };
        if before.admin_state_up != after.admin_state_up {
            let payload = json!({"admin_state_up": after.admin_state_up});
            outbox::cast(cx, Target::host(topic, &after.host), &AgentUpdated { payload })?;
        }
    }
    Ok(())
}
