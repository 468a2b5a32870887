//! The OpenFlow pipelines of the OVS agent's bridges, as functions of what is wanted. `docs/flows.md` walks through
//! the tables.

pub(crate) mod addresses;
pub(crate) mod arp;
pub(crate) mod backlog;
pub(crate) mod balanced;
pub(crate) mod desired;
pub(crate) mod desired_flows;
pub(crate) mod distributed;
pub(crate) mod flag;
pub(crate) mod flood;
pub(crate) mod integration;
mod integration_tables;
pub(crate) mod labels;
pub(crate) mod learned;
pub(crate) mod physical;
pub(crate) mod snooping;
#[cfg(test)]
mod tests;
pub(crate) mod tunnel;
mod tunnel_tables;
pub(crate) mod vlans;

use std::net::Ipv4Addr;

pub(crate) use desired_flows::{FlowSet, Owner};
use ipnet::{IpNet, Ipv4Net};
use isospin_ovs::{Action, Bits, Flow, Match};
pub(crate) use vlans::LocalVlan;

/// Marks the flows that isospin writes. It spells "isospin".
pub(crate) const COOKIE: u64 = 0x6973_6f73_7069_6e00;
/// Marks the flows that the switch learns on our behalf.
pub(crate) const LEARNED_COOKIE: u64 = COOKIE | 1;

/// The register that holds the OpenFlow port that a frame comes from or is bound for.
pub(super) const PORT_REGISTER: u8 = 5;
/// The register that holds a frame's local VLAN on the integration bridge, once it has been classified.
pub(super) const NETWORK_REGISTER: u8 = 6;
pub(super) const IPV4_MULTICAST: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 4));

/// Narrows `matches` to packets in which bits of two fields differ, which OpenFlow can tell only bit by bit.
pub(super) fn differing(matches: Match, one: Bits, other: Bits) -> impl Iterator<Item = Match> {
    let is = |matches: Match, bits: Bits, index: u16, value: bool| {
        let place = bits.offset + index;
        matches.masked(bits.field, u128::from(value) << place, 1_u128 << place)
    };
    let bits = (0..one.width).flat_map(|index| [(index, false), (index, true)]);
    bits.map(move |(index, value)| is(is(matches.clone(), one, index, value), other, index, !value))
}

/// What a table does when nothing else matches.
fn otherwise(table: u8, actions: impl IntoIterator<Item = Action>) -> Flow {
    Flow::new(table, 0, Match::new(), actions)
}
