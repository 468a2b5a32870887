//! Records the pings of stateless ports, for the sake of their answers' fragments.
//!
//! The userspace tracker finds an echo reply without a record invalid, and the later fragments of an invalid packet can
//! share no verdict with the first. No rule of the port looks at the record.

use isospin_ovs::{Action, Ct, CtState, Field, Flow, Match, ip_proto};

use super::{
    direction::PacketDirection,
    ip_frag,
    matches::state,
    priority,
    registers::{STATELESS_REGISTER, ZONE},
    table,
};
use crate::plan::flows::flag::FLOODED;

const ECHO_REQUEST: u8 = 8;
const ECHO_REQUEST_V6: u8 = 128;

/// What the tables of accepted packets do for a stateless port.
pub(super) fn accept(direction: PacketDirection) -> [Action; 2] {
    [Action::Resubmit(table::PINGS), direction.pass()]
}

pub(super) fn shared() -> Vec<Flow> {
    let unicast = || FLOODED.is(false, Match::new());
    let requests = [
        unicast().ipv4().ip_proto(ip_proto::ICMP).exact(Field::IcmpType, ECHO_REQUEST),
        unicast().icmpv6_type(ECHO_REQUEST_V6),
    ];
    // Only the tracker knows the protocol of a later IPv6 fragment.
    let [v4, v6] = ip_frag::any(FLOODED.is(false, state(CtState::NEW, CtState::empty())));
    let in_fragments = [v4.exact(Field::CtNwProto, ip_proto::ICMP), v6.exact(Field::CtNwProto, ip_proto::ICMPV6)];

    let commit = || Ct::commit(ZONE, None);
    let record = |matches| Flow::new(table::PINGS, 1, matches, [Action::Clone(vec![commit()])]);
    let mut flows = Vec::from_iter(requests.map(ip_frag::whole).into_iter().chain(in_fragments.clone()).map(record));
    // As in `PacketDirection::recording`, a fragment that leaves is not copied.
    flows.extend(in_fragments.map(|matches| {
        let sent = matches.reg(STATELESS_REGISTER, 1);
        Flow::new(table::EGRESS_ACCEPT, priority::PING, sent, [PacketDirection::Egress.pass(), commit()])
    }));
    flows
}
