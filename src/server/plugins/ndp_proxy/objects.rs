//! The objects that the L3 agents' extension pulls.

use chrono::SubsecRound;
use isospin_store::Key;

use super::documents::NdpProxy;
use crate::{
    api::Result,
    msgs::Version,
    server::{
        framework::{
            Context,
            objects::{Versioned, as_text, with_meta},
            rest::{Object, object},
        },
        records::Agent,
    },
};

impl NdpProxy {
    /// Without the standard attributes.
    pub fn own_fields(&self) -> Object {
        object! {
            "id": self.id,
            "name": self.name,
            "router_id": self.router_id,
            "port_id": self.port_id,
            "ip_address": self.ip_address,
        }
    }
}

impl Versioned for NdpProxy {
    const TYPE: &'static str = "NDPProxy";
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[("router_id", Self::BY_ROUTER_ID)];

    fn versions() -> &'static [Version] {
        &[Version(1, 0)]
    }

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(with_meta(&self.meta, self.own_fields()))
    }

    /// Agents look for the router, the port and the address.
    fn remains(&self, cx: &Context, version: Version) -> Result<Object> {
        self.fields(cx, version)
    }
}

/// A network node asks for a guest's host's `agent_mode`, to learn whether that host answers for the guest itself.
impl Versioned for Agent {
    const TYPE: &'static str = "Agent";
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[("host", Self::BY_HOST)];

    fn versions() -> &'static [Version] {
        &[Version(1, 1)]
    }

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(object! {
            "id": self.id,
            "agent_type": self.agent_type,
            "binary": self.binary,
            "topic": self.topic,
            "host": self.host,
            "availability_zone": self.availability_zone,
            "admin_state_up": self.admin_state_up,
            "started_at": self.started_at.trunc_subsecs(0),
            "created_at": self.created_at.trunc_subsecs(0),
            "heartbeat_timestamp": self.heartbeat.trunc_subsecs(0),
            "description": self.description,
            "configurations": as_text(&self.configurations),
            "resource_versions": serde_json::json!(self.resource_versions).to_string(),
            "load": 0,
            "resources_synced": (),
        })
    }
}
