//! Neutron's topic names.

// Served by the server.
pub const PLUGIN: &str = "q-plugin";
pub const L3_PLUGIN: &str = "q-l3-plugin";
pub const METERING_PLUGIN: &str = "q-metering-plugin";
pub const REPORTS: &str = "q-reports-plugin";
pub const RESOURCE_VERSIONS: &str = "q-server-resource-versions";

// Served by agents. Versioned objects have a topic per type and version: see `ResourceType::topic`.
pub const DHCP_AGENT: &str = "dhcp_agent";
pub const L3_AGENT: &str = "l3_agent";
pub const METERING_AGENT: &str = "metering_agent";
/// Only isospin has this one.
pub const HISTORY: &str = "isospin-history";
pub const TUNNEL_UPDATE: &str = "q-agent-notifier-tunnel-update";
pub const TUNNEL_DELETE: &str = "q-agent-notifier-tunnel-delete";
pub const L2_POPULATION: &str = "q-agent-notifier-l2population-update";
pub const DVR_UPDATE: &str = "q-agent-notifier-dvr-update";
pub const NETWORK_UPDATE: &str = "q-agent-notifier-network-update";
pub const NETWORK_DELETE: &str = "q-agent-notifier-network-delete";
pub const PORT_UPDATE: &str = "q-agent-notifier-port-update";
pub const PORT_DELETE: &str = "q-agent-notifier-port-delete";
pub const BINDING_ACTIVATE: &str = "q-agent-notifier-binding-activate";
pub const BINDING_DEACTIVATE: &str = "q-agent-notifier-binding-deactivate";
pub const SECURITY_GROUP_UPDATE: &str = "q-agent-notifier-security_group-update";
/// Fanouts of the objects of the L3 agent's extensions.
pub const CONNTRACK_HELPER_PUSHES: &str = "neutron-vo-ConntrackHelper-1.0";
pub const NDP_PROXY_PUSHES: &str = "neutron-vo-NDPProxy-1.0";
