//! What DHCP and metadata agents and the server say to each other.

use isospin_model::{NetworkId, PortId, SegmentId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::method;

/// The `device_id` of a DHCP port that waits, with its address, for the network's next agent.
pub const RESERVED: &str = "reserved_dhcp_port";

/// The `device_id` that the agent on `host` gives its port.
pub fn device_id(network: NetworkId, host: &str) -> String {
    let name = host.split('.').next().unwrap_or(host);
    format!("dhcp{}-{network}", Uuid::new_v5(&Uuid::NAMESPACE_DNS, name.as_bytes()))
}

/// On a routed network, a hyphen and the segmentation id follow. This stands for an id that the host has used already.
pub fn spare_device_suffix(segment: SegmentId) -> String {
    format!("segment-{segment}")
}

/// The key by which isospin's server says that a network has more than `most_ports` ports, and lists none of them.
pub const PORTS_LEFT_OUT: &str = "ports_left_out";

/// Every network scheduled to the host. An agent that has not reported its state gets none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetActiveNetworksInfo {
    pub host: String,
    pub enable_dhcp_filter: Option<bool>,
    /// See [`PORTS_LEFT_OUT`]. A stock server ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_ports: Option<usize>,
}
method!(GetActiveNetworksInfo, "get_active_networks_info", (1, 1), Vec<Value>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetNetworkInfo {
    pub network_id: NetworkId,
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_ports: Option<usize>,
}
method!(GetNetworkInfo, "get_network_info", (1, 0), Option<Value>);

/// A port's attributes, wrapped as in a REST request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortBody {
    pub port: Value,
}

/// Answers null if the network or subnet is gone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CreateDhcpPort {
    pub port: PortBody,
    pub host: String,
}
method!(CreateDhcpPort, "create_dhcp_port", (1, 1), Option<Value>);

/// Answers null if the port belongs to another agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpdateDhcpPort {
    pub port_id: PortId,
    pub port: PortBody,
    pub host: String,
}
method!(UpdateDhcpPort, "update_dhcp_port", (1, 1), Option<Value>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReleaseDhcpPort {
    pub network_id: NetworkId,
    pub device_id: String,
    pub host: String,
}
method!(ReleaseDhcpPort, "release_dhcp_port", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DhcpReadyOnPorts {
    pub port_ids: Vec<PortId>,
}
method!(DhcpReadyOnPorts, "dhcp_ready_on_ports", (1, 5), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetNetworks {
    pub filters: Option<Map<String, Value>>,
    pub fields: Option<Vec<String>>,
}
method!(GetNetworks, "get_networks", (1, 7), Vec<Value>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDhcpPort {
    pub port_id: PortId,
}
method!(GetDhcpPort, "get_dhcp_port", (1, 8), Value);

/// Each filter is a list of accepted values; `fixed_ips` is an object of such lists.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetPorts {
    #[serde(default)]
    pub filters: Map<String, Value>,
}
method!(GetPorts, "get_ports", (1, 0), Vec<Value>);

// From the server to agents. Each payload also has a `priority`, from 0 (first) to 6.

/// `{network: {id}}`: the network was scheduled to this agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkCreateEnd {
    pub payload: Value,
}
method!(NetworkCreateEnd, "network_create_end", (1, 0), ());

/// `{network}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkUpdateEnd {
    pub payload: Value,
}
method!(NetworkUpdateEnd, "network_update_end", (1, 0), ());

/// `{network_id}`: deleted, or no longer scheduled here.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkDeleteEnd {
    pub payload: Value,
}
method!(NetworkDeleteEnd, "network_delete_end", (1, 0), ());

/// `{subnet}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubnetCreateEnd {
    pub payload: Value,
}
method!(SubnetCreateEnd, "subnet_create_end", (1, 0), ());

/// `{subnet}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubnetUpdateEnd {
    pub payload: Value,
}
method!(SubnetUpdateEnd, "subnet_update_end", (1, 0), ());

/// `{subnet_id, network_id}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubnetDeleteEnd {
    pub payload: Value,
}
method!(SubnetDeleteEnd, "subnet_delete_end", (1, 0), ());

/// `{port}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortCreateEnd {
    pub payload: Value,
}
method!(PortCreateEnd, "port_create_end", (1, 0), ());

/// `{port}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortUpdateEnd {
    pub payload: Value,
}
method!(PortUpdateEnd, "port_update_end", (1, 0), ());

/// `{port_id, network_id, fixed_ips}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortDeleteEnd {
    pub payload: Value,
}
method!(PortDeleteEnd, "port_delete_end", (1, 0), ());
