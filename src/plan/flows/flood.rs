//! Flooding on the integration bridge: a copy of a frame for each of a network's local ports.
//!
//! A network's ports are listed in [`PARTS`] parts, by their OpenFlow numbers. One more port then rewrites one part,
//! and the firewall can judge each part in a recirculation of its own, to which Open vSwitch's limits of 4,096
//! resubmits and 64 kB of actions apply afresh.

use std::collections::BTreeSet;

use isospin_ovs::{Action, Field, Flow, Match, OfPort};

use super::{
    PORT_REGISTER,
    flag::FLOODED,
    integration_tables::{Attachment, table as switching, within},
};

pub(crate) mod table {
    /// Looks each part of the chosen list up in [`LISTS`].
    pub(crate) const PARTS: u8 = 66;
    pub(crate) const LISTS: u8 = 67;
    /// Outputs to filtered ports what needs no rule.
    pub(crate) const EXEMPT: u8 = 69;
    /// Hands a packet to each filtered port's rules.
    pub(crate) const JUDGED: u8 = 70;
    /// The firewall's choice between [`EXEMPT`] and [`JUDGED`].
    pub(crate) const FILTER: u8 = 80;
}

/// Fewer than the ten recirculations that the kernel's datapath can defer for one packet.
const PARTS: u32 = 8;
/// The metered copies of eight such parts, and plain outputs to the rest of 2,000 ports, fit in the 32 kB of actions
/// that the kernel's datapath takes. With more it would flood nothing at all.
const MOST_METERED_COPIES: usize = 48;
/// Holds the part in its lowest byte, and the list in the next.
const LIST_REGISTER: u8 = 0;

#[derive(Debug, Clone, Copy)]
pub(super) enum List {
    Unfiltered = 1,
    /// The unfiltered ports that may have any address behind them.
    Open = 2,
    Filtered = 3,
}

impl List {
    /// Sends a copy to each port on the list.
    pub(super) fn flood(self) -> [Action; 2] {
        [Action::set_reg(LIST_REGISTER, self.number(0)), Action::Resubmit(table::PARTS)]
    }

    fn number(self, part: u32) -> u32 {
        (self as u32) << 8 | part
    }
}

/// Whether several ports' flows with one match in `table` are to be joined into a flow that serves them all.
pub(super) fn is_list(table: u8) -> bool {
    matches!(table, table::LISTS | table::EXEMPT | table::JUDGED)
}

/// The actions of one part of a list, from the flows of its ports.
pub(super) fn join<'a>(flows: impl Iterator<Item = &'a Flow>) -> Vec<Action> {
    let entries: BTreeSet<&[Action]> = flows.map(|flow| flow.actions.as_slice()).collect();
    let mut actions: Vec<Action> = entries.into_iter().flatten().cloned().collect();
    if actions.iter().filter_map(metered_port).count() > MOST_METERED_COPIES {
        for action in &mut actions {
            if let Some(port) = metered_port(action) {
                *action = Action::Output(port);
            }
        }
    }
    actions
}

pub(super) fn base() -> Flow {
    let look_up =
        |part: u32| [Action::Load(part.into(), Field::reg(LIST_REGISTER).bits(0, 8)), Action::Resubmit(table::LISTS)];
    Flow::new(table::PARTS, 1, Match::new(), (0..PARTS).flat_map(look_up))
}

/// A port's entries in the lists of its network.
pub(super) fn port(port: &Attachment) -> Vec<Flow> {
    let &Attachment { ofport, vlan, .. } = port;
    let entry = |table: u8, list: List, actions: &[Action]| {
        Flow::new(table, 1, within(vlan).reg(LIST_REGISTER, list.number(ofport.0 % PARTS)), actions.to_vec())
    };
    let copy = [if port.metered { metered_copy(ofport) } else { Action::Output(ofport) }];
    let mut flows = Vec::new();
    if port.filtered {
        let judge = [Action::set_reg(PORT_REGISTER, ofport.0), Action::Resubmit(switching::INGRESS_FILTER)];
        flows.push(entry(table::LISTS, List::Filtered, &[Action::Resubmit(table::FILTER)]));
        flows.push(entry(table::EXEMPT, List::Filtered, &copy));
        flows.push(entry(table::JUDGED, List::Filtered, &judge));
    } else {
        flows.push(entry(table::LISTS, List::Unfiltered, &copy));
        flows.extend(port.open.then(|| entry(table::LISTS, List::Open, &copy)));
    }
    if port.metered {
        let flooded = FLOODED.is(true, Match::new().reg(PORT_REGISTER, ofport.0));
        flows.push(Flow::new(switching::OUTPUT, 1, flooded, copy));
    }
    flows
}

/// A meter drops a frame for every port that comes after it, unless it has a copy of its own.
///
/// Open vSwitch 3.1 makes that copy only if it sees an irreversible action in the `clone` itself, where OpenFlow 1.4
/// allows no meter. An output that may truncate counts as one, also with a length that no frame reaches.
fn metered_copy(ofport: OfPort) -> Action {
    Action::Clone(vec![
        Action::set_reg(PORT_REGISTER, ofport.0),
        Action::Resubmit(switching::INGRESS_PACKET_RATE),
        Action::Resubmit(switching::INGRESS_BANDWIDTH),
        Action::OutputTruncated { port: ofport, length: u32::MAX },
    ])
}

/// The inverse of [`metered_copy`].
fn metered_port(action: &Action) -> Option<OfPort> {
    let Action::Clone(actions) = action else { return None };
    let &Action::OutputTruncated { port, .. } = actions.last()? else { return None };
    Some(port)
}
