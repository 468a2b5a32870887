//! Ids, addresses and segments, valid by construction.

mod id;
mod mac;
mod segment;

pub use id::*;
pub use mac::{InvalidMac, Mac};
pub use segment::{InvalidSegment, NetworkType, Segment, TunnelType, VlanId, Vni};
