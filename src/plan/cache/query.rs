//! The questions that the server is asked.

use std::fmt;

use isospin_model::{AddressGroupId, NetworkId, PortId, QosPolicyId, SecurityGroupId, TunnelType};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::key::Key;
use crate::msgs::resources::ResourceType;

pub(super) type Id = (ResourceType, Uuid);

/// The kinds of query, most pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Ask {
    Tunnels(TunnelType),
    /// This host's, and everyone's.
    DvrMacs,
    Port,
    Network,
    /// Of a network.
    Subnets,
    SecurityGroup,
    /// Of a security group.
    Rules,
    AddressGroup,
    QosPolicy,
    /// Of a network.
    Vips,
    /// Of a security group.
    Members,
    /// To check forwarding entries against; the answer is not kept.
    NetworkPorts,
}

impl Ask {
    /// Whether it lists ports, of which there may be tens of thousands.
    pub(crate) fn is_listing(self) -> bool {
        matches!(self, Self::Members | Self::NetworkPorts)
    }

    /// How many ids go in one call: few where each may stand for thousands of objects.
    pub(super) fn batch(self) -> usize {
        match self {
            Self::Port | Self::Network => 64,
            Self::Subnets | Self::SecurityGroup | Self::Rules | Self::AddressGroup | Self::Vips => 16,
            Self::Members | Self::NetworkPorts => 4,
            Self::Tunnels(_) | Self::DvrMacs | Self::QosPolicy => 1,
        }
    }
}

/// One question for the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Query(pub Ask, pub Uuid);

impl Query {
    pub(super) const DVR_MACS: Self = Self(Ask::DvrMacs, Uuid::nil());

    pub(super) fn port(port: PortId) -> Self {
        Self(Ask::Port, port.0)
    }

    pub(super) fn tunnels(kind: TunnelType) -> Self {
        Self(Ask::Tunnels(kind), Uuid::nil())
    }

    /// The query whose whole answer is this object.
    pub(super) fn only((kind, id): Id) -> Option<Self> {
        let ask = match kind {
            ResourceType::Port => Ask::Port,
            ResourceType::Network => Ask::Network,
            ResourceType::SecurityGroup => Ask::SecurityGroup,
            ResourceType::AddressGroup => Ask::AddressGroup,
            ResourceType::QosPolicy => Ask::QosPolicy,
            ResourceType::SecurityGroupRule | ResourceType::Subnet => return None,
        };
        Some(Self(ask, id))
    }

    /// Where its answer shows. A network shows in its ports.
    pub(super) fn key(self) -> Option<Key> {
        let Self(ask, id) = self;
        Some(match ask {
            Ask::Tunnels(_) => Key::Tunnels,
            Ask::DvrMacs => Key::DvrMac,
            Ask::Port => Key::Port(PortId(id)),
            Ask::SecurityGroup | Ask::Rules => Key::SecurityGroup(SecurityGroupId(id)),
            Ask::Members => Key::Members(SecurityGroupId(id)),
            Ask::AddressGroup => Key::AddressGroup(AddressGroupId(id)),
            Ask::QosPolicy => Key::QosPolicy(QosPolicyId(id)),
            Ask::Subnets => Key::Subnets(NetworkId(id)),
            Ask::Vips => Key::Vips(NetworkId(id)),
            Ask::Network | Ask::NetworkPorts => return None,
        })
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.0 {
            Ask::Tunnels(kind) => return write!(f, "{kind} endpoints"),
            Ask::DvrMacs => return f.write_str("DVR MACs"),
            Ask::Port => "port",
            Ask::Network => "network",
            Ask::Subnets => "subnets of network",
            Ask::SecurityGroup => "security group",
            Ask::Rules => "rules of security group",
            Ask::AddressGroup => "address group",
            Ask::QosPolicy => "QoS policy",
            Ask::Vips => "VIPs of network",
            Ask::Members => "members of security group",
            Ask::NetworkPorts => "ports of network",
        };
        write!(f, "{what} {}", self.1)
    }
}
