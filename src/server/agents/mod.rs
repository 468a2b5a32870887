//! The agents that have reported, and whether they still do.

mod resource;

use std::{collections::BTreeMap, net::IpAddr};

use chrono::{DateTime, Utc};
use isospin_model::{AgentId, Segment, TunnelType};
use isospin_store::{Change, Document, Index};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    msgs::{
        Target, Version,
        agent::{AgentState, AgentStatus, AgentUpdated, DHCP_AGENT, L3_AGENT, OVS_AGENT},
        topics,
    },
    server::{Context, Error, Result, ml2, notify, rpc::dvr},
};

const LONGEST_NAME: usize = 255;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Agent {
    pub id: AgentId,
    pub agent_type: String,
    pub host: String,
    pub binary: String,
    pub topic: String,
    pub availability_zone: Option<String>,
    pub configurations: Map<String, Value>,
    pub resource_versions: BTreeMap<String, Version>,
    pub admin_state_up: bool,
    pub description: Option<String>,
    pub created_at: DateTime<Utc>,
    pub started_at: DateTime<Utc>,
    /// The first of its present unbroken run of reports.
    pub alive_since: DateTime<Utc>,
    pub heartbeat: DateTime<Utc>,
}

impl Document for Agent {
    const KIND: &'static str = "agent";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index) {
        index.key("agent_type", &self.agent_type);
        index.key("host", &self.host);
    }
}

impl Agent {
    /// A host has one agent of each type, so the two make its id.
    pub fn id_of(agent_type: &str, host: &str) -> AgentId {
        AgentId(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{agent_type}\0{host}").as_bytes()))
    }

    pub fn on(cx: &Context, agent_type: &str, host: &str) -> Result<Option<Self>> {
        Ok(cx.get(Self::id_of(agent_type, host))?)
    }

    pub fn switch_on(cx: &Context, host: &str) -> Result<Option<Self>> {
        Self::on(cx, OVS_AGENT, host)
    }

    pub fn of_type(cx: &Context, agent_type: &str) -> Result<Vec<Self>> {
        Ok(cx.find("agent_type", agent_type)?)
    }

    pub fn is_alive(&self, cx: &Context) -> bool {
        self.heartbeat + cx.settings.server.agent_down_time > cx.now
    }

    /// Whether it may be given work.
    pub fn is_available(&self, cx: &Context) -> bool {
        self.admin_state_up && self.is_alive(cx)
    }

    pub fn setting(&self, name: &str) -> &Value {
        self.configurations.get(name).unwrap_or(&Value::Null)
    }

    /// Whether this OVS agent can carry the segment.
    pub fn reaches(&self, segment: &Segment) -> bool {
        match segment {
            Segment::Local => true,
            Segment::Tunnel { kind, .. } => lists(self.setting("tunnel_types"), kind.as_str()),
            Segment::Flat { physical_network } | Segment::Vlan { physical_network, .. } => {
                self.setting("bridge_mappings").get(physical_network).is_some()
            }
        }
    }

    pub fn tunnel_endpoint(&self, kind: TunnelType) -> Option<IpAddr> {
        let address = self.setting("tunneling_ip").as_str()?.parse().ok();
        address.filter(|_| lists(self.setting("tunnel_types"), kind.as_str()))
    }
}

/// Whether `list` is an array that holds `item`.
pub(crate) fn lists(list: &Value, item: &str) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|listed| listed == item))
}

/// The agent, if the change lets it take on work that it could not before: it is new, back, restarted or enabled.
pub(crate) fn arrival(change: &Change<Agent>) -> Option<&Agent> {
    let abilities = |agent: &Agent| {
        let reach = ["tunnel_types", "bridge_mappings"].map(|name| agent.setting(name).clone());
        (agent.alive_since, agent.started_at, agent.admin_state_up, reach)
    };
    change.after.as_ref().filter(|after| change.before.as_ref().map(abilities) != Some(abilities(after)))
}

/// Whether this transaction has brought an [`arrival`].
pub(crate) fn any_arrived(cx: &Context) -> Result<bool> {
    Ok(cx.changes::<Agent>()?.iter().any(|change| arrival(change).is_some()))
}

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

/// Tells an agent that it was enabled or disabled, and takes a deleted OVS agent out of the tunnel mesh.
pub(crate) fn precommit(cx: &Context) -> Result<()> {
    for change in cx.changes::<Agent>()? {
        match (change.before, change.after) {
            (Some(before), None) => {
                if before.agent_type == OVS_AGENT {
                    ml2::forget_endpoints(cx, &before.host)?;
                }
                dvr::release_mac(cx, &before.host)?;
            }
            (Some(before), Some(after)) if before.admin_state_up != after.admin_state_up => {
                let topic = match after.agent_type.as_str() {
                    DHCP_AGENT => topics::DHCP_AGENT,
                    L3_AGENT => topics::L3_AGENT,
                    _ => continue,
                };
                let payload = json!({"admin_state_up": after.admin_state_up});
                notify::cast(cx, Target::host(topic, after.host), &AgentUpdated { payload })?;
            }
            _ => {}
        }
    }
    Ok(())
}
