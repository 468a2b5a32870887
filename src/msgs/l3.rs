//! What L3 agents and the server say to each other.

use std::collections::BTreeMap;

use isospin_model::{FloatingIpId, RouterId};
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
pub(crate) struct FipNamespaceDelete {}
method!(FipNamespaceDelete, "fipnamespace_delete_on_ext_net", (1, 0), ());
