//! Lets only the machine that was asked answer.
//!
//! A tracked connection names its ends by IP address, and the agent may never hear that an address on another host has
//! changed hands. So a connection to one of the network's own addresses has MAC addresses in its `ct_label`. A reply
//! from any other is judged as a request. The label follows the guest: it names whoever the guest last sent to.

use ipnet::IpNet;
use isospin_model::Mac;
use isospin_ovs::{Action, Bits, Ct, CtState, Field, Flow, Match, OfPort, ip_proto};

use super::{
    direction::PacketDirection,
    ip_frag,
    matches::{both_versions, state},
    priority,
    registers::{REVOKED, VALID, ZONE},
    table,
};
use crate::{
    msgs::objects::Port,
    plan::flows::{
        LocalVlan, NETWORK_REGISTER, PORT_REGISTER, differing,
        flag::{COMPARED, OTHER_MAC, OTHER_SUBNET},
    },
};

/// Neutron draws the last three octets of a MAC address, and keeps them unique. Each bit that is compared costs flows.
const DRAWN: u16 = 24;
const DESTINATION: Bits = Field::EthDst.bits(0, DRAWN);
const SOURCE: Bits = Field::EthSrc.bits(0, DRAWN);
/// Whom the guest last sent to, and who may answer.
const ASKED: Bits = Field::CtLabel.bits(0, DRAWN);
const ANSWERING: Bits = Field::CtLabel.bits(DRAWN, DRAWN);
/// While this is 0, as in a record that another agent made, the next reply says who may answer.
const SETTLED: Bits = Field::CtLabel.bits(2 * DRAWN, 1);
/// The guest last sent to a virtual MAC address, whose holder of the moment answers from its own.
const VIRTUAL: Bits = Field::CtLabel.bits(2 * DRAWN + 1, 1);
/// VRRP and CARP take theirs from this block.
const VIRTUAL_MACS: Mac = Mac([0, 0, 0x5e, 0, 0, 0]);

const ONWARD: Action = Action::Resubmit(table::OWN_SUBNETS);
const COMPARE: Action = Action::Resubmit(table::LABEL);

pub(super) fn shared() -> Vec<Flow> {
    let compare = [COMPARED.set(true), Action::Resubmit(table::OWN_CONNECTIONS)];
    let request = state(CtState::TRACKED, CtState::REPLY | CtState::RELATED | CtState::INVALID);
    let accept = [&compare[..], &[PacketDirection::Egress.accept()]].concat();
    let reply = state(CtState::TRACKED | CtState::REPLY, CtState::empty());
    // All fragments of a packet must return to the tracker with the same registers.
    let judge = [&compare[..], &[Action::Resubmit(table::INGRESS_RULES), COMPARED.set(false), OTHER_MAC.set(false)]];
    let mut flows = vec![
        Flow::new(table::EGRESS_ACCEPT, priority::UNCOMPARED, COMPARED.is(false, request), accept),
        Flow::new(table::INGRESS_RULES, priority::ANSWER, COMPARED.is(false, reply), judge.concat()),
        Flow::new(table::OWN_CONNECTIONS, 0, Match::new(), [ONWARD]),
    ];
    flows.extend(comparison());
    flows.extend(PacketDirection::BOTH.into_iter().flat_map(labelling));
    flows
}

/// `generated` is a MAC address like those that Neutron gives to ports, if the network may have other machines too.
/// Those may answer for each other, as routers and appliances with a virtual MAC address do.
pub(crate) fn network(vlan: LocalVlan, subnets: &[IpNet], generated: Option<Mac>) -> Vec<Flow> {
    let within = |matches: Match| matches.reg(NETWORK_REGISTER, vlan.get().into());
    let in_subnet = |&subnet: &IpNet| {
        [
            Flow::new(table::OWN_SUBNETS, 2, within(request().ip_src(subnet).ip_dst(subnet)), [COMPARE]),
            Flow::new(table::OWN_SUBNETS, 1, within(request().ip_dst(subnet)), [OTHER_SUBNET.set(true), COMPARE]),
            Flow::new(table::OWN_SUBNETS, 1, within(reply().ip_src(subnet)), [COMPARE]),
        ]
    };
    let mut flows = Vec::from_iter(subnets.iter().flat_map(in_subnet));
    flows.push(stranger(within(generated.map_or_else(Match::new, sent_from_the_like_of))));
    flows
}

pub(super) fn port(port: &Port, ofport: OfPort) -> Vec<Flow> {
    let own = |matches: Match| matches.reg(PORT_REGISTER, ofport.0);
    // The agent's `base_mac` need not be the server's.
    let mut flows = vec![stranger(own(sent_from_the_like_of(port.mac)))];

    // A port that may forward its neighbours' packets shares their records, and must leave the labels to them.
    let is_wide = |prefix: &IpNet| prefix.prefix_len() == 0 || port.fixed_ips.iter().any(|ip| prefix.contains(ip));
    let (wide, narrow): (Vec<_>, Vec<_>) = port.allowed_address_pairs.iter().map(|pair| pair.ip).partition(is_wide);
    if !wide.is_empty() {
        let addresses = port.fixed_ips.iter().map(|&ip| IpNet::from(ip)).chain(narrow);
        let near_ends = addresses.flat_map(|address| [request().ip_src(address), reply().ip_dst(address)]);
        flows.extend(near_ends.map(|near_end| Flow::new(table::OWN_CONNECTIONS, 2, own(near_end), [ONWARD])));
        flows.push(Flow::new(table::OWN_CONNECTIONS, 1, own(Match::new()), []));
    }
    flows
}

fn stranger(matches: Match) -> Flow {
    let matches = OTHER_MAC.is(true, matches.ct_state(CtState::REPLY, CtState::empty()));
    let as_request = [COMPARE, Action::CtClear, Action::Resubmit(table::INGRESS_RULES)];
    Flow::new(table::INGRESS_RULES, priority::STRANGER, matches, as_request)
}

/// Sets [`OTHER_MAC`] if the label does not name the packet's far end.
fn comparison() -> Vec<Flow> {
    let at = |priority, matches, actions: &[Action]| Flow::new(table::LABEL, priority, matches, actions.to_vec());
    let other = [OTHER_MAC.set(true)];
    let unsettled = || reply().masked(Field::CtLabel, 0_u8, 1_u64 << SETTLED.offset);
    let mut flows = vec![at(2, unsettled(), &[]), at(2, state(CtState::NEW, CtState::REPLY), &other)];
    let differences = differing(request(), DESTINATION, ASKED).chain(differing(reply(), SOURCE, ANSWERING));
    flows.extend(differences.map(|matches| at(1, matches, &other)));

    flows.push(at(5, reply().masked(Field::CtLabel, 1_u64 << VIRTUAL.offset, 1_u64 << VIRTUAL.offset), &[]));

    let settle =
        [Action::Clone(vec![commit(vec![Action::Move { from: SOURCE, to: ANSWERING }, Action::Load(1, SETTLED)])])];
    flows.extend(both_versions(ip_frag::whole(unsettled())).map(|matches| at(3, matches, &settle)));
    // Under a record that no rule allows any more, the guest could not answer the address's new owner.
    let in_the_way = ip_frag::whole(OTHER_MAC.is(true, reply().exact(Field::CtMark, REVOKED)));
    flows.extend(both_versions(in_the_way).map(|matches| at(4, matches, &[Action::Clone(vec![Ct::force(ZONE)])])));
    flows
}

/// Records an accepted request with the MAC address that it goes to. Between two guests on one host the receiver's table
/// does that.
fn labelling(direction: PacketDirection) -> Vec<Flow> {
    let relabelled = || OTHER_MAC.is(true, state(CtState::TRACKED, CtState::REPLY));
    // A load balancer's server may answer in its place, which over TCP takes the sequence number that it was sent. A
    // frame for a group names nobody. Between two subnets, one way may be direct and the other through a router.
    let to_virtual_mac = relabelled().masked(Field::EthDst, u64::from(VIRTUAL_MACS), u64::MAX << DRAWN);
    let kinds = [
        (priority::VIRTUAL_LABEL, to_virtual_mac, true),
        (priority::OPEN_LABEL, OTHER_SUBNET.is(true, relabelled()), false),
        (priority::OPEN_LABEL, relabelled().ip_proto(ip_proto::TCP), false),
        (priority::OPEN_LABEL, relabelled().multicast(), false),
        (priority::LABEL, relabelled(), true),
    ];
    let mut flows = Vec::new();
    for (priority, matches, is_settled) in kinds {
        let record = commit(vec![
            Action::set(Field::CtMark, VALID),
            Action::Move { from: DESTINATION, to: ASKED },
            Action::Move { from: DESTINATION, to: ANSWERING },
            Action::Load(is_settled.into(), SETTLED),
            Action::Load((priority == priority::VIRTUAL_LABEL).into(), VIRTUAL),
        ]);
        for (matches, actions) in direction.recording(matches, record) {
            flows.push(Flow::new(
                direction.accepted(),
                priority,
                matches,
                [OTHER_MAC.set(false)].into_iter().chain(actions),
            ));
        }
    }
    flows
}

fn commit(exec: Vec<Action>) -> Action {
    Action::Ct(Box::new(Ct { zone: ZONE, commit: true, force: false, table: None, exec }))
}

fn request() -> Match {
    state(CtState::empty(), CtState::REPLY)
}

fn reply() -> Match {
    state(CtState::REPLY, CtState::empty())
}

/// From a MAC address with the same first three octets.
fn sent_from_the_like_of(mac: Mac) -> Match {
    Match::new().masked(Field::EthSrc, u64::from(mac), u64::MAX << DRAWN)
}
