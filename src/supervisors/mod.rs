//! Each role's supervision tree: the one place where tree shapes are written.

mod control;
mod dhcp;
mod l3;
mod metadata;
mod metering;
pub mod ovs;
mod role;
pub(crate) mod root;
mod server;
mod switch;

pub(crate) use role::RoleContext;
