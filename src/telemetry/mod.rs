//! Logs and metrics, which every layer may write to.

mod journal;
pub(crate) mod logging;
pub(crate) mod metrics;
mod structured;
