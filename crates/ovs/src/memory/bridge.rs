//! A running bridge, and the switch's side of OpenFlow.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BufMut;

use super::State;
use crate::{
    Change, Error, Flow, FlowEvent, FlowKey, Match, OfPort, Result,
    openflow::{
        action_codec::{decode_instructions, encode_instructions},
        message::{self, BundleStep, HEADER, Version, kind, multipart},
        wire::{Reader, Writer, set_length},
    },
    openflow_name,
};

const ALL_TABLES: u8 = 0xff;

#[derive(Default)]
pub(super) struct LiveBridge {
    pub flows: BTreeMap<FlowKey, Flow>,
    pub ports: BTreeMap<OfPort, LivePort>,
    /// The port numbers that have been in use since ovs-vswitchd started.
    pub given: BTreeSet<OfPort>,
    /// Whether it has a controller, and whether it is secure without one.
    pub mode: Option<(bool, bool)>,
}

pub(super) struct LivePort {
    pub name: String,
    /// Of a patch port.
    pub peer: Option<String>,
}

impl State {
    /// How many bytes were whole messages, and the answers to those.
    pub(super) fn answer_openflow(&mut self, client: u64, input: &[u8]) -> Option<(usize, Vec<u8>)> {
        let (mut rest, mut answers) = (Reader(input), Vec::new());
        while let Ok(request) = rest.record(2) {
            self.answer(client, request, &mut answers).ok()?;
        }
        Some((input.len() - rest.0.len(), answers))
    }

    fn answer(&mut self, number: u64, mut request: Reader, out: &mut Vec<u8>) -> Result<()> {
        let (_version, what, _length, xid) = (request.u8()?, request.u8()?, request.u16()?, request.u32()?);
        let client = self.clients.get_mut(&number).ok_or(Error::Malformed("client"))?;
        let bridge = client.bridge.clone().unwrap_or_default();
        match what {
            kind::HELLO => message::hello(out, Version::V1_4),
            kind::ECHO_REQUEST => message::message(out, kind::ECHO_REPLY, xid, |_| {}),
            kind::BARRIER_REQUEST => message::message(out, kind::BARRIER_REPLY, xid, |_| {}),
            kind::BUNDLE_ADD => {
                let (_bundle, inner) = (request.take(8)?, request.take(HEADER)?);
                if inner[1] == kind::FLOW_MOD {
                    client.bundle.push(decode_change(request)?);
                }
            }
            kind::BUNDLE_CONTROL => {
                let (_bundle, step) = (request.u32()?, request.u16()?);
                let changes = std::mem::take(&mut client.bundle);
                if step == BundleStep::Commit as u16 {
                    self.change_flows(&bridge, changes, Some(number));
                }
            }
            kind::MULTIPART_REQUEST => match (request.u16()?, request.take(6)?) {
                (multipart::MONITOR, _) => client.monitors = true,
                (multipart::PORTS, _) => {
                    let ports = self.bridges.get(&bridge).into_iter().flat_map(|bridge| &bridge.ports);
                    ports.for_each(|(&number, port)| describe(out, xid, number, port));
                }
                (multipart::FLOWS, _) => {
                    let (table, _port_and_group) = (request.u8()?, request.take(15)?);
                    let (cookie, mask) = (request.u64()?, request.u64()?);
                    let flows = self.bridges.get(&bridge).into_iter().flat_map(|bridge| bridge.flows.values());
                    flows
                        .filter(|flow| [flow.table, ALL_TABLES].contains(&table) && (flow.cookie ^ cookie) & mask == 0)
                        .for_each(|flow| dump(out, xid, flow));
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// Makes the changes at one stroke, and tells the monitors of all but their `author`.
    pub(super) fn change_flows(&mut self, name: &str, changes: Vec<Change>, author: Option<u64>) {
        let Some(LiveBridge { flows, .. }) = self.bridges.get_mut(name) else { return };
        let watches = |number, client: &super::Client| {
            client.monitors && client.bridge.as_deref() == Some(name) && Some(number) != author
        };
        let monitors = Vec::from_iter(self.clients.iter().filter(|&(&number, client)| watches(number, client)));
        let tell = |event: &dyn Fn() -> FlowEvent| monitors.iter().for_each(|(_, client)| client.send(notice(event())));
        for change in changes {
            match change {
                Change::Add(flow) => {
                    tell(&|| FlowEvent::Set(flow.clone()));
                    flows.insert(flow.key(), flow);
                }
                Change::Remove(key) => {
                    if let Some(flow) = flows.remove(&key) {
                        tell(&|| FlowEvent::Removed(flow.clone()));
                    }
                }
                Change::RemoveAll { table, cookie, mask, matches } => {
                    let chosen = |_: &FlowKey, flow: &mut Flow| {
                        table.is_none_or(|table| table == flow.table)
                            && (flow.cookie ^ cookie) & mask == 0
                            && matches.covers(&flow.matches)
                    };
                    for (_, flow) in flows.extract_if(.., chosen) {
                        tell(&|| FlowEvent::Removed(flow.clone()));
                    }
                }
                _ => {}
            }
        }
        self.signals.forwarding_changed.notify_one();
    }
}

fn decode_change(mut body: Reader) -> Result<Change> {
    let (cookie, mask, table, command) = (body.u64()?, body.u64()?, body.u8()?, body.u8()?);
    let (idle_timeout, hard_timeout, priority, _filters) = (body.u16()?, body.u16()?, body.u16()?, body.take(16)?);
    let matches = Match::decode(&mut body)?;
    let actions = decode_instructions(body)?;
    Ok(match command {
        0 => Change::Add(Flow { table, priority, matches, actions, cookie, idle_timeout, hard_timeout }),
        4 => Change::Remove(FlowKey { table, priority, matches }),
        _ => Change::RemoveAll { table: Some(table).filter(|&table| table != ALL_TABLES), cookie, mask, matches },
    })
}

fn describe(out: &mut Vec<u8>, xid: u32, number: OfPort, port: &LivePort) {
    message::message(out, kind::MULTIPART_REPLY, xid, |out| {
        out.put_u16(multipart::PORTS);
        out.zeros(6);
        let start = out.len();
        out.put_u32(number.0);
        out.zeros(12);
        out.extend(openflow_name(&port.name));
        out.resize(start + 40, 0);
        set_length(out, start, 4);
    });
}

fn dump(out: &mut Vec<u8>, xid: u32, flow: &Flow) {
    reply(out, xid, multipart::FLOWS, flow, |out| {
        out.put_u8(flow.table);
        out.zeros(9);
        for number in [flow.priority, flow.idle_timeout, flow.hard_timeout] {
            out.put_u16(number);
        }
        out.zeros(6);
        out.put_u64(flow.cookie);
        out.zeros(16);
    });
}

fn notice(event: FlowEvent) -> Vec<u8> {
    let mut out = Vec::new();
    let (FlowEvent::Set(flow) | FlowEvent::Removed(flow)) = &event else { return out };
    reply(&mut out, 0, multipart::MONITOR, flow, |out| {
        out.put_u16(if matches!(event, FlowEvent::Set(_)) { 1 } else { 2 });
        out.put_slice(&[flow.table, 0]);
        for number in [flow.idle_timeout, flow.hard_timeout, flow.priority] {
            out.put_u16(number);
        }
        out.zeros(4);
        out.put_u64(flow.cookie);
    });
    out
}

/// One part of a multipart reply, with one record: its length, `head`, and the flow's conditions and actions.
fn reply(out: &mut Vec<u8>, xid: u32, subject: u16, flow: &Flow, head: impl FnOnce(&mut Vec<u8>)) {
    message::message(out, kind::MULTIPART_REPLY, xid, |out| {
        out.put_u16(subject);
        out.zeros(6);
        let start = out.len();
        out.zeros(2);
        head(out);
        flow.matches.encode(out);
        encode_instructions(&flow.actions, out);
        set_length(out, start, 0);
    });
}
