//! The DHCP agent: a namespace, a dnsmasq and a port on each segment, for each network that is scheduled to this host.

mod agent;
mod cache;
mod claim;
mod dnsmasq;
mod inspect;
pub(crate) mod large;
mod large_pulls;
mod namespace;
mod network;
pub(crate) mod notifications;
mod port_changes;
mod pull;
mod ready;
pub(crate) mod reports;
mod segment_files;
mod starts;

pub(crate) use agent::{Agent, NAMESPACE_PREFIX};
pub(crate) use cache::NetworkCache;
pub(crate) use inspect::Inspector;
pub(crate) use network::{Network, NetworkLinks};
pub(crate) use pull::NetworkPuller;
pub(crate) use starts::Starts;
