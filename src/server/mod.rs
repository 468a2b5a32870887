//! What the server decides: addresses, segments, binding and scheduling.

mod caller;
mod context;
mod error;
pub(crate) mod extensions;
pub(crate) mod ipam;
pub(crate) mod ml2;
pub(crate) mod nova;
pub(crate) mod policy;
pub(crate) mod quotas;
pub(crate) mod records;
pub(crate) mod resources;
pub(crate) mod rest;
pub(crate) mod sharing;

pub(crate) use caller::Caller;
pub(crate) use context::{Context, Server};
pub(crate) use error::{Error, Result};
