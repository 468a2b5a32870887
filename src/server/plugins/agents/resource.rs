//! Agents in the API.

use chrono::{DateTime, Utc};
use isospin_store::Key;

use crate::{
    api::Result,
    msgs::agent::{DHCP_AGENT, L3_AGENT, METERING_AGENT, OVS_AGENT},
    server::{
        framework::{
            Context,
            policy::{Policy, PolicyTarget},
            rest::{Attribute, Attributes, Body, Kind, Object, Resource, object},
        },
        records::Agent,
    },
};

impl Resource for Agent {
    const COLLECTION: &'static str = "agents";
    const NOT_FOUND: (&'static str, &'static str) = ("AgentNotFound", "Agent");
    const POLICY: Policy = Policy::ADMIN_ONLY;
    const INDEXED: &'static [Key<Self>] = &[Self::BY_HOST, Self::BY_AGENT_TYPE];
    const ATTRIBUTES: Attributes = &[&[
        Attribute::new("id", Kind::Text(255)).sort(),
        // Clients ask for "DHCP Agent", which Neutron finds because MariaDB ignores case.
        Attribute::new("agent_type", Kind::OneOf(&[OVS_AGENT, DHCP_AGENT, L3_AGENT, METERING_AGENT])).sort(),
        Attribute::new("binary", Kind::Text(255)).sort(),
        Attribute::new("topic", Kind::Text(255)).sort(),
        Attribute::new("host", Kind::Text(255)).sort(),
        Attribute::new("availability_zone", Kind::Text(255)).sort(),
        Attribute::new("admin_state_up", Kind::Bool).writable().sort(),
        Attribute::new("description", Kind::Nullable(&Kind::Text(255))).writable().sort(),
        Attribute::new("alive", Kind::Bool).sort(),
        Attribute::new("created_at", Kind::Any).sort(),
        Attribute::new("started_at", Kind::Any).sort(),
        Attribute::new("heartbeat_timestamp", Kind::Any).sort(),
        Attribute::new("configurations", Kind::Any),
        Attribute::new("resources_synced", Kind::Any),
    ]];

    fn view(&self, cx: &Context) -> Result<Object> {
        let time = |time: DateTime<Utc>| time.format("%Y-%m-%d %H:%M:%S").to_string();
        Ok(object! {
            "id": self.id,
            "agent_type": self.agent_type,
            "binary": self.binary,
            "topic": self.topic,
            "host": self.host,
            "availability_zone": self.availability_zone,
            "admin_state_up": self.admin_state_up,
            "description": self.description,
            "alive": self.is_alive(cx),
            "created_at": time(self.created_at),
            "started_at": time(self.started_at),
            "heartbeat_timestamp": time(self.heartbeat),
            "configurations": self.configurations,
            "resources_synced": (),
        })
    }

    fn policy_target(&self, _: &Context) -> Result<PolicyTarget> {
        Ok(PolicyTarget::default())
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        body.apply("admin_state_up", &mut self.admin_state_up)?;
        body.apply("description", &mut self.description)?;
        cx.update(&self)?;
        Ok(self)
    }
}
