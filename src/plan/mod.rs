//! Pure functions from wanted state to flows, files, addresses and rules. No I/O, no clock.
pub(crate) mod namespace;
