//! QoS policies, which hold their rules.

use isospin_model::QosPolicyId;
use isospin_store::{Document, Index, Key, Space, Upgrade};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Direction;
use crate::server::framework::{Meta, records};

records!(QosPolicy);

/// Those that use it are found by their key `qos_policy_id`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QosPolicy {
    pub id: QosPolicyId,
    pub meta: Meta,
    pub name: String,
    pub is_default: bool,
    pub rules: Vec<QosRule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QosRule {
    pub id: Uuid,
    #[serde(flatten)]
    pub effect: QosEffect,
}

/// Serialized with Neutron's names for the rule type and its fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum QosEffect {
    BandwidthLimit { max_kbps: u32, max_burst_kbps: u32, direction: Direction },
    PacketRateLimit { max_kpps: u32, max_burst_kpps: u32, direction: Direction },
    MinimumBandwidth { min_kbps: u32, direction: Direction },
    MinimumPacketRate { min_kpps: u32, direction: RateDirection },
    DscpMarking { dscp_mark: u8 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RateDirection {
    Ingress,
    Egress,
    /// Both together.
    Any,
}

impl QosPolicy {
    pub const BY_RULE: Key<Self> = Key::new("rule");

    /// The space in which a default policy claims its project.
    pub const DEFAULTS: Space<Self> = Space::new("default-qos-policy");

    /// Indexes another document's use of a policy.
    pub fn index_use<T>(index: &mut Index<T>, key: Key<T>, policy: Option<QosPolicyId>) {
        if let Some(policy) = policy {
            index.key(key, policy);
            index.refer::<Self>(policy);
        }
    }
}

impl Document for QosPolicy {
    const KIND: &'static str = "policy";
    const UPGRADES: &'static [Upgrade] = &[Upgrade::Reindex];

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        for rule in &self.rules {
            index.key(Self::BY_RULE, rule.id);
        }
        if self.is_default {
            index.claim(&Self::DEFAULTS, &self.meta.project_id);
        }
    }
}
