//! Takes a packet through the flow tables. Every connection is new, and nothing has been learned.

use std::collections::BTreeMap;

use super::bridge::{LiveBridge, LivePort};
use crate::{Action, Bits, Field, Flow, FlowKey, Match, OfPort};

const FIELDS: usize = Field::NdTll as usize + 1;
const TAGGED: u128 = 0x1000;
const TRACKED_AND_NEW: u128 = 0x21;
/// As in Open vSwitch, where a packet that needs more is dropped.
const DEEPEST: u8 = 64;

/// A packet leaving the switch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub interface: String,
    pub vlan: Option<u16>,
    pub tunnel_key: u64,
}

#[derive(Clone)]
struct Packet([u128; FIELDS]);

impl Packet {
    fn get(&self, field: Field) -> u128 {
        self.0[field as usize]
    }

    fn set(&mut self, field: Field, value: u128) {
        self.0[field as usize] = value;
    }

    fn read(&self, bits: Bits) -> u128 {
        self.get(bits.field) >> bits.offset & ones(bits)
    }

    fn write(&mut self, bits: Bits, value: u128) {
        self.set(bits.field, self.get(bits.field) & !(ones(bits) << bits.offset) | value << bits.offset);
    }

    fn fits(&self, flow: &Flow) -> bool {
        flow.matches.terms().all(|(field, value, mask)| self.get(field) & mask == value)
    }
}

fn ones(bits: Bits) -> u128 {
    u128::MAX >> (128 - bits.width)
}

pub(super) fn send(bridges: &BTreeMap<String, LiveBridge>, interface: &str, headers: &Match) -> Vec<Delivery> {
    let mut packet = Packet([0; FIELDS]);
    for (field, value, _) in headers.terms() {
        packet.set(field, value);
    }
    let mut journey = Journey { bridges, deliveries: Vec::new() };
    journey.enter(interface, packet, 0);
    journey.deliveries
}

struct Journey<'a> {
    bridges: &'a BTreeMap<String, LiveBridge>,
    deliveries: Vec<Delivery>,
}

impl Journey<'_> {
    fn enter(&mut self, interface: &str, mut packet: Packet, depth: u8) {
        for bridge in self.bridges.values() {
            if let Some((number, _)) = bridge.ports.iter().find(|(_, port)| port.name == interface) {
                packet.set(Field::InPort, number.0.into());
                return self.run(bridge, 0, &mut packet, depth);
            }
        }
    }

    fn run(&mut self, bridge: &LiveBridge, table: u8, packet: &mut Packet, depth: u8) {
        let Some(flow) = look_up(bridge, table, packet).filter(|_| depth < DEEPEST) else { return };
        self.apply(bridge, &flow.actions, packet, depth);
    }

    fn apply(&mut self, bridge: &LiveBridge, actions: &[Action], packet: &mut Packet, depth: u8) {
        for action in actions {
            match action {
                Action::Clone(actions) => self.apply(bridge, actions, &mut packet.clone(), depth),
                Action::Output(port) | Action::OutputTruncated { port, .. } => {
                    self.output(bridge, *port, packet, depth)
                }
                Action::OutputField(bits) => self.output(bridge, OfPort(packet.read(*bits) as u32), packet, depth),
                Action::PushVlan => packet.set(Field::VlanVid, TAGGED),
                Action::PopVlan => packet.set(Field::VlanVid, 0),
                Action::SetField(field, value) => packet.set(*field, u128::from_be_bytes(*value)),
                Action::Load(value, bits) => packet.write(*bits, (*value).into()),
                Action::Move { from, to } => packet.write(*to, packet.read(*from)),
                Action::Resubmit(next) | Action::Goto(next) => self.run(bridge, *next, packet, depth + 1),
                Action::CtClear => packet.set(Field::CtState, 0),
                Action::Ct(ct) => {
                    if let Some(next) = ct.table {
                        let mut tracked = packet.clone();
                        tracked.set(Field::CtState, TRACKED_AND_NEW);
                        self.run(bridge, next, &mut tracked, depth + 1);
                    }
                    packet.set(Field::CtState, 0);
                }
                _ => {}
            }
        }
    }

    fn output(&mut self, bridge: &LiveBridge, to: OfPort, packet: &Packet, depth: u8) {
        let from = OfPort(packet.get(Field::InPort) as u32);
        let chosen = |number: OfPort| match to {
            OfPort::IN_PORT => number == from,
            OfPort::NORMAL => number != from && number != OfPort::LOCAL,
            _ => number == to && number != from,
        };
        for (_, port) in bridge.ports.iter().filter(|&(&number, _)| chosen(number)) {
            if let Some(peer) = &port.peer {
                let answers = |end: &LivePort| end.name == *peer && end.peer.as_ref() == Some(&port.name);
                if !self.bridges.values().flat_map(|bridge| bridge.ports.values()).any(answers) {
                    continue;
                }
                let mut crossing = packet.clone();
                crossing.0[..Field::VlanVid as usize].fill(0);
                self.enter(peer, crossing, depth + 1);
            } else {
                let vlan = packet.get(Field::VlanVid).checked_sub(TAGGED).map(|vlan| vlan as u16);
                let tunnel_key = packet.get(Field::TunId) as u64;
                self.deliveries.push(Delivery { interface: port.name.clone(), vlan, tunnel_key });
            }
        }
    }
}

fn look_up<'a>(bridge: &'a LiveBridge, table: u8, packet: &Packet) -> Option<&'a Flow> {
    let start = |table| FlowKey { table, priority: 0, matches: Match::new() };
    let flows = || bridge.flows.range(start(table)..start(table.saturating_add(1))).rev().map(|(_, flow)| flow);
    let mut satisfied = BTreeMap::<u32, u64>::new();
    for flow in flows().filter(|flow| packet.fits(flow)) {
        if !flow.is_conjunctive() {
            return Some(flow);
        }
        for action in &flow.actions {
            let &Action::Conjunction { id, clause, clauses } = action else { continue };
            let so_far = satisfied.entry(id).or_default();
            *so_far |= 1 << (clause - 1);
            if so_far.count_ones() == u32::from(clauses) {
                let mut joined = packet.clone();
                joined.set(Field::ConjId, id.into());
                return flows().find(|flow| !flow.is_conjunctive() && joined.fits(flow));
            }
        }
    }
    None
}
