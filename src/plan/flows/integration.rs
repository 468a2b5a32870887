//! The integration bridge: admit frames from known ports, then switch them within their network.
//!
//! Switching is explicit. The `NORMAL` action would flood every network to a port that has been plugged but not yet
//! tagged, and no flow can prevent that while the agent is away.

use isospin_model::Segment;
use isospin_ovs::{Action, Field, Flow, Match, OfPort};

pub(crate) use super::integration_tables::{Attachment, priority, table};
use super::{
    LocalVlan, NETWORK_REGISTER, PORT_REGISTER, distributed,
    flag::FLOODED,
    flood::{self, List},
    integration_tables::within,
    learned, otherwise, snooping,
};

/// The ethertypes of 802.1Q and 802.1ad.
const TAG_TYPES: [u16; 2] = [0x8100, 0x88a8];

/// Every table that a `learn` action writes to.
pub(crate) const LEARNED_TABLES: [u8; 2] = [snooping::QUERIERS, table::LEARNED];

/// Applies a port's egress limits and marks to what it may send, and switches that.
const SEND: [Action; 3] = [
    Action::Resubmit(table::EGRESS_PACKET_RATE),
    Action::Resubmit(table::EGRESS_BANDWIDTH),
    Action::Resubmit(table::LEARN),
];

/// Applies the ingress limits of the port in the register, and outputs to it.
pub(crate) const SEND_TO_PORT: [Action; 3] = [
    Action::Resubmit(table::INGRESS_PACKET_RATE),
    Action::Resubmit(table::INGRESS_BANDWIDTH),
    Action::OutputField(Field::reg(PORT_REGISTER).all()),
];

/// The flows that need no port and no server. On their own they forward nothing.
pub(crate) fn base(igmp_snooping: bool) -> Vec<Flow> {
    let any = Match::new;
    let learn = learned::INTEGRATION.learn_sender();
    let look_up = [Action::set_reg(PORT_REGISTER, 0), Action::Resubmit(table::LEARNED), Action::Goto(table::DELIVER)];
    let mut flows = vec![
        Flow::new(table::ENTRY, u16::MAX, any().vlan(LocalVlan::DEAD), []),
        otherwise(table::ENTRY, []),
        otherwise(table::CANARY, []),
        otherwise(table::PACKET_RATE, [Action::Goto(table::BANDWIDTH)]),
        otherwise(table::BANDWIDTH, [Action::Goto(table::CLASSIFY)]),
        // These two have the priority of stock's NORMAL flows, so that a returning stock agent overwrites them.
        Flow::new(table::CLASSIFY, 1, any(), []),
        Flow::new(table::ACCEPTED, 1, any(), SEND),
        Flow::new(table::LEARN, 1, any(), [learn, Action::Resubmit(table::DESTINATION)]),
        Flow::new(table::DESTINATION, 1, any().unicast(), look_up),
        otherwise(table::DESTINATION, []),
        Flow::new(table::DELIVER, priority::NEVER_FLOODED, FLOODED.is(true, any()), []),
        otherwise(table::DELIVER, []),
        otherwise(table::OUTPUT, SEND_TO_PORT),
        flood::base(),
    ];
    // The switch reads one tag, so a frame that had two passes for untagged once the first is off. It would enter the
    // second's VLAN on a flat network's wire, or in a trunk.
    flows.extend(TAG_TYPES.map(|kind| Flow::new(table::LEARN, 3, any().eth_type(kind), [])));
    if igmp_snooping {
        flows.extend(snooping::base());
    }
    flows
}

/// How frames leave the host.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Egress {
    /// Whether local ports' unicast for unknown addresses goes to the uplink alone.
    pub direct: bool,
    /// Whether they pass the tables of distributed routers.
    pub distributed: bool,
}

/// A network's flooding, and its way in and out through `uplink`, the port towards the tunnel or physical bridge.
pub(crate) fn network(vlan: LocalVlan, segment: &Segment, uplink: Option<OfPort>, egress: Egress) -> Vec<Flow> {
    let send = |port| vec![Action::PushVlan, Action::set_vlan(vlan.get()), Action::Output(port)];
    let leave =
        |port| if egress.distributed { vec![Action::Resubmit(distributed::table::LEAVING)] } else { send(port) };
    // In a clone, because local ports may get the frame afterwards.
    let outward = || uplink.map(|port| Action::Clone(leave(port)));
    // Filtered ports come last, since the connection tracker holds fragments back from all that follows it.
    let to_all = List::Unfiltered.flood().into_iter().chain(outward()).chain(List::Filtered.flood());
    let unknown: Vec<Action> = match outward() {
        Some(outward) if egress.direct => vec![outward],
        outward => List::Open.flood().into_iter().chain(outward).collect(),
    };
    let mut flows = vec![
        Flow::new(table::DESTINATION, priority::MULTICAST, within(vlan).multicast(), to_all),
        Flow::new(table::DELIVER, priority::UNKNOWN, within(vlan), unknown),
    ];
    let Some(uplink) = uplink else { return flows };

    let from_uplink = Match::new().in_port(uplink);
    let (arrival, retag) = match segment {
        Segment::Flat { .. } => (from_uplink.untagged(), vec![Action::PushVlan, Action::set_vlan(vlan.get())]),
        Segment::Vlan { vlan: outer, .. } => (from_uplink.vlan(outer.get()), vec![Action::set_vlan(vlan.get())]),
        Segment::Tunnel { .. } | Segment::Local => (from_uplink.vlan(vlan.get()), Vec::new()),
    };
    let untag = [enter(vlan), Action::PopVlan, Action::Goto(table::LEARN)];
    flows.extend([
        Flow::new(table::ENTRY, 3, arrival, retag.into_iter().chain([Action::Goto(table::PACKET_RATE)])),
        Flow::new(table::CLASSIFY, 2, Match::new().vlan(vlan.get()), untag),
        Flow::new(table::DELIVER, priority::CHOSEN, within(vlan).reg(PORT_REGISTER, uplink.0), outward()),
    ]);
    if egress.distributed {
        flows.push(Flow::new(distributed::table::UPLINK, 1, within(vlan), send(uplink)));
    }
    if egress.direct {
        let arriving = within(vlan).in_port(uplink);
        flows.push(Flow::new(table::DELIVER, priority::UNKNOWN_FROM_UPLINK, arriving, List::Open.flood()));
    }
    flows
}

/// What lets one port send and receive.
pub(crate) fn port(port: &Attachment) -> Vec<Flow> {
    let &Attachment { ofport, vlan, .. } = port;
    let from_port = || Match::new().in_port(ofport);
    let select = || Action::set_reg(PORT_REGISTER, ofport.0);
    let sent = if port.filtered { vec![Action::Resubmit(table::EGRESS_FILTER)] } else { SEND.to_vec() };
    let received = match (port.filtered, port.metered) {
        (true, _) => Action::Resubmit(table::INGRESS_FILTER),
        (false, true) => Action::Resubmit(table::OUTPUT),
        (false, false) => Action::Output(ofport),
    };
    let mut flows = vec![
        Flow::new(table::ENTRY, 5, from_port().untagged(), [Action::Goto(table::PACKET_RATE)]),
        Flow::new(table::CLASSIFY, 100, from_port(), [select(), enter(vlan)].into_iter().chain(sent)),
        Flow::new(table::DELIVER, priority::CHOSEN, within(vlan).reg(PORT_REGISTER, ofport.0), [received]),
    ];
    flows.extend(flood::port(port));
    if let Some(mac) = port.home {
        // Its broadcasts are learned from all the same, to replace what was learned while it was on another host.
        flows.push(Flow::new(
            table::LEARN,
            2,
            from_port().eth_src(mac).unicast(),
            [Action::Resubmit(table::DESTINATION)],
        ));
        flows.push(Flow::new(
            table::DESTINATION,
            4,
            within(vlan).eth_dst(mac),
            [select(), Action::Goto(table::DELIVER)],
        ));
    }
    flows.extend(port.roaming.iter().filter(|&&mac| Some(mac) != port.home && !mac.is_multicast()).map(|&mac| {
        let unless_learned = [select(), Action::Resubmit(table::LEARNED), Action::Goto(table::DELIVER)];
        Flow::new(table::DESTINATION, 3, within(vlan).eth_dst(mac), unless_learned)
    }));
    flows
}

pub(crate) fn enter(vlan: LocalVlan) -> Action {
    Action::set_reg(NETWORK_REGISTER, vlan.get().into())
}
