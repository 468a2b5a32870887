//! Where a port is bound, and how far it has been wired.

use isospin_model::Segment;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{NetworkSegment, lists};
use crate::msgs::agent::{BAREMETAL_AGENT, NIC_SWITCH_AGENT, OVS_AGENT};

pub(crate) const VNIC_TYPES: &[&str] = &[
    "normal",
    "direct",
    "macvtap",
    "baremetal",
    "direct-physical",
    "virtio-forwarder",
    "smart-nic",
    "vdpa",
    "accelerator-direct",
    "accelerator-direct-physical",
    "remote-managed",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum PortStatus {
    Active,
    Build,
    #[default]
    Down,
    /// The port only holds a floating IP's address, and is never plugged.
    #[serde(rename = "N/A")]
    NotApplicable,
}

/// Whose reports a port still awaits before it may go ACTIVE.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProvisioningBlocks {
    pub l2: bool,
    pub dhcp: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum VifType {
    #[default]
    Unbound,
    BindingFailed,
    Ovs,
    Vhostuser,
    /// A NIC's virtual function.
    HwVeb,
    /// A whole NIC.
    HostdevPhysical,
    /// A bare-metal node's NIC.
    Other,
    /// Only shown, for a port that has distributed bindings in place of its own.
    Distributed,
}

impl VifType {
    /// Whether the port works only once an agent on its host has reported it.
    pub fn needs_agent(self) -> bool {
        !matches!(self, Self::HostdevPhysical | Self::Other)
    }
}

/// A port's place on one host. A port's first binding is the active one; the others await a migration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Empty while the port is on no host.
    pub host: String,
    pub vnic_type: String,
    pub profile: Map<String, Value>,
    pub vif_type: VifType,
    pub vif_details: Map<String, Value>,
    /// Present exactly while the port is bound.
    pub level: Option<BindingLevel>,
}

/// Which mechanism driver bound a port, and to which segment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BindingLevel {
    pub driver: String,
    pub segment: NetworkSegment,
}

impl Default for Binding {
    fn default() -> Self {
        Self {
            host: String::new(),
            vnic_type: "normal".into(),
            profile: Map::new(),
            vif_type: VifType::Unbound,
            vif_details: Map::new(),
            level: None,
        }
    }
}

impl Binding {
    pub fn segment(&self) -> Option<&Segment> {
        self.level.as_ref().map(|level| &level.segment.segment)
    }

    /// Whether it is a virtual function that Open vSwitch switches for.
    pub fn is_offloaded(&self) -> bool {
        self.vnic_type == "direct" && self.profile.get("capabilities").is_some_and(|listed| lists(listed, "switchdev"))
    }

    /// The type of the agent that says which segments its host reaches for it.
    pub fn agent_type(&self) -> &'static str {
        match self.vnic_type.as_str() {
            "baremetal" => BAREMETAL_AGENT,
            "direct" | "macvtap" | "direct-physical" | "accelerator-direct" if !self.is_offloaded() => NIC_SWITCH_AGENT,
            _ => OVS_AGENT,
        }
    }

    /// `binding:vif_details` as the port's own attribute shows it.
    pub fn shown_vif_details(&self) -> Map<String, Value> {
        let mut details = self.vif_details.clone();
        if let Some(level) = &self.level {
            details.insert("bound_drivers".into(), serde_json::json!({"0": level.driver}));
        }
        details
    }

    pub fn unbind(&mut self) {
        (self.vif_type, self.vif_details, self.level) = Default::default();
    }

    /// The host that a live migration is moving the port to.
    pub fn migrating_to(&self) -> Option<&str> {
        self.profile.get("migrating_to")?.as_str()
    }
}
