//! What L2 agents and the server say to each other, apart from versioned objects.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use isospin_model::{Mac, NetworkId, NetworkType, PortId, SecurityGroupId, TunnelType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::method;

/// How an agent names a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Device {
    /// A port id, `tap` and the start of one, or a MAC address.
    Named(String),
    /// A virtual function's MAC address and PCI slot.
    Function(String, Option<String>),
}

impl Device {
    /// Answers about a virtual function give only its MAC address.
    pub fn name(&self) -> &str {
        let (Self::Named(name) | Self::Function(name, _)) = self;
        name
    }
}

/// Reports devices as wired or gone. `refresh_tunnels` asks for their networks' whole forwarding tables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpdateDeviceList {
    #[serde(default)]
    pub devices_up: Vec<Device>,
    #[serde(default)]
    pub devices_down: Vec<Device>,
    pub agent_id: Option<String>,
    pub host: Option<String>,
    #[serde(default)]
    pub refresh_tunnels: bool,
}
method!(UpdateDeviceList, "update_device_list", (1, 9), DeviceListOutcome);

impl UpdateDeviceList {
    /// A stock server only logs it.
    pub(crate) fn own_agent_id(host: &str) -> String {
        format!("isospin-ovs-agent-{host}")
    }

    pub(crate) fn is_from_stock_agent(&self) -> bool {
        self.agent_id.as_ref().is_some_and(|id| id.starts_with("ovs-agent-"))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceListOutcome {
    pub devices_up: Vec<Device>,
    pub failed_devices_up: Vec<Device>,
    pub devices_down: Vec<DeviceDown>,
    pub failed_devices_down: Vec<Device>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceDown {
    pub device: String,
    pub exists: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpdateDeviceUp {
    pub device: Device,
    pub agent_id: Option<String>,
    pub host: Option<String>,
    #[serde(default)]
    pub refresh_tunnels: bool,
}
method!(UpdateDeviceUp, "update_device_up", (1, 9), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpdateDeviceDown {
    pub device: Device,
    pub agent_id: Option<String>,
    pub host: Option<String>,
}
method!(UpdateDeviceDown, "update_device_down", (1, 9), DeviceDown);

/// Registers the caller's endpoint and lists all of that type, its own included.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelSync {
    pub tunnel_ip: IpAddr,
    pub tunnel_type: TunnelType,
    pub host: String,
}
method!(TunnelSync, "tunnel_sync", (1, 4), Tunnels);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tunnels {
    pub tunnels: Vec<TunnelEndpoint>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelEndpoint {
    pub ip_address: IpAddr,
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub udp_port: Option<u16>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetNetworkDetails {
    pub network: NetworkId,
    pub agent_id: Option<String>,
    pub host: Option<String>,
}
method!(GetNetworkDetails, "get_network_details", (1, 6), Value);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetPortsByVnicTypeAndHost {
    pub vnic_type: String,
    pub host: String,
}
method!(GetPortsByVnicTypeAndHost, "get_ports_by_vnic_type_and_host", (1, 7), Vec<Value>);

/// Sets the port to BUILD, so isospin's agents never call it or its kin.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDeviceDetails {
    pub device: Device,
    pub agent_id: Option<String>,
    pub host: Option<String>,
}
method!(GetDeviceDetails, "get_device_details", (1, 9), Value);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDevicesDetailsList {
    #[serde(default)]
    pub devices: Vec<Device>,
    pub agent_id: Option<String>,
    pub host: Option<String>,
}
method!(GetDevicesDetailsList, "get_devices_details_list", (1, 9), Vec<Value>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDevicesDetailsListAndFailedDevices {
    #[serde(default)]
    pub devices: Vec<Device>,
    pub agent_id: Option<String>,
    pub host: Option<String>,
}
method!(GetDevicesDetailsListAndFailedDevices, "get_devices_details_list_and_failed_devices", (1, 5), DevicesDetails);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DevicesDetails {
    pub devices: Vec<Value>,
    pub failed_devices: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecurityGroupInfoForDevices {
    #[serde(default)]
    pub devices: Vec<String>,
    pub call_version: Option<String>,
}
method!(SecurityGroupInfoForDevices, "security_group_info_for_devices", (1, 3), Value);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecurityGroupRulesForDevices {
    #[serde(default)]
    pub devices: Vec<String>,
}
method!(SecurityGroupRulesForDevices, "security_group_rules_for_devices", (1, 1), Value);

// From the server to agents.

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelUpdate {
    pub tunnel_ip: IpAddr,
    pub tunnel_type: TunnelType,
}
method!(TunnelUpdate, "tunnel_update", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelDelete {
    pub tunnel_ip: IpAddr,
    pub tunnel_type: TunnelType,
}
method!(TunnelDelete, "tunnel_delete", (1, 0), ());

/// One address of a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FdbEntry(pub Mac, pub IpAddr);

impl FdbEntry {
    /// Says that the endpoint wants the network's broadcasts.
    pub const FLOOD: Self = Self(Mac::ZERO, IpAddr::V4(Ipv4Addr::UNSPECIFIED));
}

/// A network's addresses, by the tunnel endpoint that they are behind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkFdb {
    pub segment_id: Option<u32>,
    pub network_type: NetworkType,
    pub ports: BTreeMap<IpAddr, Vec<FdbEntry>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddFdbEntries {
    pub fdb_entries: BTreeMap<NetworkId, NetworkFdb>,
}
method!(AddFdbEntries, "add_fdb_entries", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RemoveFdbEntries {
    pub fdb_entries: BTreeMap<NetworkId, NetworkFdb>,
}
method!(RemoveFdbEntries, "remove_fdb_entries", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpdateFdbEntries {
    pub fdb_entries: FdbChanges,
}
method!(UpdateFdbEntries, "update_fdb_entries", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FdbChanges {
    #[serde(default)]
    pub chg_ip: BTreeMap<NetworkId, BTreeMap<IpAddr, AddressChange>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddressChange {
    #[serde(default)]
    pub before: Vec<FdbEntry>,
    #[serde(default)]
    pub after: Vec<FdbEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkUpdate {
    pub network: Value,
}
method!(NetworkUpdate, "network_update", (1, 4), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkDelete {
    pub network_id: NetworkId,
}
method!(NetworkDelete, "network_delete", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortUpdate {
    pub port: Value,
    pub network_type: Option<NetworkType>,
    pub segmentation_id: Option<u32>,
    pub physical_network: Option<String>,
}
method!(PortUpdate, "port_update", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortDelete {
    pub port_id: PortId,
}
method!(PortDelete, "port_delete", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BindingActivate {
    pub port_id: PortId,
    pub host: String,
}
method!(BindingActivate, "binding_activate", (1, 5), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BindingDeactivate {
    pub port_id: PortId,
    pub host: String,
    pub network_id: NetworkId,
}
method!(BindingDeactivate, "binding_deactivate", (1, 5), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecurityGroupsRuleUpdated {
    pub security_groups: Vec<SecurityGroupId>,
}
method!(SecurityGroupsRuleUpdated, "security_groups_rule_updated", (1, 1), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecurityGroupsMemberUpdated {
    pub security_groups: Vec<SecurityGroupId>,
}
method!(SecurityGroupsMemberUpdated, "security_groups_member_updated", (1, 1), ());
