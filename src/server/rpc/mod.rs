//! The answers to agents' calls. Each is a function of one transaction and the call's arguments.

pub(crate) mod agents;
pub(crate) mod devices;
pub(crate) mod dhcp;
pub(crate) mod dvr;
pub(crate) mod l3;
pub(crate) mod resources;
pub(crate) mod security_groups;
