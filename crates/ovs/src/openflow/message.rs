//! Whole messages on the wire.

use bytes::BufMut;

use super::{
    action::Action,
    action_codec::{decode_actions, decode_instructions, encode_actions, encode_instructions},
    field::OfPort,
    flow::{Bucket, Change, Flow, FlowEvent, Group, GroupKind, Meter, MeterUnit},
    matching::Match,
    wire::{Reader, Writer, set_length},
};
use crate::{Error, Result};

pub(crate) const HEADER: usize = 8;
pub(super) const GROUP_ADD_OR_MODIFY: u16 = 0x8000;

/// With its number on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Version {
    #[default]
    V1_4 = 5,
    V1_5 = 6,
}

impl Version {
    /// What a greeting asks of the switch, for errors.
    pub(super) fn greeting(self) -> &'static str {
        if self == Self::V1_4 { "speak OpenFlow 1.4" } else { "speak OpenFlow 1.5" }
    }

    /// Its name in a bridge's `protocols`.
    pub(super) fn protocol(self) -> &'static str {
        if self == Self::V1_4 { "OpenFlow14" } else { "OpenFlow15" }
    }

    /// Puts this version in the headers of whole messages, which are written as 1.4.
    pub(super) fn stamp(self, mut messages: &mut [u8]) {
        while let [version, _, high, low, ..] = messages {
            *version = self as u8;
            let length = usize::from(u16::from_be_bytes([*high, *low])).max(HEADER).min(messages.len());
            messages = &mut messages[length..];
        }
    }
}

pub(crate) mod kind {
    pub const HELLO: u8 = 0;
    pub const ERROR: u8 = 1;
    pub const ECHO_REQUEST: u8 = 2;
    pub const ECHO_REPLY: u8 = 3;
    pub const EXPERIMENTER: u8 = 4;
    pub const SET_CONFIG: u8 = 9;
    pub const PACKET_OUT: u8 = 13;
    pub const FLOW_MOD: u8 = 14;
    pub const GROUP_MOD: u8 = 15;
    pub const MULTIPART_REQUEST: u8 = 18;
    pub const MULTIPART_REPLY: u8 = 19;
    pub const BARRIER_REQUEST: u8 = 20;
    pub const BARRIER_REPLY: u8 = 21;
    pub const SET_ASYNC: u8 = 28;
    pub const METER_MOD: u8 = 29;
    pub const BUNDLE_CONTROL: u8 = 33;
    pub const BUNDLE_ADD: u8 = 34;
}

pub(crate) mod multipart {
    pub const FLOWS: u16 = 1;
    pub const GROUPS: u16 = 7;
    pub const METERS: u16 = 10;
    pub const PORTS: u16 = 13;
    pub const MONITOR: u16 = 16;
}

#[derive(Clone, Copy)]
pub(crate) enum BundleStep {
    Open = 0,
    Commit = 4,
    Discard = 6,
}

#[derive(Clone, Copy)]
pub(super) enum MeterCommand {
    Add = 0,
    Modify = 1,
    Delete = 2,
}

const ANY: u32 = u32::MAX;
const ALL_TABLES: u8 = 0xff;
const ATOMIC_AND_ORDERED: u16 = 3;
const METER_KILOBITS: u16 = 1;
const METER_PACKETS: u16 = 2;
const METER_BURST: u16 = 4;

pub(crate) fn message(out: &mut Vec<u8>, kind: u8, xid: u32, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_slice(&[Version::V1_4 as u8, kind, 0, 0]);
    out.put_u32(xid);
    body(out);
    set_length(out, start, 2);
}

pub(crate) fn hello(out: &mut Vec<u8>, version: Version) {
    const VERSION_BITMAP: u16 = 1;
    message(out, kind::HELLO, 0, |out| out.property(VERSION_BITMAP, |out| out.put_u32(1 << version as u8)));
}

pub(super) fn bundle_step(out: &mut Vec<u8>, xid: u32, bundle: u32, step: BundleStep) {
    message(out, kind::BUNDLE_CONTROL, xid, |out| {
        out.put_u32(bundle);
        out.put_u16(step as u16);
        out.put_u16(ATOMIC_AND_ORDERED);
    });
}

/// Adds a change to a bundle, unless it concerns a meter.
pub(super) fn bundle_add(out: &mut Vec<u8>, xid: u32, bundle: u32, change: &Change) {
    const ADD: u8 = 0;
    const DELETE: u8 = 3;
    const DELETE_STRICT: u8 = 4;
    const GROUP_DELETE: u16 = 2;
    let mut add = |kind, body: &dyn Fn(&mut Vec<u8>)| {
        message(out, kind::BUNDLE_ADD, xid, |out| {
            out.put_u32(bundle);
            out.put_u32(ATOMIC_AND_ORDERED.into());
            message(out, kind, xid, body);
        });
    };
    match change {
        Change::Add(flow) => add(kind::FLOW_MOD, &|out| flow_mod(out, ADD, flow, 0)),
        Change::Remove(key) => {
            let flow = Flow::new(key.table, key.priority, key.matches.clone(), []);
            add(kind::FLOW_MOD, &|out| flow_mod(out, DELETE_STRICT, &flow, 0));
        }
        Change::RemoveAll { table, cookie, mask, matches } => {
            let flow = Flow::new(table.unwrap_or(ALL_TABLES), 0, matches.clone(), []).with_cookie(*cookie);
            add(kind::FLOW_MOD, &|out| flow_mod(out, DELETE, &flow, *mask));
        }
        Change::SetGroup(group) => add(kind::GROUP_MOD, &|out| group_mod(out, GROUP_ADD_OR_MODIFY, group)),
        Change::RemoveGroup(id) => {
            let group = Group { id: *id, kind: GroupKind::All, buckets: Vec::new() };
            add(kind::GROUP_MOD, &|out| group_mod(out, GROUP_DELETE, &group));
        }
        Change::SetMeter(_) | Change::RemoveMeter(_) => {}
    }
}

fn flow_mod(out: &mut Vec<u8>, command: u8, flow: &Flow, cookie_mask: u64) {
    out.put_u64(flow.cookie);
    out.put_u64(cookie_mask);
    out.put_slice(&[flow.table, command]);
    for number in [flow.idle_timeout, flow.hard_timeout, flow.priority] {
        out.put_u16(number);
    }
    // No buffer, any output port, any group; then no flags and no importance.
    out.put_bytes(0xff, 12);
    out.zeros(4);
    flow.matches.encode(out);
    encode_instructions(&flow.actions, out);
}

fn group_mod(out: &mut Vec<u8>, command: u16, group: &Group) {
    out.put_u16(command);
    out.put_slice(&[group.kind as u8, 0]);
    out.put_u32(group.id);
    for bucket in &group.buckets {
        let start = out.len();
        out.zeros(2);
        out.put_u16(bucket.weight);
        out.put_u32(bucket.watch.unwrap_or(OfPort::ANY).0);
        out.put_u32(ANY);
        out.zeros(4);
        encode_actions(&bucket.actions, out);
        set_length(out, start, 0);
    }
}

pub(super) fn meter_mod(out: &mut Vec<u8>, xid: u32, command: MeterCommand, id: u32, meter: Option<&Meter>) {
    const DROP_BAND: u16 = 1;
    message(out, kind::METER_MOD, xid, |out| {
        out.put_u16(command as u16);
        out.put_u16(meter.map_or(0, |meter| {
            let unit = if meter.unit == MeterUnit::Kilobits { METER_KILOBITS } else { METER_PACKETS };
            if meter.burst == 0 { unit } else { unit | METER_BURST }
        }));
        out.put_u32(id);
        if let Some(meter) = meter {
            out.record(DROP_BAND, |out| {
                out.put_u32(meter.rate);
                out.put_u32(meter.burst);
            });
        }
    });
}

pub(super) fn packet_out(out: &mut Vec<u8>, xid: u32, frame: &[u8], actions: &[Action]) {
    const NO_BUFFER: u32 = u32::MAX;
    const FROM_CONTROLLER: u32 = 0xffff_fffd;
    let mut encoded = Vec::new();
    encode_actions(actions, &mut encoded);
    message(out, kind::PACKET_OUT, xid, |out| {
        out.put_u32(NO_BUFFER);
        out.put_u32(FROM_CONTROLLER);
        out.put_u16(encoded.len() as u16);
        out.zeros(6);
        out.put_slice(&encoded);
        out.put_slice(frame);
    });
}

pub(super) fn multipart_request(out: &mut Vec<u8>, xid: u32, subject: u16, body: impl FnOnce(&mut Vec<u8>)) {
    message(out, kind::MULTIPART_REQUEST, xid, |out| {
        out.put_u16(subject);
        out.zeros(6);
        body(out);
    });
}

pub(super) fn flows_request(out: &mut Vec<u8>, table: Option<u8>, cookie: u64, mask: u64) {
    out.put_slice(&[table.unwrap_or(ALL_TABLES), 0, 0, 0]);
    // Any output port, any group; then padding.
    out.put_bytes(0xff, 8);
    out.zeros(4);
    out.put_u64(cookie);
    out.put_u64(mask);
    Match::new().encode(out);
}

pub(super) fn monitor_request(out: &mut Vec<u8>) {
    const ADDED_REMOVED_MODIFIED_WITH_INSTRUCTIONS: u16 = 2 | 4 | 8 | 16;
    const ADD: u8 = 0;
    for id_port_group in [1, ANY, ANY] {
        out.put_u32(id_port_group);
    }
    out.put_u16(ADDED_REMOVED_MODIFIED_WITH_INSTRUCTIONS);
    out.put_slice(&[ALL_TABLES, ADD]);
    Match::new().encode(out);
}

/// Decodes each record in the body of a multipart reply.
pub(super) fn records<T>(body: &[u8], decode: fn(Reader) -> Result<T>) -> Result<Vec<T>> {
    let mut reader = Reader(body);
    reader.take(8)?;
    let mut items = Vec::new();
    while !reader.is_empty() {
        let mut record = reader.record(0)?;
        record.take(2)?;
        items.push(decode(record)?);
    }
    Ok(items)
}

/// The numbers and names in one part of a listing of ports.
pub(super) fn decode_ports(body: &[u8]) -> Result<Vec<(OfPort, Vec<u8>)>> {
    let (mut reader, mut ports) = (Reader(body), Vec::new());
    reader.take(8)?;
    while !reader.is_empty() {
        let mut port = reader.record(4)?;
        let (number, _length_and_mac, name) = (port.u32()?, port.take(12)?, port.take(16)?);
        ports.push((OfPort(number), name.iter().copied().take_while(|&byte| byte != 0).collect()));
    }
    Ok(ports)
}

pub(super) fn decode_flow(mut record: Reader) -> Result<Flow> {
    let (table, _padding_and_age) = (record.u8()?, record.take(9)?);
    let (priority, idle_timeout, hard_timeout) = (record.u16()?, record.u16()?, record.u16()?);
    let (_flags, cookie, _counters) = (record.take(6)?, record.u64()?, record.take(16)?);
    let matches = Match::decode(&mut record)?;
    Ok(Flow { table, priority, matches, actions: decode_instructions(record)?, cookie, idle_timeout, hard_timeout })
}

/// `None` for the notes that stand for our own changes, and for pauses, after which the switch catches up by itself.
pub(super) fn decode_event(mut record: Reader) -> Result<Option<FlowEvent>> {
    let event = match record.u16()? {
        0 | 1 | 3 => FlowEvent::Set,
        2 => FlowEvent::Removed,
        _ => return Ok(None),
    };
    let (table, _reason) = (record.u8()?, record.u8()?);
    let (idle_timeout, hard_timeout, priority) = (record.u16()?, record.u16()?, record.u16()?);
    let (_padding, cookie) = (record.take(4)?, record.u64()?);
    let matches = Match::decode(&mut record)?;
    let actions = decode_instructions(record)?;
    Ok(Some(event(Flow { table, priority, matches, actions, cookie, idle_timeout, hard_timeout })))
}

pub(super) fn decode_group(mut record: Reader) -> Result<Group> {
    use GroupKind::*;
    let (kind, _padding, id) = (record.u8()?, record.u8()?, record.u32()?);
    let kind = *[All, Select, Indirect, FastFailover].get(usize::from(kind)).ok_or(Error::Malformed("group type"))?;
    let mut buckets = Vec::new();
    while !record.is_empty() {
        let mut bucket = record.record(0)?;
        let (_length, weight, watch, _group) = (bucket.u16()?, bucket.u16()?, bucket.u32()?, bucket.take(8)?);
        let watch = (watch != ANY).then_some(OfPort(watch));
        buckets.push(Bucket { weight, watch, actions: decode_actions(bucket)? });
    }
    Ok(Group { id, kind, buckets })
}

/// Reads a meter by its first band.
pub(super) fn decode_meter(mut record: Reader) -> Result<Meter> {
    let (flags, id) = (record.u16()?, record.u32()?);
    let unit = if flags & METER_PACKETS == 0 { MeterUnit::Kilobits } else { MeterUnit::Packets };
    if record.is_empty() {
        return Ok(Meter { id, unit, rate: 0, burst: 0 });
    }
    let (_band, rate, burst) = (record.u32()?, record.u32()?, record.u32()?);
    Ok(Meter { id, unit, rate, burst: if flags & METER_BURST == 0 { 0 } else { burst } })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Ct, Field, Learn, LearnSpec, Source, Zone};

    /// A flow with nested and variable-length parts, laid out as a dump has it after the record's length.
    fn dumped_flow() -> Vec<u8> {
        let specs = vec![LearnSpec::Load(Field::TunId.all(), Source::Value(7)), LearnSpec::Output(Field::InPort.all())];
        let actions =
            [Ct::commit(Zone::Fixed(1), Some(1)), Learn { specs, ..Learn::default() }.into(), Action::Goto(9)];
        let mut bytes = vec![0; 46];
        Match::new().vlan(5).multicast().icmpv6_type(135).encode(&mut bytes);
        encode_instructions(&actions, &mut bytes);
        assert_eq!(decode_flow(Reader(&bytes)).unwrap().actions, actions);
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn damaged_records_decode_or_fail_without_panic(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            cut in 0usize..300,
        ) {
            let mut bytes = dumped_flow();
            for (place, byte) in damage.iter() {
                *place.get_mut(&mut bytes) = *byte;
            }
            bytes.truncate(cut);
            let _ = decode_flow(Reader(&bytes)).map(|flow| flow.to_string());
            let _ = decode_event(Reader(bytes.get(24..).unwrap_or_default())).map(|event| format!("{event:?}"));
            let _ = (decode_group(Reader(&bytes)), decode_meter(Reader(&bytes)), records(&bytes, decode_flow));
        }
    }
}
