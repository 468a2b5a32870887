//! What the server decides: addresses, segments, binding and scheduling.

pub(crate) mod ml2;
