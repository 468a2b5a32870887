//! Trunks: what an agent pulls of one, and its calls on the topic `trunk`.

use std::collections::BTreeMap;

use isospin_model::{PortId, TrunkId, VlanId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Version, method, objects::children};

/// The topic, and the namespace of its methods.
pub(crate) const TOPIC: &str = "trunk";
/// It is pulled by the id of its parent port.
pub(crate) const TRUNK_OBJECT: (&str, Version) = ("Trunk", Version(1, 1));
pub(crate) const SUBPORT_OBJECT: (&str, Version) = ("SubPort", Version(1, 0));
/// Where subports that are added or removed are pushed. A stock agent takes all of one push for one trunk's.
pub(crate) const SUBPORT_PUSHES: &str = "neutron-vo-SubPort-1.0";

pub(crate) const BRIDGE_PREFIX: &str = "tbr-";

/// The bridge that os-vif plugs the trunk's guest into.
pub(crate) fn bridge_name(trunk: TrunkId) -> String {
    format!("{BRIDGE_PREFIX}{:.10}", trunk.to_string())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum TrunkStatus {
    Active,
    Build,
    Degraded,
    Down,
    Error,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SegmentationType {
    Vlan,
}

/// The data of a `Trunk` object.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Trunk {
    pub id: TrunkId,
    pub status: TrunkStatus,
    #[serde(deserialize_with = "children")]
    pub sub_ports: Vec<SubPort>,
}

/// The data of a `SubPort` object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SubPort {
    pub port_id: PortId,
    pub trunk_id: TrunkId,
    pub segmentation_type: SegmentationType,
    pub segmentation_id: VlanId,
}

/// Binds subports where their parent is. Answers with each trunk's ports that were bound, as REST dictionaries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct UpdateSubportBindings {
    pub subports: Vec<SubPort>,
}
method!(UpdateSubportBindings, "update_subport_bindings" in TOPIC, (1, 0), BTreeMap<TrunkId, Vec<Value>>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct UpdateTrunkStatus {
    pub trunk_id: TrunkId,
    pub status: TrunkStatus,
}
method!(UpdateTrunkStatus, "update_trunk_status" in TOPIC, (1, 0), ());
