//! What L3 agents and the server say to each other.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use isospin_model::{FloatingIpId, Mac, NetworkId, RouterId, SubnetId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::method;

/// The routers scheduled to the host. The server first schedules those that have no agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetRouterIds {
    pub host: String,
}
method!(GetRouterIds, "get_router_ids", (1, 9), Vec<RouterId>);

/// Those of the routers that are enabled and scheduled to the host. The server binds their ports to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SyncRouters {
    pub host: String,
    pub router_ids: Option<Vec<RouterId>>,
}
method!(SyncRouters, "sync_routers", (1, 0), Vec<Value>);

/// Each status is `ACTIVE`, `DOWN` or `ERROR`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct UpdateFloatingipStatuses {
    pub router_id: RouterId,
    pub fip_statuses: BTreeMap<FloatingIpId, String>,
}
method!(UpdateFloatingipStatuses, "update_floatingip_statuses", (1, 1), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetHostHaRouterCount {
    pub host: String,
}
method!(GetHostHaRouterCount, "get_host_ha_router_count", (1, 11), u32);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct UpdateAllHaNetworkPortStatuses {
    pub host: String,
}
method!(UpdateAllHaNetworkPortStatuses, "update_all_ha_network_port_statuses", (1, 10), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetServicePluginList {}
method!(GetServicePluginList, "get_service_plugin_list", (1, 3), Vec<String>);

/// A cast. The server moves a router's port bindings to the host on which it is active.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct UpdateHaRoutersStates {
    pub host: String,
    pub states: BTreeMap<RouterId, HaState>,
}
method!(UpdateHaRoutersStates, "update_ha_routers_states", (1, 5), ());

/// An HA router's part on one host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HaState {
    Active,
    #[default]
    Standby,
    #[serde(other)]
    Unknown,
}

/// The subnet's ports as REST dictionaries, for a distributed router's neighbour table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetPortsBySubnet {
    pub host: String,
    pub subnet_id: SubnetId,
}
method!(GetPortsBySubnet, "get_ports_by_subnet", (1, 2), Vec<Value>);

/// The port of the host's `fip-` namespace, created if need be, in the form of a router's ports.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetAgentGatewayPort {
    pub host: String,
    pub network_id: NetworkId,
}
method!(GetAgentGatewayPort, "get_agent_gateway_port", (1, 2), Value);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeleteAgentGatewayPort {
    pub host: String,
    pub network_id: NetworkId,
}
method!(DeleteAgentGatewayPort, "delete_agent_gateway_port", (1, 7), ());

// From the server to agents.

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RoutersUpdated {
    pub routers: Vec<RouterId>,
}
method!(RoutersUpdated, "routers_updated", (1, 1), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RouterAddedToAgent {
    pub payload: Vec<RouterId>,
}
method!(RouterAddedToAgent, "router_added_to_agent", (1, 0), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RouterRemovedFromAgent {
    pub payload: RouterDeleted,
}
method!(RouterRemovedFromAgent, "router_removed_from_agent", (1, 0), ());

/// Goes to every agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RouterDeleted {
    pub router_id: RouterId,
}
method!(RouterDeleted, "router_deleted", (1, 0), ());

/// Goes to every agent, and concerns only those with distributed routers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FipNamespaceDelete {
    pub ext_net_id: NetworkId,
}
method!(FipNamespaceDelete, "fipnamespace_delete_on_ext_net", (1, 0), ());

/// Goes to every agent: a port has come to a subnet of a distributed router, or has changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AddArpEntry {
    pub payload: ArpChange,
}
method!(AddArpEntry, "add_arp_entry", (1, 2), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DelArpEntry {
    pub payload: ArpChange,
}
method!(DelArpEntry, "del_arp_entry", (1, 2), ());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ArpChange {
    pub router_id: RouterId,
    pub arp_table: ArpEntry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ArpEntry {
    pub ip_address: IpAddr,
    pub mac_address: Mac,
    pub subnet_id: SubnetId,
}

/// The address of an allowed pair that names only one, and so gets an ARP entry.
pub(crate) fn single_address(text: &str) -> Option<IpAddr> {
    let prefix = || text.parse().ok().filter(|it: &IpNet| it.prefix_len() == it.max_prefix_len()).map(|it| it.addr());
    text.parse().ok().or_else(prefix)
}
