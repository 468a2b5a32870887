//! The firewall's flows that name no port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use isospin_ovs::{Action, Ct, CtState, Field, Flow, Match, ip_proto};

use super::{
    answers,
    direction::{ONWARD, PacketDirection, TO_GUEST},
    flooded::{self, Multicast},
    fragments, ip_frag,
    matches::{NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, both_versions, state},
    pings, priority,
    registers::{REVOKED, STATELESS_REGISTER, VALID, ZONE},
    strays, table,
};
use crate::plan::flows::{
    IPV4_MULTICAST,
    flag::{FLOODED, NEARBY, UNMETERED},
    integration,
};

const LINK_LOCAL: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10));
const UNSPECIFIED: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

const LISTENER_QUERY: u8 = 130;
const LISTENER_REPORTS: [u8; 3] = [131, 132, 143];
const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const REDIRECT: u8 = 137;

/// `ethertypes` are those that pass unfiltered.
pub(crate) fn shared(ethertypes: &[u16], multicast: Multicast) -> Vec<Flow> {
    let mut flows = egress();
    flows.extend(ingress(ethertypes));
    flows.extend(PacketDirection::BOTH.into_iter().flat_map(connections));
    flows.extend(flooded::shared(multicast, exempt(ethertypes)));
    flows.extend(fragments::shared());
    flows.extend(strays::shared());
    flows.extend(answers::shared());
    flows.extend(pings::shared());
    flows.extend(unmetered());
    let unrouted = UNSPECIFIED.map(IpNet::from).into_iter().chain([LINK_LOCAL]);
    flows.extend(unrouted.map(|source| nearby(Match::new().ip_src(source))));
    flows.extend([table::SOURCE, table::INGRESS].map(|table| Flow::new(table, 0, Match::new(), [])));
    flows
}

fn egress() -> Vec<Flow> {
    let any = Match::new;
    let icmpv6 = |kind| any().icmpv6_type(kind);
    let control = [any().ipv4().udp(68, 67), any().ipv6().udp(546, 547)]
        .into_iter()
        .chain([LISTENER_QUERY, ROUTER_SOLICITATION].into_iter().chain(LISTENER_REPORTS).map(icmpv6));
    let forbidden = dhcp_replies()
        .into_iter()
        .chain([ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT, REDIRECT].map(icmpv6))
        .chain(UNSPECIFIED.map(|none| any().ip_src(none)));
    let untracked = both_versions(state(CtState::empty(), CtState::TRACKED).reg(STATELESS_REGISTER, 0));

    let rules = table::EGRESS_RULES;
    // The kernel keeps a packet's tracking state across a veth, from a zone that is not ours.
    let afresh = [Action::CtClear, Action::Resubmit(table::SOURCE)];
    let mut flows = vec![Flow::new(table::SOURCE, 110, state(CtState::TRACKED, CtState::empty()), afresh)];
    flows.extend(control.map(|matches| Flow::new(rules, priority::CONTROL, matches, [ONWARD])));
    flows.extend(forbidden.map(|matches| Flow::new(rules, priority::FORBIDDEN, matches, [])));
    flows.extend(untracked.map(|matches| Flow::new(rules, priority::TRACK, matches, [Ct::lookup(ZONE, rules)])));
    flows
}

fn ingress(ethertypes: &[u16]) -> Vec<Flow> {
    let any = Match::new;
    let icmpv6 = [LISTENER_QUERY, ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT];
    let control = dhcp_replies()
        .into_iter()
        .chain([any().ip_dst(IPV4_MULTICAST).ip_proto(ip_proto::IGMP)])
        .chain(icmpv6.map(|kind| any().icmpv6_type(kind)));
    let untracked = both_versions(state(CtState::empty(), CtState::TRACKED));

    let (entry, rules) = (table::INGRESS, table::INGRESS_RULES);
    // What another guest on this host sent has been tracked in the same zone already.
    let mut flows = vec![Flow::new(entry, 50, state(CtState::TRACKED, CtState::empty()), [Action::Resubmit(rules)])];
    let past_limits = [UNMETERED.set(true), TO_GUEST, UNMETERED.set(false)];
    flows.extend(control.map(|matches| Flow::new(entry, priority::CONTROL, matches, past_limits.clone())));
    flows.extend(exempt(ethertypes).map(|matches| Flow::new(entry, priority::CONTROL, matches, [TO_GUEST])));
    flows.extend(untracked.map(|matches| Flow::new(entry, 50, matches, [Ct::lookup(ZONE, rules)])));
    flows
}

/// No rule can keep a stranger from sending these, so they must not use up the port's ingress limits.
fn unmetered() -> impl Iterator<Item = Flow> {
    let limits = [integration::table::INGRESS_PACKET_RATE, integration::table::INGRESS_BANDWIDTH];
    limits.into_iter().flat_map(|table| {
        [Match::new().arp(), UNMETERED.is(true, Match::new())].map(|matches| Flow::new(table, 3, matches, []))
    })
}

/// Notes that a packet that needs no rule has not been routed here, for the sake of the next table's limits.
pub(super) fn nearby(matches: Match) -> Flow {
    Flow::new(integration::table::INGRESS_PACKET_RATE, 4, UNMETERED.is(true, matches), [NEARBY.set(true)])
}

/// What happens before the rules, after a rule has allowed a packet, and when none has.
fn connections(direction: PacketDirection) -> Vec<Flow> {
    let (rules, accept) = (direction.rules(), direction.accepted());
    let marked = |set, clear, mark| state(set, clear).exact(Field::CtMark, mark);
    let established = |mark| marked(CtState::ESTABLISHED, CtState::RELATED, mark);

    let mut flows = vec![
        Flow::new(rules, priority::INVALID, state(CtState::TRACKED | CtState::INVALID, CtState::empty()), []),
        Flow::new(rules, priority::RELATED, marked(CtState::RELATED, CtState::empty(), VALID), [direction.pass()]),
        Flow::new(rules, 0, Match::new(), []),
        Flow::new(accept, 1, Match::new(), [direction.pass()]),
    ];
    // One port's refusal of a flooded packet says nothing of the connection, and a fragment cannot be marked alone.
    let revoked = ip_frag::whole(FLOODED.is(false, established(VALID)));
    let mark = [Ct::commit(ZONE, Some(REVOKED))];
    flows.extend(both_versions(revoked).map(|matches| Flow::new(rules, priority::REVOKED, matches, mark.clone())));

    for (matches, mark) in [(state(CtState::NEW, CtState::ESTABLISHED), None), (established(REVOKED), Some(VALID))] {
        let recording = direction.recording(matches, Ct::commit(ZONE, mark)).into_iter();
        flows.extend(recording.map(|(matches, actions)| Flow::new(accept, priority::RECORD, matches, actions)));
    }
    flows
}

pub(crate) fn dhcp_replies() -> [Match; 2] {
    [Match::new().ipv4().udp(67, 68), Match::new().ipv6().udp(547, 546)]
}

/// The Ethernet types that reach a port without a rule.
fn exempt(ethertypes: &[u16]) -> impl Iterator<Item = Match> {
    [Match::new().arp()].into_iter().chain(ethertypes.iter().map(|&kind| Match::new().eth_type(kind)))
}
