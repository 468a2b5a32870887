//! The DHCP agent: a namespace, a port and a dnsmasq for each network that is scheduled to this host.

mod agent;
mod cache;
mod claim;
mod dnsmasq;
mod inspect;
mod large;
mod large_pulls;
mod network;
mod pull;
mod ready;
mod recent;
mod starts;

pub(crate) use agent::{Agent, NAMESPACE_PREFIX};
pub(crate) use network::Network;
