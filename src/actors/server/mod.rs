//! The server's actors. Each does its work in transactions, on blocking threads.

pub(crate) mod answered_calls;
pub(crate) mod api;
pub(crate) mod arrivals;
pub(crate) mod endpoints;
pub(crate) mod history;
pub(crate) mod ironic;
mod items;
mod lease;
pub(crate) mod notifications;
pub(crate) mod nova;
pub(crate) mod outbox;
pub(crate) mod periodic;
pub(crate) mod policy;
pub(crate) mod refused;
pub(crate) mod store;
pub(crate) mod survey;

/// The cores that this process may use, which the worker pools follow unless told otherwise.
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
