//! What metering agents and the server say to each other.

use isospin_model::{MeteringLabelId, PortId, RouterId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{lenient, method, objects::Direction};

/// In the `configurations` of an agent that pulls its labels after any cast, and needs none of its contents.
pub(crate) const PULLS_LABELS: &str = "pulls_labels";

/// A router, with the labels that count its traffic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MeteredRouter {
    pub id: RouterId,
    /// Releases differ in which of these two they send and read.
    pub project_id: Option<String>,
    pub tenant_id: Option<String>,
    pub gw_port_id: Option<PortId>,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub distributed: bool,
    #[serde(rename = "_metering_labels")]
    pub labels: Vec<Label>,
}

impl MeteredRouter {
    pub(crate) fn project(&self) -> &str {
        self.project_id.as_deref().or(self.tenant_id.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Label {
    pub id: MeteringLabelId,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub shared: bool,
    pub rules: Vec<LabelRule>,
}

/// Its prefixes are text as the server stored it, so that a bad one spares the label's other rules.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LabelRule {
    pub id: Uuid,
    pub direction: Direction,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub excluded: bool,
    /// In spite of its name, the guest's end: the source of egress traffic, and the destination of ingress traffic.
    pub remote_ip_prefix: Option<String>,
    pub source_ip_prefix: Option<String>,
    pub destination_ip_prefix: Option<String>,
}

/// The enabled routers that have labels, as [`MeteredRouter`]s: the host's, or without a host all. A stock server
/// answers null for a host that has none, and leaves out the distributed ones that are not scheduled to the host.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetSyncDataMetering {
    pub host: Option<String>,
}
method!(GetSyncDataMetering, "get_sync_data_metering", (1, 0), Option<Vec<Value>>);

/// Declares the server's casts, which all have one argument.
macro_rules! casts {
    ($($(#[$meta:meta])* $name:ident = $method:literal;)*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub(crate) struct $name {
            #[serde(default, deserialize_with = "lenient::or_default")]
            pub routers: Vec<Value>,
        }
        method!($name, $method, (1, 0), ());
    )*};
}

casts! {
    /// With no routers it makes the agent pull. A stock agent takes any other list for all that it has.
    MeteredRoutersUpdated = "routers_updated";
    AddMeteringLabel = "add_metering_label";
    RemoveMeteringLabel = "remove_metering_label";
    /// Replaces the rules of the labels that it names.
    UpdateMeteringLabelRules = "update_metering_label_rules";
    /// Only a stock server sends this and the next.
    AddMeteringLabelRule = "add_metering_label_rule";
    RemoveMeteringLabelRule = "remove_metering_label_rule";
}
