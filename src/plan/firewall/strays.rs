//! Keeps a fragment from going on in another packet's place.
//!
//! The userspace tracker of Open vSwitch 3.1 adds the fragments that have timed out, or for which a batch had no room,
//! to whatever it returns next. They then have the registers of that packet, which may be on any network. Only
//! `pkt_mark` stays their own, so a fragment has its errand in both while it is with the tracker.

use isospin_ovs::{Action, Ct, CtState, Field, Flow, Match};

use super::{direction::PacketDirection, ip_frag, registers::ZONE, table};
use crate::plan::flows::{NETWORK_REGISTER, PORT_REGISTER, differing, flood};

/// The number of a port or a local VLAN, and above it that of a [`CtStage`].
const TICKET: Field = Field::Reg7;
const ERRAND_OFFSET: u16 = 16;
const ERRAND_WIDTH: u16 = 3;

/// Why a fragment goes to the tracker.
#[derive(Debug, Clone, Copy)]
pub(super) enum CtStage {
    BeforeRules(PacketDirection),
    AfterRules(PacketDirection),
    /// Before the rules of any port of a flood. The datapath gives the next port's mark to all that it has returned for
    /// the last, so the ports share one.
    BeforeFloodedRules,
    Flood,
}

impl CtStage {
    const ALL: [Self; 6] = [
        Self::BeforeRules(PacketDirection::Egress),
        Self::AfterRules(PacketDirection::Egress),
        Self::BeforeRules(PacketDirection::Ingress),
        Self::AfterRules(PacketDirection::Ingress),
        Self::BeforeFloodedRules,
        Self::Flood,
    ];

    /// Tracks a fragment, which then goes on in the errand's table.
    pub(super) fn track(self) -> Vec<Action> {
        let (number, register, _) = self.parts();
        let issue = [
            Action::set(TICKET, number << ERRAND_OFFSET),
            Action::Move { from: Field::reg(register).bits(0, ERRAND_OFFSET), to: TICKET.bits(0, ERRAND_OFFSET) },
            Action::copy(TICKET, Field::PktMark),
            Ct::lookup(ZONE, table::RETURNED_FRAGMENTS),
        ];
        issue.into_iter().chain([Field::PktMark, TICKET].map(clear)).collect()
    }

    /// Its number, the register that says for whom it is, and the table that follows.
    fn parts(self) -> (u32, u8, u8) {
        match self {
            Self::BeforeRules(PacketDirection::Egress) => (1, PORT_REGISTER, table::EGRESS_FRAGMENTS),
            Self::AfterRules(PacketDirection::Egress) => (2, PORT_REGISTER, table::EGRESS_FRAGMENTS),
            Self::BeforeRules(PacketDirection::Ingress) => (3, PORT_REGISTER, table::INGRESS_FRAGMENTS),
            Self::AfterRules(PacketDirection::Ingress) => (4, PORT_REGISTER, table::INGRESS_FRAGMENTS),
            Self::BeforeFloodedRules => (5, NETWORK_REGISTER, table::INGRESS_FRAGMENTS),
            Self::Flood => (6, NETWORK_REGISTER, flood::table::JUDGED),
        }
    }
}

pub(super) fn shared() -> Vec<Flow> {
    let returned = |priority, matches, actions| Flow::new(table::RETURNED_FRAGMENTS, priority, matches, actions);
    let [ticket, mark] = [TICKET, Field::PktMark].map(|field| field.bits(0, ERRAND_OFFSET + ERRAND_WIDTH));
    let mut flows =
        Vec::from_iter(differing(Match::new(), ticket, mark).map(|matches| returned(2, matches, Vec::new())));
    for stage in CtStage::ALL {
        let (number, _, next) = stage.parts();
        let matches = Match::new().masked(TICKET, number << ERRAND_OFFSET, u32::MAX << ERRAND_OFFSET);
        let used_up = (next != flood::table::JUDGED).then(|| clear(TICKET));
        let actions = used_up.into_iter().chain([clear(Field::PktMark), Action::Resubmit(next)]);
        flows.push(returned(1, matches, actions.collect()));
    }
    // These have come back with a whole packet.
    let without_ticket = ip_frag::any(Match::new().exact(TICKET, 0_u32));
    flows.extend(without_ticket.map(|matches| Flow::new(flood::table::JUDGED, 3, matches, [])));
    let invalid = ip_frag::any(Match::new().ct_state(CtState::TRACKED | CtState::INVALID, CtState::empty()));
    flows.extend(invalid.map(|matches| Flow::new(flood::table::JUDGED, 2, matches, [])));
    flows
}

fn clear(field: Field) -> Action {
    Action::set(field, 0_u32)
}
