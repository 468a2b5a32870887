//! The `device_owner` of routers' and trunks' ports, by which servers and agents know them.

pub(crate) const ROUTER_INTERFACE: &str = "network:router_interface";
pub(crate) const DISTRIBUTED_INTERFACE: &str = "network:router_interface_distributed";
pub(crate) const REPLICATED_INTERFACE: &str = "network:ha_router_replicated_interface";
pub(crate) const ROUTER_SNAT: &str = "network:router_centralized_snat";
/// The ports by which packets from the outside reach a router: its gateway, and that of a host's `fip-` namespace.
pub(crate) const GATEWAYS: [&str; 2] = ["network:router_gateway", "network:floatingip_agent_gateway"];
/// A subport that has been bound.
pub(crate) const SUBPORT_OWNER: &str = "trunk:subport";

/// An interface of any kind of router.
pub(crate) const ROUTER_INTERFACES: [&str; 3] = [ROUTER_INTERFACE, DISTRIBUTED_INTERFACE, REPLICATED_INTERFACE];

pub(crate) fn is_router_interface(owner: &str) -> bool {
    ROUTER_INTERFACES.contains(&owner)
}
