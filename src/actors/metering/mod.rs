//! The metering agent: counts what routers forward to and from the outside, and reports it.

mod agent;
pub(crate) mod counters;
mod inspect;
mod ledger;
mod meter;
mod namespaces;
pub(crate) mod pull;
mod release;
pub(crate) mod reports;

pub(crate) use agent::{claim_host, state};
pub(crate) use inspect::Inspector;
pub(crate) use ledger::LedgerOwner;
pub(crate) use release::release;
