//! Local IPs: the `LocalIPAssociation` object, which holds its `LocalIP`.

use std::net::IpAddr;

use isospin_model::PortId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Version;

pub(crate) const ASSOCIATION_OBJECT: (&str, Version) = ("LocalIPAssociation", Version(1, 0));
pub(crate) const ASSOCIATION_PUSHES: &str = "neutron-vo-LocalIPAssociation-1.0";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum IpMode {
    #[default]
    Translate,
    /// The guest has the local IP itself.
    Passthrough,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) struct Association {
    pub local_ip_id: Uuid,
    pub fixed_port_id: PortId,
    pub fixed_ip: IpAddr,
    local_ip: Nested,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
struct Nested {
    #[serde(rename = "versioned_object.data")]
    data: LocalIp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
struct LocalIp {
    local_ip_address: IpAddr,
    ip_mode: IpMode,
}

impl Association {
    pub(crate) fn address(&self) -> IpAddr {
        self.local_ip.data.local_ip_address
    }

    pub(crate) fn mode(&self) -> IpMode {
        self.local_ip.data.ip_mode
    }
}
