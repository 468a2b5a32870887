//! Pulling and pushing versioned objects.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use uuid::Uuid;

use super::{Version, method};

/// A versioned object as it travels; made with `serde_json::value::to_raw_value`.
pub type Primitive = Box<RawValue>;

/// The objects that isospin pulls and pushes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ResourceType {
    Port,
    Network,
    Subnet,
    SecurityGroup,
    SecurityGroupRule,
    AddressGroup,
    QosPolicy,
}

impl ResourceType {
    pub const ALL: [Self; 7] = [
        Self::Port,
        Self::Network,
        Self::Subnet,
        Self::SecurityGroup,
        Self::SecurityGroupRule,
        Self::AddressGroup,
        Self::QosPolicy,
    ];

    /// The versions of Neutron 21 to 29, oldest first.
    pub fn versions(self) -> &'static [Version] {
        match self {
            Self::Port => &[Version(1, 7), Version(1, 8), Version(1, 9), Version(1, 10), Version(1, 11)],
            Self::Network => &[Version(1, 1), Version(1, 2), Version(1, 3)],
            Self::Subnet => &[Version(1, 1), Version(1, 2)],
            Self::SecurityGroup => &[Version(1, 5), Version(1, 6)],
            Self::SecurityGroupRule => &[Version(1, 2), Version(1, 3)],
            Self::AddressGroup => &[Version(1, 2)],
            Self::QosPolicy => &[Version(1, 10)],
        }
    }

    /// The version that every supported server can produce.
    pub fn oldest(self) -> Version {
        self.versions()[0]
    }

    /// The fanout topic on which `version` is pushed.
    pub fn topic(self, version: Version) -> String {
        format!("neutron-vo-{self}-{version}")
    }
}

impl fmt::Display for ResourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for ResourceType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|kind| kind.to_string() == name);
        known.ok_or_else(|| format!("{name:?} is not a known resource type"))
    }
}

/// Each filter is a list of accepted values. Without a version, the server answers in its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BulkPull {
    pub resource_type: String,
    pub version: Option<Version>,
    pub filter_kwargs: Option<Map<String, Value>>,
}
method!(BulkPull, "bulk_pull", (1, 1), Vec<Primitive>);

/// The ports that pass [`BulkPull`]'s filters, for pulling a page at a time. Only isospin's server has this method.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetPortIds {
    pub filters: Map<String, Value>,
}
method!(GetPortIds, "get_port_ids", (1, 0), Vec<Uuid>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pull {
    pub resource_type: String,
    pub version: Option<Version>,
    pub resource_id: String,
}
method!(Pull, "pull", (1, 1), Option<Primitive>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Push {
    pub resource_list: Vec<Primitive>,
    pub event_type: Event,
}
method!(Push, "push", (1, 1), ());

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Created,
    Updated,
    /// The objects carry only their ids.
    Deleted,
}
