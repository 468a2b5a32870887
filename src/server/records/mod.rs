//! The documents that are stored, and that more than one plugin reads.

mod agent;
mod amount;
mod binding;
mod distributed_bindings;
mod lease;
mod network;
mod pool;
mod port;
mod qos;
mod router;
mod security;

pub(crate) use agent::*;
pub(crate) use amount::*;
pub(crate) use binding::*;
pub(crate) use distributed_bindings::*;
pub(crate) use lease::*;
pub(crate) use network::*;
pub(crate) use pool::*;
pub(crate) use port::*;
pub(crate) use qos::*;
pub(crate) use router::*;
pub(crate) use security::*;
