//! QoS policies.

use isospin_model::QosPolicyId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Direction, Object, data};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QosPolicy {
    pub id: QosPolicyId,
    pub revision: u64,
    pub rules: Vec<QosRule>,
}

/// The rules that act on a host. A burst of 0 leaves the choice to the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "versioned_object.name", content = "versioned_object.data")]
pub(crate) enum QosRule {
    #[serde(rename = "QosBandwidthLimitRule")]
    BandwidthLimit {
        direction: Direction,
        max_kbps: u64,
        #[serde(default)]
        max_burst_kbps: u64,
    },
    #[serde(rename = "QosPacketRateLimitRule")]
    PacketRateLimit {
        direction: Direction,
        max_kpps: u64,
        #[serde(default)]
        max_burst_kpps: u64,
    },
    #[serde(rename = "QosDscpMarkingRule")]
    DscpMarking { dscp_mark: u8 },
    #[serde(rename = "QosMinimumBandwidthRule")]
    MinimumBandwidth { direction: Direction, min_kbps: u64 },
}

#[derive(Deserialize)]
struct WirePolicy {
    id: QosPolicyId,
    revision_number: Option<u64>,
    rules: Option<Vec<Box<RawValue>>>,
}

impl Object for QosPolicy {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WirePolicy { id, revision_number, rules } = data(primitive)?;
        // Other rules, such as a minimum packet rate, concern only scheduling.
        let rules = rules.iter().flatten().filter_map(|rule| serde_json::from_str(rule.get()).ok()).collect();
        Ok(Self { id, revision: revision_number.unwrap_or(0), rules })
    }
}
