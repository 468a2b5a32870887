//! Actions and instructions on the wire.

use bytes::BufMut;

use super::{
    action::{Action, Ct, Learn, LearnSpec, Source, ToController, Zone},
    field::{Bits, Field, HAS_MASK, OfPort},
    wire::{NICIRA, Reader, Writer},
};
use crate::Result;

mod instruction {
    pub const GOTO_TABLE: u16 = 1;
    pub const APPLY_ACTIONS: u16 = 4;
    pub const METER: u16 = 6;
}

const OUTPUT: u16 = 0;
const PUSH_VLAN: u16 = 17;
const POP_VLAN: u16 = 18;
const SET_QUEUE: u16 = 21;
const GROUP: u16 = 22;
const DEC_TTL: u16 = 24;
const SET_FIELD: u16 = 25;
const EXPERIMENTER: u16 = 0xffff;

const NX_MOVE: u16 = 6;
const NX_LOAD: u16 = 7;
const NX_RESUBMIT_TABLE: u16 = 14;
const NX_OUTPUT_FIELD: u16 = 15;
const NX_LEARN: u16 = 16;
const NX_CONJUNCTION: u16 = 34;
const NX_CT: u16 = 35;
const NX_CONTROLLER: u16 = 37;
const NX_OUTPUT_TRUNCATED: u16 = 39;
const NX_CLONE: u16 = 42;
const NX_CT_CLEAR: u16 = 43;
const NX_LIMITED_LEARN: u16 = 45;
const NX_CHECK_LARGER: u16 = 49;

const CONTROLLER_ID: u16 = 1;
const CONTROLLER_USERDATA: u16 = 3;
const CONTROLLER_METER: u16 = 5;

const DOT1Q: u16 = 0x8100;
const SAME_IN_PORT: u16 = 0xfff8;
const NO_TABLE: u8 = 0xff;
const DELETE_LEARNED: u16 = 2;

const SPEC_WIDTH: u16 = 0x3ff;
const SPEC_FROM_VALUE: u16 = 1 << 13;
const SPEC_KIND: u16 = 3 << 11;
const SPEC_MATCH: u16 = 0;
const SPEC_LOAD: u16 = 1 << 11;
const SPEC_OUTPUT: u16 = 2 << 11;

/// Writes a flow's actions, wrapping each run of ordinary ones in an instruction.
pub(crate) fn encode_instructions(actions: &[Action], out: &mut Vec<u8>) {
    let ordinary =
        |action: &Action| !matches!(action, Action::Meter(_) | Action::Goto(_) | Action::OpaqueInstruction(_));
    for run in actions.chunk_by(|a, b| ordinary(a) && ordinary(b)) {
        match &run[0] {
            Action::Meter(id) => out.record(instruction::METER, |out| out.put_u32(*id)),
            Action::Goto(table) => out.record(instruction::GOTO_TABLE, |out| out.put_u8(*table)),
            Action::OpaqueInstruction(bytes) => out.put_slice(bytes),
            _ => out.record(instruction::APPLY_ACTIONS, |out| {
                out.zeros(4);
                encode_actions(run, out);
            }),
        }
    }
}

pub(super) fn encode_actions(actions: &[Action], out: &mut Vec<u8>) {
    for action in actions.iter() {
        encode(action, out);
    }
}

fn encode(action: &Action, out: &mut Vec<u8>) {
    match action {
        Action::Output(port) => out.record(OUTPUT, |out| {
            out.put_u32(port.0);
            out.zeros(8);
        }),
        Action::Group(id) => out.record(GROUP, |out| out.put_u32(*id)),
        Action::SetQueue(id) => out.record(SET_QUEUE, |out| out.put_u32(*id)),
        Action::PushVlan => out.record(PUSH_VLAN, |out| out.put_u16(DOT1Q)),
        Action::PopVlan => out.record(POP_VLAN, |_| {}),
        Action::DecTtl => out.record(DEC_TTL, |_| {}),
        Action::SetField(field, value) => out.record(SET_FIELD, |out| {
            out.put_u32(field.header(false));
            out.put_slice(&value[16 - field.bytes()..]);
        }),
        Action::OutputField(bits) => nicira(out, NX_OUTPUT_FIELD, |out| {
            out.put_u16(bits.packed());
            out.put_u32(bits.field.header(false));
            out.put_u16(u16::MAX);
        }),
        Action::OutputTruncated { port, length } => nicira(out, NX_OUTPUT_TRUNCATED, |out| {
            out.put_u16(port.0 as u16);
            out.put_u32(*length);
        }),
        Action::Clone(actions) => nicira(out, NX_CLONE, |out| {
            out.zeros(6);
            encode_actions(actions, out);
        }),
        Action::Load(value, bits) => nicira(out, NX_LOAD, |out| {
            out.put_u16(bits.packed());
            out.put_u32(bits.field.header(false));
            out.put_u64(*value);
        }),
        Action::Move { from, to } => nicira(out, NX_MOVE, |out| {
            for number in [from.width, from.offset, to.offset] {
                out.put_u16(number);
            }
            out.put_u32(from.field.header(false));
            out.put_u32(to.field.header(false));
        }),
        Action::Resubmit(table) => nicira(out, NX_RESUBMIT_TABLE, |out| {
            out.put_u16(SAME_IN_PORT);
            out.put_u8(*table);
        }),
        Action::Conjunction { id, clause, clauses } => nicira(out, NX_CONJUNCTION, |out| {
            out.put_slice(&[clause.wrapping_sub(1), *clauses]);
            out.put_u32(*id);
        }),
        Action::Ct(ct) => nicira(out, NX_CT, |out| encode_ct(ct, out)),
        Action::CtClear => nicira(out, NX_CT_CLEAR, |_| {}),
        Action::CheckLarger { length, result } => nicira(out, NX_CHECK_LARGER, |out| {
            out.put_u16(*length);
            out.put_u16(result.offset);
            out.put_u32(result.field.header(false));
        }),
        Action::Learn(learn) if learn.limit != 0 => nicira(out, NX_LIMITED_LEARN, |out| encode_learn(learn, out)),
        Action::Learn(learn) => nicira(out, NX_LEARN, |out| encode_learn(learn, out)),
        Action::Controller(to) => nicira(out, NX_CONTROLLER, |out| {
            out.zeros(6);
            out.property(CONTROLLER_ID, |out| out.put_u16(to.id));
            out.property(CONTROLLER_USERDATA, |out| out.put_slice(&to.userdata));
            out.property(CONTROLLER_METER, |out| out.put_u32(to.meter));
        }),
        Action::Opaque(bytes) => out.put_slice(bytes),
        // An instruction among actions: an extension that does not exist has the switch refuse it.
        Action::Meter(_) | Action::Goto(_) | Action::OpaqueInstruction(_) => nicira(out, u16::MAX, |_| {}),
    }
}

fn nicira(out: &mut Vec<u8>, subtype: u16, body: impl FnOnce(&mut Vec<u8>)) {
    out.record(EXPERIMENTER, |out| {
        out.put_u32(NICIRA);
        out.put_u16(subtype);
        body(out);
    });
}

fn encode_ct(ct: &Ct, out: &mut Vec<u8>) {
    let (source, zone) = match ct.zone {
        Zone::Fixed(zone) => (0, zone),
        Zone::From(bits) => (bits.field.header(false), bits.packed()),
    };
    out.put_u16(u16::from(ct.commit) | u16::from(ct.force) << 1);
    out.put_u32(source);
    out.put_u16(zone);
    out.put_u8(ct.table.unwrap_or(NO_TABLE));
    out.zeros(5);
    encode_actions(&ct.exec, out);
}

fn encode_learn(learn: &Learn, out: &mut Vec<u8>) {
    for number in [learn.idle_timeout, learn.hard_timeout, learn.priority] {
        out.put_u16(number);
    }
    out.put_u64(learn.cookie);
    out.put_u16(if learn.delete_learned { DELETE_LEARNED } else { 0 });
    out.put_u8(learn.table);
    out.zeros(5);
    if learn.limit != 0 {
        out.put_u32(learn.limit);
        out.zeros(4);
    }
    let put_bits = |out: &mut Vec<u8>, bits: Bits| {
        out.put_u32(bits.field.header(false));
        out.put_u16(bits.offset);
    };
    for spec in &learn.specs {
        let (kind, width, source, target) = match *spec {
            LearnSpec::Match(target, source) => (SPEC_MATCH, target.width, source, Some(target)),
            LearnSpec::Load(target, source) => (SPEC_LOAD, target.width, source, Some(target)),
            LearnSpec::Output(source) => (SPEC_OUTPUT, source.width, Source::Field(source), None),
        };
        match source {
            Source::Field(bits) => {
                out.put_u16(kind | width);
                put_bits(out, bits);
            }
            Source::Value(value) => {
                out.put_u16(kind | width | SPEC_FROM_VALUE);
                out.uint(value.into(), value_bytes(width).min(16));
            }
        }
        if let Some(bits) = target {
            put_bits(out, bits);
        }
    }
}

fn value_bytes(width: u16) -> usize {
    usize::from(width.div_ceil(16)) * 2
}

pub(crate) fn decode_instructions(mut reader: Reader) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    while !reader.is_empty() {
        let whole = reader.record(2)?;
        let mut body = whole;
        let (kind, _length) = (body.u16()?, body.u16()?);
        match kind {
            instruction::GOTO_TABLE => actions.push(Action::Goto(body.u8()?)),
            instruction::METER => actions.push(Action::Meter(body.u32()?)),
            instruction::APPLY_ACTIONS => {
                body.take(4)?;
                actions.extend(decode_actions(body)?);
            }
            _ => actions.push(Action::OpaqueInstruction(whole.0.into())),
        }
    }
    Ok(actions)
}

pub(super) fn decode_actions(reader: Reader) -> Result<Vec<Action>> {
    decode_list(reader, Nesting::Outermost)
}

/// Bounds the recursion: a `clone` within anything, and a `ct` within a `ct`, stay opaque.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nesting {
    Outermost,
    InClone,
    InCt,
}

fn decode_list(mut reader: Reader, nesting: Nesting) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    while !reader.is_empty() {
        let whole = reader.record(2)?;
        actions.push(decode(whole, nesting).unwrap_or_else(|| Action::Opaque(whole.0.into())));
    }
    Ok(actions)
}

/// `None` for an action that [`Action`] cannot hold without loss.
fn decode(mut body: Reader, nesting: Nesting) -> Option<Action> {
    let (kind, _length) = (body.u16().ok()?, body.u16().ok()?);
    Some(match kind {
        OUTPUT => {
            let (port, controller_bytes) = (body.u32().ok()?, body.u16().ok()?);
            (controller_bytes == 0).then_some(Action::Output(OfPort(port)))?
        }
        GROUP => Action::Group(body.u32().ok()?),
        SET_QUEUE => Action::SetQueue(body.u32().ok()?),
        PUSH_VLAN if body.u16().ok()? == DOT1Q => Action::PushVlan,
        POP_VLAN => Action::PopVlan,
        DEC_TTL => Action::DecTtl,
        SET_FIELD => {
            let field = Field::from_header(body.u32().ok().filter(|header| header & HAS_MASK == 0)?)?;
            Action::set(field, body.uint(field.bytes()).ok()?)
        }
        EXPERIMENTER if body.u32().ok()? == NICIRA => decode_nicira(body, nesting).ok()??,
        _ => return None,
    })
}

fn decode_nicira(mut body: Reader, nesting: Nesting) -> Result<Option<Action>> {
    Ok(match body.u16()? {
        NX_MOVE => {
            let (width, from_offset, to_offset) = (body.u16()?, body.u16()?, body.u16()?);
            let fields = Field::from_header(body.u32()?).zip(Field::from_header(body.u32()?));
            fields.map(|(from, to)| Action::Move { from: from.bits(from_offset, width), to: to.bits(to_offset, width) })
        }
        NX_LOAD => {
            let (packed, header, value) = (body.u16()?, body.u32()?, body.u64()?);
            Bits::unpack(header, packed).map(|bits| Action::Load(value, bits))
        }
        NX_OUTPUT_FIELD => {
            let (packed, header) = (body.u16()?, body.u32()?);
            Bits::unpack(header, packed).map(Action::OutputField)
        }
        NX_RESUBMIT_TABLE if body.u16()? == SAME_IN_PORT => Some(Action::Resubmit(body.u8()?)),
        NX_CONJUNCTION => {
            Some(Action::Conjunction { clause: body.u8()?.wrapping_add(1), clauses: body.u8()?, id: body.u32()? })
        }
        NX_OUTPUT_TRUNCATED => Some(Action::OutputTruncated { port: OfPort(body.u16()?.into()), length: body.u32()? }),
        NX_CLONE if nesting == Nesting::Outermost => {
            body.take(6)?;
            Some(Action::Clone(decode_list(body, Nesting::InClone)?))
        }
        NX_CT if nesting != Nesting::InCt => decode_ct(body)?.map(|ct| Action::Ct(Box::new(ct))),
        NX_CT_CLEAR => Some(Action::CtClear),
        NX_CHECK_LARGER => {
            let (length, offset) = (body.u16()?, body.u16()?);
            Field::from_header(body.u32()?).map(|field| Action::CheckLarger { length, result: field.bits(offset, 1) })
        }
        NX_CONTROLLER => decode_controller(body)?.map(|to| Action::Controller(Box::new(to))),
        NX_LEARN => decode_learn(body, false)?.map(Action::from),
        NX_LIMITED_LEARN => decode_learn(body, true)?.map(Action::from),
        _ => None,
    })
}

fn decode_controller(mut body: Reader) -> Result<Option<ToController>> {
    body.take(6)?;
    match [body.property()?, body.property()?, body.property()?] {
        [(CONTROLLER_ID, mut id), (CONTROLLER_USERDATA, userdata), (CONTROLLER_METER, mut meter)]
            if body.is_empty() =>
        {
            Ok(Some(ToController { id: id.u16()?, userdata: userdata.0.to_vec(), meter: meter.u32()? }))
        }
        _ => Ok(None),
    }
}

fn decode_ct(mut body: Reader) -> Result<Option<Ct>> {
    let (flags, source, zone, table) = (body.u16()?, body.u32()?, body.u16()?, body.u8()?);
    let helper = body.uint(5)?;
    let zone = if source == 0 { Some(Zone::Fixed(zone)) } else { Bits::unpack(source, zone).map(Zone::From) };
    let (table, exec) = ((table != NO_TABLE).then_some(table), decode_list(body, Nesting::InCt)?);
    let (commit, force) = (flags & 1 != 0, flags & 2 != 0);
    Ok(zone.filter(|_| flags <= 3 && helper == 0).map(|zone| Ct { zone, commit, force, table, exec }))
}

fn decode_learn(mut body: Reader, limited: bool) -> Result<Option<Learn>> {
    let (idle_timeout, hard_timeout, priority) = (body.u16()?, body.u16()?, body.u16()?);
    let (cookie, flags, table, fin_timeouts) = (body.u64()?, body.u16()?, body.u8()?, body.uint(5)?);
    if flags & !DELETE_LEARNED != 0 || fin_timeouts != 0 {
        return Ok(None);
    }
    // The limit is followed by the offset of a result bit, which no flag asked for.
    let limit = if limited { (body.u64()? >> 32) as u32 } else { 0 };
    let mut specs = Vec::new();
    while let Ok(header @ 1..) = body.u16() {
        let Some(spec) = decode_spec(header, &mut body) else { return Ok(None) };
        specs.push(spec);
    }
    Ok(Some(Learn { table, priority, cookie, idle_timeout, hard_timeout, delete_learned: flags != 0, limit, specs }))
}

fn decode_spec(header: u16, body: &mut Reader) -> Option<LearnSpec> {
    let width = header & SPEC_WIDTH;
    let bits = |body: &mut Reader| Some(Field::from_header(body.u32().ok()?)?.bits(body.u16().ok()?, width));
    let source = match header & SPEC_FROM_VALUE {
        0 => Source::Field(bits(body)?),
        _ if width > 128 => return None,
        _ => Source::Value(body.uint(value_bytes(width)).ok()?.try_into().ok()?),
    };
    match (header & SPEC_KIND, source) {
        (SPEC_MATCH, _) => Some(LearnSpec::Match(bits(body)?, source)),
        (SPEC_LOAD, _) => Some(LearnSpec::Load(bits(body)?, source)),
        (SPEC_OUTPUT, Source::Field(bits)) => Some(LearnSpec::Output(bits)),
        _ => None,
    }
}
