//! The integration bridge: admit frames from known ports, then switch them within their network.
//!
//! Switching is explicit. The `NORMAL` action would flood every network to a port that has been plugged but not yet
//! tagged, and no flow can prevent that while the agent is away.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use isospin_model::{Mac, Segment};
use isospin_ovs::{Action, Field, Flow, Match, OfPort};

use super::{LocalVlan, NETWORK_REGISTER, PORT_REGISTER, distributed, learn_sender, otherwise};

/// The tables that switching uses. Numbers up to 60, and 94, mean what they mean to the stock agent.
pub(crate) mod table {
    pub(crate) const ENTRY: u8 = 0;
    /// Holds one flow, so an empty table means that Open vSwitch has restarted.
    pub(crate) const CANARY: u8 = 23;
    pub(crate) const PACKET_RATE: u8 = 58;
    pub(crate) const BANDWIDTH: u8 = 59;
    pub(crate) const CLASSIFY: u8 = 60;
    pub(crate) const DESTINATION: u8 = 63;
    pub(crate) const LEARNED: u8 = 64;
    pub(crate) const DELIVER: u8 = 65;
    pub(crate) const ALL_PORTS: u8 = 66;
    pub(crate) const OPEN_PORTS: u8 = 67;
    /// Follows 60. A returning stock agent empties 61 before 60 and puts its own flow in 62, so neither would do.
    pub(crate) const LEARN: u8 = 68;
    pub(crate) const EGRESS_FILTER: u8 = 71;
    pub(crate) const INGRESS_FILTER: u8 = 81;
    pub(crate) const ACCEPTED: u8 = 94;
}

const IPV4_MULTICAST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 4);

/// A port as switching sees it.
#[derive(Debug, Clone)]
pub(crate) struct Attachment {
    pub ofport: OfPort,
    pub vlan: LocalVlan,
    /// The address that is certainly behind this port. A guest that is being migrated has none.
    pub home: Option<Mac>,
    /// Addresses that are behind this port unless they have been heard from elsewhere.
    pub roaming: Vec<Mac>,
    /// Whether any address may be behind it, so that it gets unicast for unknown ones.
    pub open: bool,
    /// Whether its traffic passes the firewall's tables.
    pub filtered: bool,
}

/// The flows that need no port and no server. On their own they forward nothing.
pub(crate) fn base(igmp_snooping: bool, most_learned: u32) -> Vec<Flow> {
    let any = Match::new;
    let learn = learn_sender(table::LEARNED, &[Field::reg(NETWORK_REGISTER)], most_learned);
    let look_up = [Action::set_reg(PORT_REGISTER, 0), Action::Resubmit(table::LEARNED), Action::Goto(table::DELIVER)];
    let mut flows = vec![
        Flow::new(table::ENTRY, u16::MAX, any().vlan(LocalVlan::DEAD), []),
        otherwise(table::ENTRY, []),
        otherwise(table::CANARY, []),
        otherwise(table::PACKET_RATE, [Action::Goto(table::BANDWIDTH)]),
        otherwise(table::BANDWIDTH, [Action::Goto(table::CLASSIFY)]),
        // These two have the priority of stock's NORMAL flows, so that a returning stock agent overwrites them.
        Flow::new(table::CLASSIFY, 1, any(), []),
        Flow::new(table::ACCEPTED, 1, any(), [Action::Resubmit(table::LEARN)]),
        Flow::new(table::LEARN, 1, any(), [learn, Action::Resubmit(table::DESTINATION)]),
        Flow::new(table::DESTINATION, 1, any().unicast(), look_up),
        otherwise(table::DESTINATION, []),
        otherwise(table::DELIVER, []),
    ];
    if igmp_snooping {
        // Only NORMAL keeps track of group members. It needs an uplink's frames with their tag still on.
        let multicast = || any().multicast().ip_dst(ipnet::IpNet::V4(IPV4_MULTICAST));
        flows.push(Flow::new(table::CLASSIFY, 3, multicast().tagged(), [Action::normal()]));
        flows.push(Flow::new(table::LEARN, 3, multicast(), [Action::normal()]));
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
    let outward = || uplink.into_iter().flat_map(leave);
    let flood = |ports| [Action::Resubmit(ports)].into_iter().chain(outward());
    let mut flows = vec![
        Flow::new(table::DESTINATION, 2, within(vlan).multicast(), flood(table::ALL_PORTS)),
        match uplink {
            Some(_) if egress.direct => Flow::new(table::DELIVER, 1, within(vlan), outward()),
            _ => Flow::new(table::DELIVER, 1, within(vlan), flood(table::OPEN_PORTS)),
        },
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
        Flow::new(table::DELIVER, 3, within(vlan).reg(PORT_REGISTER, uplink.0), outward()),
    ]);
    if egress.distributed {
        flows.push(Flow::new(distributed::table::UPLINK, 1, within(vlan), send(uplink)));
    }
    if egress.direct {
        flows.push(Flow::new(table::DELIVER, 2, within(vlan).in_port(uplink), [Action::Resubmit(table::OPEN_PORTS)]));
    }
    flows
}

/// What lets one port send and receive. The ledger joins the outputs of a network's ports into its flooding flows.
pub(crate) fn port(port: &Attachment) -> Vec<Flow> {
    let &Attachment { ofport, vlan, .. } = port;
    let from_port = || Match::new().in_port(ofport);
    let select = || Action::set_reg(PORT_REGISTER, ofport.0);
    let (sent, received) = match port.filtered {
        true => (Action::Resubmit(table::EGRESS_FILTER), Action::Resubmit(table::INGRESS_FILTER)),
        false => (Action::Goto(table::LEARN), Action::Output(ofport)),
    };
    let mut flows = vec![
        Flow::new(table::ENTRY, 5, from_port().untagged(), [Action::Goto(table::PACKET_RATE)]),
        Flow::new(table::CLASSIFY, 100, from_port(), [select(), enter(vlan), sent]),
        Flow::new(table::DELIVER, 3, within(vlan).reg(PORT_REGISTER, ofport.0), [received]),
        Flow::new(table::ALL_PORTS, 1, within(vlan), [Action::Output(ofport)]),
    ];
    if port.open {
        flows.push(Flow::new(table::OPEN_PORTS, 1, within(vlan), [Action::Output(ofport)]));
    }
    if let Some(mac) = port.home {
        flows.push(Flow::new(table::LEARN, 2, from_port().eth_src(mac), [Action::Resubmit(table::DESTINATION)]));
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

pub(super) fn within(vlan: LocalVlan) -> Match {
    Match::new().reg(NETWORK_REGISTER, vlan.get().into())
}

fn enter(vlan: LocalVlan) -> Action {
    Action::set_reg(NETWORK_REGISTER, vlan.get().into())
}
