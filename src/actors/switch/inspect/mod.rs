//! The OVS agent's answers to `isospin explain`, `verify` and `trace`.

pub(crate) mod explain;
mod inspector;
pub(crate) mod trace;
pub(crate) mod verify;

pub(crate) use inspector::Inspector;
