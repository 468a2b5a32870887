//! Answering ARP in the switch.

use std::net::Ipv4Addr;

use isospin_model::Mac;
use isospin_ovs::{Action, Field, Match, OfPort};

const REQUEST: u16 = 1;
const REPLY: u16 = 2;

/// Narrows `matches` to requests for `address`.
pub(crate) fn request(matches: Match, address: Ipv4Addr) -> Match {
    matches.arp_op(REQUEST).arp_tpa(address)
}

/// Turns a request into its reply, and sends that back.
pub(crate) fn reply(address: Ipv4Addr, mac: Mac) -> [Action; 8] {
    [
        Action::set(Field::ArpOp, REPLY),
        Action::copy(Field::ArpSha, Field::ArpTha),
        Action::copy(Field::ArpSpa, Field::ArpTpa),
        Action::set_mac(Field::ArpSha, mac),
        Action::set(Field::ArpSpa, u32::from(address)),
        Action::copy(Field::EthSrc, Field::EthDst),
        Action::set_mac(Field::EthSrc, mac),
        Action::Output(OfPort::IN_PORT),
    ]
}
