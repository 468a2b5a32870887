//! Neutron's topic names.

// Served by the server.
pub(crate) const PLUGIN: &str = "q-plugin";
pub(crate) const L3_PLUGIN: &str = "q-l3-plugin";
pub(crate) const REPORTS: &str = "q-reports-plugin";
pub(crate) const RESOURCE_VERSIONS: &str = "q-server-resource-versions";

// Served by agents. Versioned objects have a topic per type and version: see `ResourceType::topic`.
pub(crate) const DHCP_AGENT: &str = "dhcp_agent";
pub(crate) const L3_AGENT: &str = "l3_agent";
/// Only isospin has this one.
pub(crate) const HISTORY: &str = "isospin-history";
pub(crate) const TUNNEL_UPDATE: &str = "q-agent-notifier-tunnel-update";
pub(crate) const TUNNEL_DELETE: &str = "q-agent-notifier-tunnel-delete";
pub(crate) const L2_POPULATION: &str = "q-agent-notifier-l2population-update";
pub(crate) const DVR_UPDATE: &str = "q-agent-notifier-dvr-update";
pub(crate) const NETWORK_UPDATE: &str = "q-agent-notifier-network-update";
pub(crate) const NETWORK_DELETE: &str = "q-agent-notifier-network-delete";
pub(crate) const PORT_UPDATE: &str = "q-agent-notifier-port-update";
pub(crate) const PORT_DELETE: &str = "q-agent-notifier-port-delete";
pub(crate) const BINDING_ACTIVATE: &str = "q-agent-notifier-binding-activate";
pub(crate) const BINDING_DEACTIVATE: &str = "q-agent-notifier-binding-deactivate";
pub(crate) const SECURITY_GROUP_UPDATE: &str = "q-agent-notifier-security_group-update";
