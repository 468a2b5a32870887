//! What the actors of one process say to each other. Each file has the messages that one owner of state takes.

pub(crate) mod bridge;
pub(crate) mod cache;
pub(crate) mod conntrack;
pub(crate) mod devices;
pub(crate) mod dhcp;
pub(crate) mod extensions;
pub(crate) mod l3;
pub(crate) mod metering;
pub(crate) mod networks;
pub(crate) mod ports;
pub(crate) mod pulls;
pub(crate) mod switch;
pub(crate) mod takeover;
pub(crate) mod trunks;
pub(crate) mod tunnels;
