//! What the server decides: addresses, segments, binding and scheduling.

pub(crate) mod agents;
mod caller;
mod context;
mod error;
pub(crate) mod explain;
pub(crate) mod extensions;
pub(crate) mod ipam;
mod kinds;
pub(crate) mod l3;
pub(crate) mod ml2;
pub(crate) mod notify;
pub(crate) mod nova;
pub(crate) mod objects;
pub(crate) mod policy;
pub(crate) mod quotas;
pub(crate) mod records;
pub(crate) mod resources;
pub(crate) mod rest;
pub(crate) mod rpc;
pub(crate) mod scheduling;
pub(crate) mod sharing;

pub(crate) use caller::Caller;
pub(crate) use context::{Context, Server};
pub(crate) use error::{Error, Result};
pub(crate) use kinds::KINDS;
