//! How a network is carried between hosts.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A type, physical network and segmentation id that do not fit together.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSegment {
    /// The name is none of the six network types.
    #[error("{0:?} is not a network type; use local, flat, vlan, vxlan, gre or geneve")]
    UnknownType(String),
    /// The name is none of the three tunnel types.
    #[error("{0:?} is not a tunnel type; use vxlan, gre or geneve")]
    UnknownTunnelType(String),
    /// The type needs the named part.
    #[error("a {0} segment needs a {1}")]
    Missing(NetworkType, &'static str),
    /// The id does not fit the type's header field.
    #[error("{0} segmentation id {1} is outside 1 to {max}", max = .0.highest_id())]
    OutOfRange(NetworkType, u32),
}

/// An encapsulation between hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TunnelType {
    Vxlan,
    Gre,
    Geneve,
}

/// Neutron's `network_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkType {
    Local,
    Flat,
    Vlan,
    Vxlan,
    Gre,
    Geneve,
}

impl NetworkType {
    /// Every type.
    pub const ALL: [Self; 6] = [Self::Local, Self::Flat, Self::Vlan, Self::Vxlan, Self::Gre, Self::Geneve];

    /// The name that Neutron uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Flat => "flat",
            Self::Vlan => "vlan",
            Self::Vxlan => "vxlan",
            Self::Gre => "gre",
            Self::Geneve => "geneve",
        }
    }

    /// The encapsulation, if the type is a tunnel.
    pub fn tunnel(self) -> Option<TunnelType> {
        match self {
            Self::Vxlan => Some(TunnelType::Vxlan),
            Self::Gre => Some(TunnelType::Gre),
            Self::Geneve => Some(TunnelType::Geneve),
            Self::Local | Self::Flat | Self::Vlan => None,
        }
    }

    /// The highest segmentation id; 0 for the types that have none.
    pub fn highest_id(self) -> u32 {
        match self {
            Self::Local | Self::Flat => 0,
            Self::Vlan => 4094,
            Self::Vxlan | Self::Geneve => (1 << 24) - 1,
            Self::Gre => u32::MAX,
        }
    }
}

impl TunnelType {
    /// The name that Neutron and Open vSwitch use.
    pub fn as_str(self) -> &'static str {
        NetworkType::from(self).as_str()
    }
}

impl From<TunnelType> for NetworkType {
    fn from(tunnel: TunnelType) -> Self {
        match tunnel {
            TunnelType::Vxlan => Self::Vxlan,
            TunnelType::Gre => Self::Gre,
            TunnelType::Geneve => Self::Geneve,
        }
    }
}

impl FromStr for NetworkType {
    type Err = InvalidSegment;

    fn from_str(text: &str) -> Result<Self, InvalidSegment> {
        let known = Self::ALL.into_iter().find(|kind| kind.as_str() == text);
        known.ok_or_else(|| InvalidSegment::UnknownType(text.to_owned()))
    }
}

impl FromStr for TunnelType {
    type Err = InvalidSegment;

    fn from_str(text: &str) -> Result<Self, InvalidSegment> {
        let known = text.parse().ok().and_then(NetworkType::tunnel);
        known.ok_or_else(|| InvalidSegment::UnknownTunnelType(text.to_owned()))
    }
}

impl fmt::Display for NetworkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for TunnelType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A VLAN id on a physical network, 1 to 4094.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct VlanId(u16);

impl VlanId {
    /// The number.
    pub fn get(self) -> u16 {
        self.0
    }
}

impl TryFrom<u32> for VlanId {
    type Error = InvalidSegment;

    fn try_from(id: u32) -> Result<Self, InvalidSegment> {
        within(NetworkType::Vlan, id).map(|id| Self(id as u16))
    }
}

/// A VXLAN or Geneve network identifier, or a GRE key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Vni(pub u32);

/// How one network reaches one host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Segment {
    Local,
    Flat { physical_network: String },
    Vlan { physical_network: String, vlan: VlanId },
    Tunnel { kind: TunnelType, vni: Vni },
}

impl Segment {
    /// Builds a segment from Neutron's three fields, ignoring those that the type has no use for.
    pub fn new(kind: NetworkType, physical_network: Option<&str>, id: Option<u32>) -> Result<Self, InvalidSegment> {
        let physical_network =
            || physical_network.map(str::to_owned).ok_or(InvalidSegment::Missing(kind, "physical network"));
        let id = || id.ok_or(InvalidSegment::Missing(kind, "segmentation id"));
        Ok(match (kind, kind.tunnel()) {
            (_, Some(tunnel)) => Self::Tunnel { kind: tunnel, vni: Vni(within(kind, id()?)?) },
            (NetworkType::Vlan, _) => Self::Vlan { physical_network: physical_network()?, vlan: id()?.try_into()? },
            (NetworkType::Flat, _) => Self::Flat { physical_network: physical_network()? },
            _ => Self::Local,
        })
    }

    /// Neutron's `network_type`.
    pub fn network_type(&self) -> NetworkType {
        match self {
            Self::Local => NetworkType::Local,
            Self::Flat { .. } => NetworkType::Flat,
            Self::Vlan { .. } => NetworkType::Vlan,
            Self::Tunnel { kind, .. } => (*kind).into(),
        }
    }

    /// Neutron's `physical_network`.
    pub fn physical_network(&self) -> Option<&str> {
        match self {
            Self::Flat { physical_network } | Self::Vlan { physical_network, .. } => Some(physical_network),
            Self::Local | Self::Tunnel { .. } => None,
        }
    }

    /// Neutron's `segmentation_id`.
    pub fn segmentation_id(&self) -> Option<u32> {
        match self {
            Self::Vlan { vlan, .. } => Some(vlan.get().into()),
            Self::Tunnel { vni, .. } => Some(vni.0),
            Self::Local | Self::Flat { .. } => None,
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.network_type().fmt(f)?;
        if let Some(id) = self.segmentation_id() {
            write!(f, " {id}")?;
        }
        self.physical_network().map_or(Ok(()), |name| write!(f, " on {name}"))
    }
}

fn within(kind: NetworkType, id: u32) -> Result<u32, InvalidSegment> {
    if (1..=kind.highest_id()).contains(&id) { Ok(id) } else { Err(InvalidSegment::OutOfRange(kind, id)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_read_back_their_fields() {
        let vlan = Segment::new(NetworkType::Vlan, Some("physnet1"), Some(100)).unwrap();
        assert_eq!(vlan.to_string(), "vlan 100 on physnet1");
        let gre = Segment::new(NetworkType::Gre, None, Some(u32::MAX)).unwrap();
        assert_eq!((gre.network_type(), gre.segmentation_id()), (NetworkType::Gre, Some(u32::MAX)));
    }

    #[test]
    fn refusals_name_the_cause() {
        let refusal = |kind, physnet, id| Segment::new(kind, physnet, id).unwrap_err().to_string();
        assert_eq!(refusal(NetworkType::Flat, None, None), "a flat segment needs a physical network");
        assert_eq!(refusal(NetworkType::Vlan, Some("p"), Some(4095)), "vlan segmentation id 4095 is outside 1 to 4094");
        assert_eq!(refusal(NetworkType::Vxlan, None, Some(0)), "vxlan segmentation id 0 is outside 1 to 16777215");
    }
}
