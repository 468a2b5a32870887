//! Subnets, of which the firewall needs only the prefix.

use ipnet::IpNet;
use isospin_model::{NetworkId, SubnetId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Object, data};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subnet {
    pub id: SubnetId,
    pub revision: u64,
    pub network_id: NetworkId,
    pub cidr: IpNet,
}

#[derive(Deserialize)]
struct WireSubnet {
    id: SubnetId,
    revision_number: Option<u64>,
    network_id: NetworkId,
    cidr: IpNet,
}

impl Object for Subnet {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WireSubnet { id, revision_number, network_id, cidr } = data(primitive)?;
        Ok(Self { id, revision: revision_number.unwrap_or(0), network_id, cidr: cidr.trunc() })
    }
}
