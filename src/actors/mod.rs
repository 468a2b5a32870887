//! One file per kind of actor.

pub(crate) mod cache;
pub(crate) mod control;
mod daemon;
pub(crate) mod dhcp;
pub(crate) mod l3;
pub(crate) mod metadata;
pub(crate) mod metering;
pub(crate) mod namespace;
mod ovs_unit;
pub(crate) mod ovsdb;
pub(crate) mod rpc;
pub(crate) mod server;
pub(crate) mod switch;
