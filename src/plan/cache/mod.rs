//! What the server wants on this host, as far as the OVS agent knows, and what it still has to ask or tell.
//!
//! Everything is held because some `Query` is wanted. Plugging a port wants that port; holding a port that is bound
//! here wants its network and groups; holding a rule wants its remote group's members. When the last reason for a query
//! goes, so does its answer, and pushes that answer no wanted query are dropped, but for the last few networks.

mod audit;
mod dvr;
mod dvr_macs;
mod fdb;
mod index;
mod item;
mod key;
mod overlay;
mod partial;
mod plugging;
mod profile;
mod pull_queue;
mod pulls;
mod query;
mod recent;
mod report_queue;
mod reports;
mod restore;
mod reuse;
mod saved;
mod stale;
mod state;
mod store;
mod sync_state;
#[cfg(test)]
mod tests;
mod tombstones;
mod views;

pub(crate) use fdb::Forwarding;
pub(crate) use item::{Item, Received};
pub(crate) use key::Key;
pub(crate) use profile::Profile;
pub(crate) use pull_queue::PullRequest;
pub(crate) use query::Ask;
pub(crate) use report_queue::{Batch, DeviceStatus, ReportState};
pub(crate) use saved::Saved;
pub(crate) use state::HostState;
pub(crate) use views::{Group, HostPort, Lookup};
