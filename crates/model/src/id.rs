//! One id type per kind of resource, so that they cannot be mixed up.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Text that is not a UUID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid UUID")]
pub struct InvalidId(String);

macro_rules! ids {
    ($($name:ident: $what:literal),* $(,)?) => {$(
        #[doc = concat!("The id of ", $what, ".")]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            /// A new random id.
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.parse().map(Self).map_err(|_| InvalidId(text.to_owned()))
            }
        }
    )*};
}

ids! {
    AddressGroupId: "an address group",
    AddressScopeId: "an address scope",
    AgentId: "an agent",
    FloatingIpId: "a floating IP",
    LogId: "a security group log",
    MeteringLabelId: "a metering label",
    NetworkId: "a network",
    PortId: "a port",
    QosPolicyId: "a QoS policy",
    RouterId: "a router",
    SecurityGroupId: "a security group",
    SecurityGroupRuleId: "a security group rule",
    SegmentId: "a network segment",
    SubnetId: "a subnet",
    SubnetPoolId: "a subnet pool",
    TrunkId: "a trunk",
}
