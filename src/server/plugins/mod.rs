//! The services of the server, a folder each. The [registry](super::registry) gives their order.

pub(crate) mod agents;
pub(crate) mod auto_allocate;
pub(crate) mod conntrack_helper;
pub(crate) mod core;
pub(crate) mod dhcp;
pub(crate) mod dns;
pub(crate) mod ironic;
pub(crate) mod l3;
pub(crate) mod local_ip;
pub(crate) mod log;
pub(crate) mod metering;
pub(crate) mod ml2;
pub(crate) mod ndp_proxy;
pub(crate) mod nova;
pub(crate) mod port_forwarding;
pub(crate) mod port_security;
pub(crate) mod qos;
pub(crate) mod quotas;
pub(crate) mod rbac;
pub(crate) mod security_groups;
pub(crate) mod segments;
pub(crate) mod trunk;
