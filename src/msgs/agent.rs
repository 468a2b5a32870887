//! State reports, by which the server knows its agents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Version, history::History, method};

pub const OVS_AGENT: &str = "Open vSwitch agent";
pub const NIC_SWITCH_AGENT: &str = "NIC Switch agent";
pub const BAREMETAL_AGENT: &str = "Baremetal Node";
pub const DHCP_AGENT: &str = "DHCP agent";
pub const L3_AGENT: &str = "L3 agent";
pub const METERING_AGENT: &str = "Metering agent";

/// What an agent says of itself. The server keys agents by type and host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentState {
    pub agent_type: String,
    pub binary: String,
    pub host: String,
    pub topic: String,
    #[serde(default)]
    pub configurations: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<String>,
    /// The object versions that the agent reads. The server keeps the last that it heard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_versions: Option<BTreeMap<String, Version>>,
    /// Set by the heartbeat until a report gets through.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_flag: bool,
}

/// Answers null, and is ignored, if `time` is before the server started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReportState {
    pub agent_state: StateBody,
    pub time: String,
}
method!(ReportState, "report_state", (1, 0), Option<ReportAnswer>);

impl ReportState {
    /// How `time` is written, in UTC.
    pub const TIME_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.6f";
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StateBody {
    pub agent_state: AgentState,
    /// What one of isospin's agents has heard. A stock server ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ReportAnswer {
    Stock(AgentStatus),
    /// From isospin's server, to a report that has a history.
    Isospin {
        status: AgentStatus,
        history: History,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentStatus {
    New,
    Alive,
    /// The agent had been given up for dead, so its work may have moved.
    Revived,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HasAliveNeutronServer {}
method!(HasAliveNeutronServer, "has_alive_neutron_server", (1, 2), bool);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeleteAgent {
    pub agent_type: String,
    pub host: String,
}
method!(DeleteAgent, "delete_agent", (1, 4), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetAgents {
    /// Attributes and their wanted values; `is_active` stands for `alive`.
    #[serde(flatten)]
    pub filters: Map<String, Value>,
}
method!(GetAgents, "get_agents", (1, 3), Vec<Value>);

/// Tells the other servers which object versions an agent reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReportAgentResourceVersions {
    pub agent_type: String,
    pub agent_host: String,
    pub version_map: BTreeMap<String, Version>,
}
method!(ReportAgentResourceVersions, "report_agent_resource_versions", (1, 0), ());

/// `{admin_state_up}`, to a DHCP or L3 agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentUpdated {
    pub payload: Value,
}
method!(AgentUpdated, "agent_updated", (1, 0), ());

/// In an L3 agent's `configurations`: in the mode `dvr_snat`, it answers for its own guests' NDP proxies.
pub(crate) const ANSWERS_FOR_GUESTS: &str = "ndp_proxy_in_fip_namespace";
