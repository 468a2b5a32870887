//! Versioned objects as the OVS agent reads them: only the fields that it uses, in any supported version.
//!
//! Each type's own serde form is the cache file's. [`Object::read`] takes Neutron's.

mod port;
mod qos;
mod security;
mod subnet;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use ipnet::IpNet;
#[cfg(test)]
pub(crate) use port::Binding;
pub(crate) use port::{Address, Network, Placement, Port};
pub(crate) use qos::{QosPolicy, QosRule};
pub(crate) use security::{AddressGroup, Direction, Ethertype, Remote, Rule, SecurityGroup, Traffic};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;
pub(crate) use subnet::Subnet;
use uuid::Uuid;

/// Something that the server pushes and the agent pulls.
pub(crate) trait Object: Sized {
    fn read(primitive: &RawValue) -> serde_json::Result<Self>;
}

/// The id of any object, which is all that a deleted one has.
pub fn id_of(primitive: &RawValue) -> serde_json::Result<Uuid> {
    #[derive(Deserialize)]
    struct Identified {
        id: Uuid,
    }
    data::<Identified>(primitive).map(|object| object.id)
}

#[derive(Deserialize)]
struct Versioned<T> {
    #[serde(rename = "versioned_object.data")]
    data: T,
}

pub(crate) fn data<T: DeserializeOwned>(primitive: &RawValue) -> serde_json::Result<T> {
    serde_json::from_str::<Versioned<T>>(primitive.get()).map(|object| object.data)
}

/// A list of child objects; null is an empty one.
pub(super) fn children<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let list = Option::<Vec<Versioned<T>>>::deserialize(deserializer)?;
    Ok(list.into_iter().flatten().map(|child| child.data).collect())
}

/// Reads a prefix, or an address as a prefix of full length.
fn prefix(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)).as_ref().map(IpNet::trunc)
}
