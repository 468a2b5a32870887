//! Security groups, their rules, and address groups.

use std::collections::BTreeSet;

use ipnet::IpNet;
use isospin_model::{AddressGroupId, SecurityGroupId, SecurityGroupRuleId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Object, children, data, prefix};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecurityGroup {
    pub id: SecurityGroupId,
    pub revision: u64,
    pub stateful: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub id: SecurityGroupRuleId,
    pub revision: u64,
    pub security_group_id: SecurityGroupId,
    /// What the rule allows, or why it cannot be read and so allows nothing.
    pub traffic: Result<Traffic, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub direction: Direction,
    pub ethertype: Ethertype,
    /// A name or a decimal number.
    pub protocol: Option<String>,
    /// For ICMP, the type.
    pub port_range_min: Option<u16>,
    /// For ICMP, the code.
    pub port_range_max: Option<u16>,
    pub remote: Remote,
}

/// Seen from the guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    Ingress,
    Egress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Ethertype {
    #[serde(rename = "IPv4")]
    Ipv4,
    #[serde(rename = "IPv6")]
    Ipv6,
}

/// The other end of the traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remote {
    Any,
    Prefix(IpNet),
    Group(SecurityGroupId),
    AddressGroup(AddressGroupId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AddressGroup {
    pub id: AddressGroupId,
    pub revision: u64,
    pub addresses: BTreeSet<IpNet>,
}

#[derive(Deserialize)]
struct WireGroup {
    id: SecurityGroupId,
    revision_number: Option<u64>,
    stateful: Option<bool>,
}

impl Object for SecurityGroup {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WireGroup { id, revision_number, stateful } = data(primitive)?;
        Ok(Self { id, revision: revision_number.unwrap_or(0), stateful: stateful.unwrap_or(true) })
    }
}

#[derive(Deserialize)]
struct WireRule {
    id: SecurityGroupRuleId,
    revision_number: Option<u64>,
    security_group_id: SecurityGroupId,
}

#[derive(Deserialize)]
struct WireTraffic {
    direction: Direction,
    ethertype: Ethertype,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<SecurityGroupId>,
    remote_address_group_id: Option<AddressGroupId>,
}

impl Traffic {
    fn read(primitive: &RawValue) -> Result<Self, String> {
        let wire: WireTraffic = data(primitive).map_err(|error| error.to_string())?;
        let remote = match (wire.remote_ip_prefix, wire.remote_group_id, wire.remote_address_group_id) {
            (None, None, None) => Remote::Any,
            (Some(text), None, None) => Remote::Prefix(prefix(&text).ok_or(format!("{text:?} is not an IP prefix"))?),
            (None, Some(group), None) => Remote::Group(group),
            (None, None, Some(group)) => Remote::AddressGroup(group),
            _ => return Err("it names more than one of a prefix, a group and an address group".to_owned()),
        };
        let WireTraffic { direction, ethertype, protocol, port_range_min, port_range_max, .. } = wire;
        Ok(Self { direction, ethertype, protocol, port_range_min, port_range_max, remote })
    }
}

impl Object for Rule {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WireRule { id, revision_number, security_group_id } = data(primitive)?;
        Ok(Self { id, revision: revision_number.unwrap_or(0), security_group_id, traffic: Traffic::read(primitive) })
    }
}

#[derive(Deserialize)]
struct WireAddressGroup {
    id: AddressGroupId,
    revision_number: Option<u64>,
    #[serde(default, deserialize_with = "children")]
    addresses: Vec<WireAssociation>,
}

#[derive(Deserialize)]
struct WireAssociation {
    address: String,
}

impl Object for AddressGroup {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WireAddressGroup { id, revision_number, addresses } = data(primitive)?;
        let addresses = addresses.iter().filter_map(|association| prefix(&association.address)).collect();
        Ok(Self { id, revision: revision_number.unwrap_or(0), addresses })
    }
}
