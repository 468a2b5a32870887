//! What a router has besides its namespaces and its election. `supervisors::l3` has the list.

mod address_pairs;
mod conntrack_helpers;
mod extension;
mod floating_ips;
mod metadata;
mod migrations;
mod ndp_proxies;
mod port_forwarding;
mod pushes;
mod qos;
mod radvd;
mod targets;

pub(crate) use address_pairs::AddressPairs;
pub(crate) use conntrack_helpers::ConntrackHelpers;
pub(crate) use extension::{Applied, Extension, Extensions, RouterExtension};
pub(crate) use floating_ips::FloatingIpStatuses;
pub(crate) use metadata::MetadataProxies;
pub(crate) use migrations::Migrations;
pub(crate) use ndp_proxies::NdpProxies;
pub(crate) use port_forwarding::PortForwardings;
pub(crate) use qos::{Limited, RateLimits};
pub(crate) use radvd::Radvd;
