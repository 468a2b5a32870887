//! What the server wants on this host: the actor that holds it, and those that speak to the server for it.

mod actor;
pub(crate) mod audit;
mod disk;
pub(crate) mod endpoints;
mod fetch;
mod file;
mod followers;
pub(crate) mod partial;
mod profile;
pub(crate) mod pull;
pub(crate) mod reports;
mod storage;
mod texts;

pub(crate) use actor::ResourceCache;
pub(crate) use disk::{OWN_PROBE_MS, discard};
pub(crate) use fetch::Fetcher;
pub(crate) use profile::profile;
pub(crate) use storage::FileSystem;
pub use storage::Storage;
