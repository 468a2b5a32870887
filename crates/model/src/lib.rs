//! Ids, addresses and segments, valid by construction.

mod id;
mod mac;
mod protocol;
mod segment;

pub use id::*;
pub use mac::{InvalidMac, Mac};
pub use protocol::{protocol_name, protocol_number};
pub use segment::{InvalidSegment, NetworkType, Segment, TunnelType, VlanId, Vni};
