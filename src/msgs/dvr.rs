//! What L2 agents and the server say to each other about distributed routers.

use std::net::IpAddr;

use isospin_model::{Mac, SubnetId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::method;

/// The source MAC that a host gives to what its distributed routers send to other hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DvrMac {
    pub host: String,
    pub mac_address: Mac,
}

/// Makes the host's MAC on the first call, and then tells every agent by [`DvrMacAddressUpdate`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetDvrMacAddressByHost {
    pub host: String,
}
method!(GetDvrMacAddressByHost, "get_dvr_mac_address_by_host", (1, 0), DvrMac);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetDvrMacAddressList {}
method!(GetDvrMacAddressList, "get_dvr_mac_address_list", (1, 0), Vec<DvrMac>);

/// The ports of a subnet that are bound to a host and that distributed routers serve.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetPortsOnHostBySubnet {
    pub host: String,
    pub subnet: SubnetId,
}
method!(GetPortsOnHostBySubnet, "get_ports_on_host_by_subnet", (1, 0), Vec<Value>);

/// The subnet with a `gateway_mac`, or `{}` if there is no such subnet or no such port.
///
/// The first of `fixed_ips` names the subnet and the port whose MAC is wanted. Without any, that is the port with the
/// gateway address of `subnet`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetSubnetForDvr {
    pub subnet: SubnetId,
    pub fixed_ips: Option<Vec<SubnetAddress>>,
}
method!(GetSubnetForDvr, "get_subnet_for_dvr", (1, 0), Value);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SubnetAddress {
    pub subnet_id: SubnetId,
    pub ip_address: IpAddr,
}

/// From the server to agents, on `topics::DVR_UPDATE`: the MACs of all hosts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DvrMacAddressUpdate {
    #[serde(default)]
    pub dvr_macs: Vec<DvrMac>,
}
method!(DvrMacAddressUpdate, "dvr_mac_address_update", (1, 0), ());
