//! What the integration bridge remembers about a frame from one table to the next, as bits of `reg4`.

use isospin_ovs::{Action, Bits, Field, Match};

/// Other ports get the frame too.
pub(crate) const FLOODED: Flag = Flag(0);
/// A flooded packet is for an IP address of the port whose turn it is.
pub(crate) const ADDRESSED: Flag = Flag(1);
/// Another host's distributed router has sent it.
pub(crate) const ROUTED: Flag = Flag(2);
/// IGMP snooping has chosen to flood it.
pub(crate) const SNOOPED: Flag = Flag(3);
/// The port whose turn it is gets it without a rule, and so outside its ingress limits.
pub(crate) const UNMETERED: Flag = Flag(4);
/// What is [`UNMETERED`] comes from one of the network's own addresses.
pub(crate) const NEARBY: Flag = Flag(5);
/// Its far end has been compared with its connection's label.
pub(crate) const COMPARED: Flag = Flag(6);
/// The label names another MAC address, or none.
pub(crate) const OTHER_MAC: Flag = Flag(7);
/// IGMP snooping has read it.
pub(crate) const NOTED: Flag = Flag(8);
/// A request goes from one of its network's subnets to another, or comes from an address in none.
pub(crate) const OTHER_SUBNET: Flag = Flag(9);
/// The `log` extension has seen it accepted by its sender's rules, or by its receiver's.
pub(crate) const LOGGED_EGRESS: Flag = Flag(10);
pub(crate) const LOGGED_INGRESS: Flag = Flag(11);
/// With the `local_ip` extension, a guest on this host has sent it.
pub(crate) const FROM_GUEST: Flag = Flag(12);

const REGISTER: Field = Field::Reg4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Flag(u16);

impl Flag {
    pub(crate) fn set(self, value: bool) -> Action {
        Action::Load(value.into(), self.bit())
    }

    pub(crate) fn bit(self) -> Bits {
        REGISTER.bits(self.0, 1)
    }

    /// Narrows `matches`, and keeps what it asks of other flags.
    pub(crate) fn is(self, value: bool, matches: Match) -> Match {
        let (others, their_mask) = matches.get(REGISTER).unwrap_or_default();
        matches.masked(REGISTER, others | u128::from(value) << self.0, their_mask | 1 << self.0)
    }
}
