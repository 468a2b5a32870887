//! The resources as they are stored.

mod amount;
mod meta;
mod network;
mod pool;
mod port;
mod qos;
mod router;
mod security;

pub(crate) use amount::*;
pub(crate) use meta::*;
pub(crate) use network::*;
pub(crate) use pool::*;
pub(crate) use port::*;
pub(crate) use qos::*;
pub(crate) use router::*;
pub(crate) use security::*;
