//! The OVS agent's `switch` subtree.
//!
//! Ports, networks, tunnels and remote groups each look at what is wanted and at what OVSDB shows, send the resulting
//! flows to a bridge, and do it all again when an input changes. Each restarts alone. What they share belongs to actors
//! that start before them, and when one of those ends, all start afresh and take the switch over again.

mod agent_state;
mod appctl;
pub(crate) mod balancers;
pub(crate) mod bridge;
pub(crate) mod bridges;
mod bulk_pull;
pub(crate) mod conntrack;
mod controller;
pub(crate) mod extensions;
pub(crate) mod flow_restore;
mod fragments;
pub(crate) mod inspect;
pub(crate) mod layout;
pub(crate) mod linux;
pub(crate) mod local_ips;
pub(crate) mod local_vlans;
pub(crate) mod log;
pub(crate) mod machine;
pub(crate) mod network;
pub(crate) mod ovsdb_writer;
pub(crate) mod pace;
pub(crate) mod port;
pub(crate) mod port_monitor;
pub(crate) mod purge;
pub(crate) mod release;
mod rows;
pub(crate) mod session;
pub(crate) mod snooping;
pub(crate) mod sockets;
pub(crate) mod suitability;
pub(crate) mod takeover;
pub(crate) mod trunks;
pub(crate) mod tunnel;
pub(crate) mod tunnel_manager;
pub(crate) mod vswitchd;
