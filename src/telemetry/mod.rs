//! Logs and metrics, which every layer may write to.

pub(crate) mod logging;
pub(crate) mod metrics;
