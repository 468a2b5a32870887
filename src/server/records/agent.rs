//! The agents that have reported, and whether they still do.

use std::{collections::BTreeMap, net::IpAddr};

use chrono::{DateTime, Utc};
use isospin_model::{AgentId, Segment, TunnelType};
use isospin_store::{Change, Document, Index, Key};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    api::Result,
    msgs::{
        Version,
        agent::{BAREMETAL_AGENT, NIC_SWITCH_AGENT, OVS_AGENT},
    },
    server::framework::Context,
};

/// The types of the agents that ports are bound to.
pub(crate) const L2_AGENTS: [&str; 3] = [OVS_AGENT, NIC_SWITCH_AGENT, BAREMETAL_AGENT];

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

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_AGENT_TYPE, &self.agent_type);
        index.key(Self::BY_HOST, &self.host);
    }
}

impl Agent {
    pub const BY_AGENT_TYPE: Key<Self> = Key::new("agent_type");
    pub const BY_HOST: Key<Self> = Key::new("host");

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
        Ok(cx.find(Self::BY_AGENT_TYPE, agent_type)?)
    }

    pub fn is_alive(&self, cx: &Context) -> bool {
        self.heartbeat + cx.settings.server.agent_down_time > cx.now
    }

    /// Whether it may be given work.
    pub fn is_available(&self, cx: &Context) -> bool {
        self.admin_state_up && self.is_alive(cx)
    }

    /// Whether it keeps the networks or routers that it has, and may be given more by an admin.
    pub fn may_serve(&self, cx: &Context) -> bool {
        self.admin_state_up || cx.settings.server.enable_services_on_agents_with_admin_state_down
    }

    /// Whether it is at work on what it has.
    pub fn is_serving(&self, cx: &Context) -> bool {
        self.may_serve(cx) && self.is_alive(cx)
    }

    pub fn setting(&self, name: &str) -> &Value {
        self.configurations.get(name).unwrap_or(&Value::Null)
    }

    /// Whether this L2 agent can carry the segment.
    pub fn reaches(&self, segment: &Segment) -> bool {
        match segment {
            Segment::Local => self.agent_type == OVS_AGENT,
            Segment::Tunnel { kind, .. } => lists(self.setting("tunnel_types"), kind.as_str()),
            Segment::Flat { physical_network } | Segment::Vlan { physical_network, .. } => {
                let mappings = if self.agent_type == NIC_SWITCH_AGENT { "device_mappings" } else { "bridge_mappings" };
                self.setting(mappings).get(physical_network).is_some()
            }
        }
    }

    /// An L3 agent's `agent_mode`.
    pub fn mode(&self) -> &str {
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
        let reach = ["tunnel_types", "bridge_mappings", "device_mappings"].map(|name| agent.setting(name).clone());
        (agent.alive_since, agent.started_at, agent.admin_state_up, reach)
    };
    change.after.as_ref().filter(|after| change.before.as_ref().map(abilities) != Some(abilities(after)))
}
