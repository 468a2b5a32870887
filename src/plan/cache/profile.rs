//! What decides which objects a host needs.

use std::net::IpAddr;

use isospin_model::TunnelType;

/// What decides which objects a host needs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    pub host: String,
    pub local_ip: Option<IpAddr>,
    pub tunnel_types: Vec<TunnelType>,
    pub l2_population: bool,
    pub distributed: bool,
    /// The device owners of ports that are behind external load balancers; none if the host has no balancers.
    pub vip_owners: Vec<String>,
    pub firewall: bool,
    pub qos: bool,
}
