//! Gives every fragment of a packet the verdict that the whole packet would get.
//!
//! A fragment first goes to the connection tracker, also for a stateless port. The kernel's returns the whole packet,
//! and that is all. The userspace datapath's waits for all fragments and then returns them one by one, and only the
//! first shows the ports and, in IPv6, the protocol. So there the rules judge the first, and all fragments then pass
//! the tracker once more. A first fragment that was refused has its header spoiled on the way, so that the tracker
//! calls all of them invalid. Dropping it would leave the others in the datapath's small store of fragments for 15 s.

use isospin_ovs::{Action, Bits, CtState, Field, Flow, Match, ip_proto};

use super::{
    direction::PacketDirection,
    ip_frag::{any, first, later},
    matches::{both_versions, state},
    pings, priority,
    registers::STATELESS_REGISTER,
    strays::CtStage,
    table,
};
use crate::plan::flows::flag::FLOODED;

/// How far a fragment has come. Each [`PacketDirection`] has four bits of [`STAGES`] for it.
#[derive(Debug, Clone, Copy)]
enum Stage {
    Arrived,
    Tracked,
    /// The first fragment is with the rules, or back from them without having been allowed.
    Judging,
    Allowed,
    TrackedAgain,
    /// From here on it is treated like a whole packet.
    Settled,
}

const STAGES: Field = Field::Reg2;
/// An ICMP type that the connection tracker does not know.
const NO_ICMP_TYPE: u8 = 255;

impl Stage {
    fn set(self, direction: PacketDirection) -> Action {
        Action::Load(self as u64, Self::bits(direction))
    }

    fn is(self, direction: PacketDirection, matches: Match) -> Match {
        let offset = Self::bits(direction).offset;
        matches.masked(STAGES, (self as u32) << offset, 0xf_u32 << offset)
    }

    fn bits(direction: PacketDirection) -> Bits {
        STAGES.bits(if direction == PacketDirection::Egress { 0 } else { 4 }, 4)
    }
}

/// Narrows `matches` to fragments that have their verdict, and pass the tracker no more in this direction.
pub(super) fn settled(direction: PacketDirection, matches: Match) -> Match {
    Stage::Settled.is(direction, matches)
}

pub(super) fn shared() -> Vec<Flow> {
    let mut flows: Vec<Flow> = PacketDirection::BOTH.into_iter().flat_map(stages).collect();

    // A stateless port's fragments are tracked only to be put together.
    let stateless = |matches: Match| matches.reg(STATELESS_REGISTER, 1);
    let tracked = || state(CtState::TRACKED, CtState::empty());
    let untrack = [Action::CtClear, Action::Resubmit(table::EGRESS_RULES)];
    flows.push(Flow::new(table::EGRESS_RULES, priority::TRACK, stateless(tracked()), untrack));
    flows.push(Flow::new(
        table::EGRESS_ACCEPT,
        priority::UNRECORDED,
        stateless(Match::new()),
        pings::accept(PacketDirection::Egress),
    ));

    // Strays, which the tracker has returned with a whole packet.
    for direction in PacketDirection::BOTH {
        let returned = [tracked(), state(CtState::INVALID, CtState::TRACKED)];
        let strays = returned.into_iter().flat_map(|matches| any(Stage::Arrived.is(direction, matches)));
        flows.extend(strays.map(|matches| Flow::new(direction.rules(), priority::FRAGMENT, matches, [])));
    }
    flows
}

fn stages(direction: PacketDirection) -> Vec<Flow> {
    let (entry, own) = match direction {
        PacketDirection::Egress => (table::EGRESS_RULES, table::EGRESS_FRAGMENTS),
        PacketDirection::Ingress => (table::INGRESS, table::INGRESS_FRAGMENTS),
    };
    let arrivals = match direction {
        PacketDirection::Egress => {
            vec![(state(CtState::empty(), CtState::TRACKED | CtState::INVALID), CtStage::BeforeRules(direction))]
        }
        PacketDirection::Ingress => vec![
            (FLOODED.is(false, Match::new()), CtStage::BeforeRules(direction)),
            (FLOODED.is(true, Match::new()), CtStage::BeforeFloodedRules),
        ],
    };
    let at = |stage: Stage, priority: u16, matches: Match, actions: &[Action]| {
        Flow::new(own, priority, stage.is(direction, matches), actions.to_vec())
    };
    let judge = [Stage::Judging.set(direction), Action::Resubmit(entry), Action::Resubmit(own)];
    let track_again = [vec![Stage::TrackedAgain.set(direction)], CtStage::AfterRules(direction).track()].concat();
    let judge_alone = [Stage::Settled.set(direction), Action::Resubmit(entry)];
    let accept = [Stage::Settled.set(direction), direction.accept()];

    let mut flows = vec![
        at(Stage::Tracked, 3, state(CtState::TRACKED | CtState::INVALID, CtState::empty()), &judge_alone),
        // A whole packet, or IPv4 of a protocol whose every fragment shows all that a rule can ask.
        at(Stage::Tracked, 1, Match::new(), &judge_alone),
        at(Stage::TrackedAgain, 1, state(CtState::TRACKED, CtState::INVALID), &accept),
        Flow::new(own, 0, Match::new(), []),
    ];
    for (arrived, stage) in arrivals {
        // In a flood, the next port's turn comes with the same registers.
        let track = [vec![Stage::Tracked.set(direction)], stage.track(), vec![Stage::Arrived.set(direction)]].concat();
        let arrived = any(Stage::Arrived.is(direction, arrived));
        flows.extend(arrived.map(|matches| Flow::new(entry, priority::FRAGMENT, matches, track.clone())));
    }

    let ipv4 = [ip_proto::TCP, ip_proto::UDP, ip_proto::SCTP, ip_proto::ICMP].map(|n| Match::new().ipv4().ip_proto(n));
    for kind in ipv4.into_iter().chain([Match::new().ipv6()]) {
        flows.push(at(Stage::Tracked, 2, first(kind.clone()), &judge));
        flows.push(at(Stage::Tracked, 2, later(kind), &track_again));
    }
    // Where an allowed packet would go on, a fragment that is being judged only takes note.
    for table in [direction.accepted(), direction.passed()] {
        let judging = Stage::Judging.is(direction, Match::new());
        flows.push(Flow::new(table, priority::JUDGING, judging, [Stage::Allowed.set(direction)]));
    }
    flows.extend(both_versions(Match::new()).map(|matches| at(Stage::Allowed, 1, matches, &track_again)));
    for (kind, spoil) in spoilers() {
        flows.push(at(Stage::Judging, 1, first(kind), &[vec![spoil], track_again.clone()].concat()));
    }
    flows
}

/// What makes the connection tracker find a packet invalid. Other protocols' refused first fragments are dropped.
fn spoilers() -> Vec<(Match, Action)> {
    let mut spoilers = vec![
        (Match::new().ipv4().ip_proto(ip_proto::ICMP), Action::set(Field::IcmpType, NO_ICMP_TYPE)),
        (Match::new().ipv6().ip_proto(ip_proto::ICMPV6), Action::set(Field::Icmpv6Type, NO_ICMP_TYPE)),
    ];
    for (protocol, port) in [(ip_proto::TCP, Field::TcpDst), (ip_proto::UDP, Field::UdpDst)] {
        spoilers.extend(both_versions(Match::new().ip_proto(protocol)).map(|kind| (kind, Action::set(port, 0u16))));
    }
    spoilers
}
