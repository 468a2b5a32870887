//! One file per kind of actor.

pub(crate) mod cache;
pub(crate) mod control;
pub(crate) mod dhcp;
pub(crate) mod metadata;
pub(crate) mod rpc;
pub(crate) mod server;
pub(crate) mod switch;
