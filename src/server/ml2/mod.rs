//! ML2: which segment carries a network, where a port is bound, and when it is ACTIVE.

mod types;

pub(crate) use types::*;
