//! What the firewall keeps in registers and in the connection tracker.

use isospin_ovs::{Field, Zone};

use crate::plan::flows::NETWORK_REGISTER;

/// Set to 1 for what a port with stateless groups sends.
pub(super) const STATELESS_REGISTER: u8 = 1;
/// A network's connections are tracked in the zone that has the number of its local VLAN.
pub(super) const ZONE: Zone = Zone::From(Field::reg(NETWORK_REGISTER).bits(0, 16));

/// The stock agent's values of `ct_mark`. We keep them up to date for its return, but a rule outranks them.
pub(super) const VALID: u32 = 0;
pub(super) const REVOKED: u32 = 1;
