//! Each role's supervision tree. The `rpc` subtree that they share is in `actors::rpc`.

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
