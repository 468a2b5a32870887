//! The tunnel bridge: local VLANs on one side, tunnel keys on the other. No flow leads from a tunnel to a tunnel.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use isospin_model::{Mac, TunnelType, Vni};
use isospin_ovs::{Action, Field, Flow, Match, OfPort};

pub(crate) use super::tunnel_tables::table;
use super::{LocalVlan, PORT_REGISTER, arp, learned, otherwise, tunnel_tables::TYPE_REGISTER};

const KNOWN_ADDRESS_PRIORITY: u16 = 2;
const KNOWN_ARP_PRIORITY: u16 = 1;

/// Where the rest of a network is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Remotes {
    pub flood: BTreeSet<OfPort>,
    pub unicast: BTreeMap<Mac, OfPort>,
    /// The addresses that ARP is answered for.
    pub arp: BTreeMap<Ipv4Addr, Mac>,
}

/// `inward` is the port towards the integration bridge, once there is one.
pub(crate) fn base(inward: Option<OfPort>) -> Vec<Flow> {
    let any = Match::new;
    let dead_ends = [table::ENTRY, table::FROM_GRE, table::FROM_VXLAN, table::FROM_GENEVE, table::FLOOD];
    let mut flows: Vec<Flow> = dead_ends.into_iter().map(|table| otherwise(table, [])).collect();
    flows.extend([
        otherwise(table::STOCK_DVR_PROCESS, [Action::Goto(table::OUTBOUND)]),
        Flow::new(table::OUTBOUND, 1, any().arp().eth_dst(Mac::BROADCAST), [Action::Goto(table::ARP_RESPONDER)]),
        Flow::new(table::OUTBOUND, 0, any().unicast(), [Action::Goto(table::UNICAST)]),
        Flow::new(table::OUTBOUND, 0, any().multicast(), [Action::Goto(table::FLOOD)]),
        otherwise(table::UNICAST, [Action::Goto(table::FLOOD)]),
        otherwise(table::ARP_RESPONDER, [Action::Goto(table::FLOOD)]),
        otherwise(table::SEND, [Action::Resubmit(table::FLOOD)]),
    ]);
    if let Some(inward) = inward {
        let learn = learned::TUNNEL.learn_sender();
        flows.push(Flow::new(table::ENTRY, 1, any().in_port(inward), [Action::Goto(table::OUTBOUND)]));
        flows.push(Flow::new(table::LEARN, 1, any(), [learn, Action::Output(inward)]));
    }
    flows
}

/// What one tunnel port needs to receive, and to carry unicast for the addresses learned from it.
pub(crate) fn endpoint(kind: TunnelType, port: OfPort) -> Vec<Flow> {
    let chosen = Match::new().tagged().reg(PORT_REGISTER, port.0).reg(TYPE_REGISTER, arrival(kind).into());
    vec![
        Flow::new(table::ENTRY, 1, Match::new().in_port(port), [mark(kind), Action::Goto(arrival(kind))]),
        Flow::new(table::SEND, 1, chosen, [Action::PopVlan, Action::Output(port)]),
    ]
}

pub(crate) fn network(vlan: LocalVlan, kind: TunnelType, Vni(key): Vni, remotes: &Remotes) -> Vec<Flow> {
    let within = || Match::new().vlan(vlan.get());
    let wrap = || [Action::PopVlan, Action::set_tun_id(key)].into_iter();
    let unwrap = [Action::PushVlan, Action::set_vlan(vlan.get()), Action::Goto(table::LEARN)];
    let look_up = [Action::set_tun_id(key), mark(kind), Action::Resubmit(table::LEARNED), Action::Goto(table::SEND)];
    let mut flows = vec![
        Flow::new(arrival(kind), 1, Match::new().tun_id(key), unwrap),
        Flow::new(table::UNICAST, 1, within(), look_up),
    ];
    if !remotes.flood.is_empty() {
        flows.push(Flow::new(
            table::FLOOD,
            1,
            within(),
            wrap().chain(remotes.flood.iter().copied().map(Action::Output)),
        ));
    }
    flows.extend(remotes.unicast.iter().map(|(&mac, &port)| {
        Flow::new(table::UNICAST, KNOWN_ADDRESS_PRIORITY, within().eth_dst(mac), wrap().chain([Action::Output(port)]))
    }));
    flows.extend(remotes.arp.iter().map(|(&address, &mac)| arp_answer(KNOWN_ARP_PRIORITY, vlan, address, mac)));
    flows
}

/// The inverse of [`network`], which also understands the stock agent's flows: what the bridge knows, by local VLAN.
pub(crate) fn recover(flows: &[Flow]) -> BTreeMap<u16, Remotes> {
    let mut found = BTreeMap::<u16, Remotes>::new();
    for flow in flows {
        let Some(vlan) = flow.matches.vlan_id() else { continue };
        let mut outputs = flow.actions.iter().filter_map(|action| match action {
            Action::Output(port) => Some(*port),
            _ => None,
        });
        match flow.table {
            table::FLOOD => found.entry(vlan).or_default().flood.extend(outputs),
            table::UNICAST if flow.priority == KNOWN_ADDRESS_PRIORITY => {
                let entry = flow.matches.value(Field::EthDst).map(mac).zip(outputs.next());
                found.entry(vlan).or_default().unicast.extend(entry);
            }
            table::ARP_RESPONDER if flow.priority == KNOWN_ARP_PRIORITY => {
                let address = flow.matches.value(Field::ArpTpa).map(|bits| Ipv4Addr::from(bits as u32));
                let answer = flow.actions.iter().find_map(|action| action.value_set(Field::ArpSha)).map(mac);
                found.entry(vlan).or_default().arp.extend(address.zip(answer));
            }
            _ => {}
        }
    }
    found
}

fn mac(bits: u128) -> Mac {
    let [.., a, b, c, d, e, f] = bits.to_be_bytes();
    Mac([a, b, c, d, e, f])
}

pub(super) fn arp_answer(priority: u16, vlan: LocalVlan, address: Ipv4Addr, mac: Mac) -> Flow {
    let request = arp::request(Match::new().vlan(vlan.get()), address);
    Flow::new(table::ARP_RESPONDER, priority, request, arp::reply(address, mac))
}

fn arrival(kind: TunnelType) -> u8 {
    match kind {
        TunnelType::Gre => table::FROM_GRE,
        TunnelType::Vxlan => table::FROM_VXLAN,
        TunnelType::Geneve => table::FROM_GENEVE,
    }
}

fn mark(kind: TunnelType) -> Action {
    Action::set_reg(TYPE_REGISTER, arrival(kind).into())
}
