//! Where the `log` extension gets to see the firewall's verdicts. None of these flows changes one.
//!
//! Flooded packets are reported only as they leave their sender. At their receivers, one broadcast would use up every
//! port's lines, and the actions of a whole flood could outgrow what the datapath takes.

use std::collections::BTreeMap;

use isospin_ovs::{Action, CtState, Flow, Match, OfPort};

use super::{
    direction::PacketDirection,
    fragments, ip_frag,
    matches::{both_versions, state},
    port::rule_flows,
    priority,
    remote::{Conjunction, RemoteSet},
    rule::Permit,
    table,
};
use crate::{
    msgs::objects::Direction,
    plan::flows::{
        PORT_REGISTER,
        flag::{FLOODED, LOGGED_EGRESS, LOGGED_INGRESS},
    },
};

/// Set beside the port's number while a copy of an accepted packet is judged again, by the logged groups' rules alone.
/// The tables of rules are used for that because they have the remote groups' addresses.
const SECOND_LOOK: u32 = 1 << 16;

const DIRECTIONS: [(PacketDirection, Direction); 2] =
    [(PacketDirection::Egress, Direction::Egress), (PacketDirection::Ingress, Direction::Ingress)];

/// The rules of those of a port's groups that are logged.
pub(crate) struct LoggedRules<'a> {
    pub permits: Vec<Permit>,
    pub conjunctions: &'a BTreeMap<RemoteSet, Conjunction>,
}

/// Makes the refusals among the firewall's shared flows pass the tables of dropped packets.
pub(crate) fn tap_drops(shared: &mut [Flow]) {
    const REFUSALS: [u16; 4] = [0, priority::REVOKED, priority::INVALID, priority::FORBIDDEN];
    for flow in shared.iter_mut().filter(|flow| REFUSALS.contains(&flow.priority)) {
        match flow.table {
            table::SOURCE | table::EGRESS_RULES => flow.actions.insert(0, Action::Resubmit(table::EGRESS_DROPPED)),
            table::INGRESS | table::INGRESS_RULES => flow.actions.insert(0, Action::Resubmit(table::INGRESS_DROPPED)),
            _ => {}
        }
    }
}

/// Applies `report` to each packet that the port's firewall drops.
pub(crate) fn dropped(ofport: OfPort, report: impl Fn(Direction) -> Action) -> [Flow; 2] {
    let own = || FLOODED.is(false, Match::new().reg(PORT_REGISTER, ofport.0));
    [(table::EGRESS_DROPPED, Direction::Egress), (table::INGRESS_DROPPED, Direction::Ingress)]
        .map(|(table, direction)| Flow::new(table, 1, own(), [report(direction)]))
}

/// Applies `report` to each accepted packet that belongs to no established connection: to all that the port's rules
/// allow, or to those that `only` allows.
pub(crate) fn accepted(ofport: OfPort, only: Option<LoggedRules>, report: impl Fn(Direction) -> Action) -> Vec<Flow> {
    let copy = ofport.0 | SECOND_LOOK;
    let mut flows = Vec::new();
    for (way, direction) in DIRECTIONS {
        let logged = if way == PacketDirection::Egress { LOGGED_EGRESS } else { LOGGED_INGRESS };
        let look = if only.is_some() {
            let of_copy = || Match::new().reg(PORT_REGISTER, copy);
            flows.push(Flow::new(way.accepted(), priority::LOG, of_copy(), [report(direction)]));
            // The copy goes no further, also if it needs no rule.
            flows.push(Flow::new(way.passed(), priority::LOG, of_copy(), []));
            Action::Clone(vec![Action::set_reg(PORT_REGISTER, copy), Action::Resubmit(way.rules())])
        } else {
            report(direction)
        };
        let opening = state(CtState::empty(), CtState::ESTABLISHED | CtState::RELATED | CtState::REPLY);
        let opening = logged.is(false, FLOODED.is(false, opening.reg(PORT_REGISTER, ofport.0)));
        let first_fragment = ip_frag::first(fragments::settled(way, opening.clone()));
        for matches in [ip_frag::whole(opening), first_fragment].into_iter().flat_map(both_versions) {
            flows.push(Flow::new(
                way.accepted(),
                priority::LOG,
                matches,
                [logged.set(true), look.clone(), way.accept()],
            ));
        }
    }
    if let Some(LoggedRules { permits, conjunctions }) = only {
        flows.extend(rule_flows(copy, &permits, conjunctions, false));
    }
    flows
}

/// Whether this value of the port's register marks a copy that is judged only to be logged.
pub(crate) fn is_second_look(port_register: u32) -> bool {
    port_register >> 16 == SECOND_LOOK >> 16
}
