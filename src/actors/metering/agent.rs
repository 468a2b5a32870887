//! What the metering role needs of its host, and what it reports of itself.

use anyhow::Result;
use serde_json::json;

use super::ledger;
use crate::{
    host::{checks, lock::HostLock, program::NFT},
    msgs::{
        agent::{self, AgentState},
        metering::PULLS_LABELS,
        topics,
    },
    settings::{Role, Settings},
};

/// Fails, with the fix, if the role may not work here.
pub(crate) fn claim_host(settings: &Settings) -> Result<HostLock> {
    let role = Role::Metering;
    let lock = HostLock::take(role.as_str(), role.stock_program(), &settings.common.state_path)?;
    NFT.find()?;
    checks::writable(&ledger::directory(settings), "state_path")?;
    Ok(lock)
}

pub(crate) fn state(settings: &Settings) -> AgentState {
    let configurations = [
        ("metering_driver", json!(settings.metering.driver.to_string())),
        ("measure_interval", json!(settings.metering.measure_interval.as_secs())),
        ("report_interval", json!(settings.metering.report_interval.as_secs())),
        ("log_agent_heartbeats", json!(settings.agent.log_agent_heartbeats)),
        (PULLS_LABELS, json!(true)),
    ];
    AgentState {
        agent_type: agent::METERING_AGENT.to_owned(),
        binary: Role::Metering.stock_program().to_owned(),
        host: settings.common.host.clone(),
        topic: topics::METERING_AGENT.to_owned(),
        configurations: configurations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        ..AgentState::default()
    }
}
