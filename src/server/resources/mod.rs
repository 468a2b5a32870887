//! What creating, changing and deleting each resource means.

pub(crate) mod address_groups;
mod address_scopes;
pub(crate) mod dns;
mod networks;
mod port_options;
mod ports;
pub(crate) mod qos;
pub(crate) mod security_groups;
mod security_rules;
mod segments;
pub(crate) mod subnet_pools;
mod subnets;
