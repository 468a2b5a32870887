//! What a flow does with a packet.

use std::fmt;

use isospin_model::Mac;

use super::{
    field::{Bits, Field, OfPort},
    matching::VLAN_PRESENT,
    wire::hex,
};

/// One step, as `ovs-actions(7)` describes it. A flow without any drops its packets.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Drops what exceeds a meter. Only as a flow's first action.
    Meter(u32),
    Output(OfPort),
    /// Outputs to the port whose number is in these bits.
    OutputField(Bits),
    /// Outputs no more than the first `length` bytes. The port's number must fit in 16 bits.
    OutputTruncated {
        port: OfPort,
        length: u32,
    },
    Group(u32),
    SetQueue(u32),
    PushVlan,
    /// The switch insists that the flow matches tagged frames only.
    PopVlan,
    DecTtl,
    /// Sets a field to a big-endian value; see [`Action::set`].
    SetField(Field, [u8; 16]),
    Load(u64, Bits),
    Move {
        from: Bits,
        to: Bits,
    },
    /// Looks the packet up in a table, then carries on with the next action.
    Resubmit(u8),
    /// Satisfies `clause`, counted from 1, of the `clauses` that make up conjunction `id`.
    Conjunction {
        id: u32,
        clause: u8,
        clauses: u8,
    },
    Ct(Box<Ct>),
    CtClear,
    /// Sets the bit `result` if the frame is longer than `length`, and clears it otherwise.
    CheckLarger {
        length: u16,
        result: Bits,
    },
    /// Applies these actions to a copy of the packet and its registers. None of them is a `Clone` itself.
    Clone(Vec<Action>),
    Learn(Box<Learn>),
    Controller(Box<ToController>),
    /// Continues in a later table. Only as a flow's last action.
    Goto(u8),
    /// An action that we do not know, as the switch sent it.
    Opaque(Box<[u8]>),
    /// An instruction that we do not know, as the switch sent it.
    OpaqueInstruction(Box<[u8]>),
}

impl Action {
    /// Ordinary MAC-learning, VLAN-aware switching.
    pub const fn normal() -> Self {
        Self::Output(OfPort::NORMAL)
    }

    /// Sets a whole field.
    pub fn set(field: Field, value: impl Into<u128>) -> Self {
        Self::SetField(field, (value.into() & field.full_mask()).to_be_bytes())
    }

    /// Sets a field that holds a MAC address.
    pub fn set_mac(field: Field, mac: Mac) -> Self {
        Self::set(field, u64::from(mac))
    }

    /// Sets register `number`, 0 to 7.
    pub fn set_reg(number: u8, value: u32) -> Self {
        Self::set(Field::reg(number), value)
    }

    /// Changes the VLAN of a frame that was matched as tagged, or that follows [`Action::PushVlan`].
    pub fn set_vlan(id: u16) -> Self {
        Self::set(Field::VlanVid, VLAN_PRESENT | id)
    }

    /// Sets the key for output to a tunnel.
    pub fn set_tun_id(key: impl Into<u64>) -> Self {
        Self::set(Field::TunId, key.into())
    }

    /// Copies one whole field to another.
    pub fn copy(from: Field, to: Field) -> Self {
        Self::Move { from: from.all(), to: to.all() }
    }

    /// The value that this action sets the whole of `field` to, if it does.
    pub fn value_set(&self, field: Field) -> Option<u128> {
        match *self {
            Self::SetField(target, value) if target == field => Some(u128::from_be_bytes(value)),
            Self::Load(value, target) if target == field.all() => Some(value.into()),
            _ => None,
        }
    }
}

/// Sends a copy of the packet to the connections that have [asked for it](crate::OpenFlow::packet_ins).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ToController {
    /// Not 0, which every connection has at first.
    pub id: u16,
    /// Not empty.
    pub userdata: Vec<u8>,
    /// Drops the copies that exceed it, and never the packet. If it is missing as the flow is added, there is no limit.
    pub meter: u32,
}

/// Where a `ct` action finds its connection tracking zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Zone {
    Fixed(u16),
    /// Sixteen bits of a field.
    From(Bits),
}

/// A pass through the connection tracker.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ct {
    pub zone: Zone,
    pub commit: bool,
    /// With `commit`: first ends the connection to which the packet would be a reply.
    pub force: bool,
    /// Where the tracked copy of the packet continues.
    pub table: Option<u8>,
    /// Changes to `ct_mark` and `ct_label`, with `commit`.
    pub exec: Vec<Action>,
}

impl Ct {
    /// Looks the packet's connection up and continues in `table`.
    pub fn lookup(zone: Zone, table: u8) -> Action {
        Action::Ct(Box::new(Self { zone, commit: false, force: false, table: Some(table), exec: Vec::new() }))
    }

    /// Records the packet's connection, with `mark` if there is one.
    pub fn commit(zone: Zone, mark: Option<u32>) -> Action {
        let exec = mark.map(|mark| Action::set(Field::CtMark, mark)).into_iter().collect();
        Action::Ct(Box::new(Self { zone, commit: true, force: false, table: None, exec }))
    }

    /// Records the packet as the first of its connection, if it can be that, in place of the one that it answers.
    pub fn force(zone: Zone) -> Action {
        Action::Ct(Box::new(Self { zone, commit: true, force: true, table: None, exec: Vec::new() }))
    }
}

/// The template of a flow that the switch adds by itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Learn {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    /// Whether the learned flows go when the last flow that learns with this table and cookie goes.
    pub delete_learned: bool,
    /// The most flows that the table may learn with this cookie; 0 for any number.
    pub limit: u32,
    pub specs: Vec<LearnSpec>,
}

impl From<Learn> for Action {
    fn from(learn: Learn) -> Self {
        Self::Learn(Box::new(learn))
    }
}

/// One condition or action of a learned flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LearnSpec {
    Match(Bits, Source),
    Load(Bits, Source),
    /// Outputs to the port that these bits of the learning packet name.
    Output(Bits),
}

/// Where a learned flow gets a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// From the packet that causes the learning.
    Field(Bits),
    Value(u64),
}

/// Prints a list of actions.
pub(super) struct Actions<'a>(pub(super) &'a [Action]);

impl fmt::Display for Actions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("drop") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|action| write!(f, ",{action}"))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meter(id) => write!(f, "meter:{id}"),
            Self::Output(port @ (OfPort::IN_PORT | OfPort::NORMAL | OfPort::LOCAL)) => write!(f, "{port}"),
            Self::Output(port) => write!(f, "output:{port}"),
            Self::OutputField(bits) => write!(f, "output:{bits}"),
            Self::OutputTruncated { port, length } => write!(f, "output(port={port},max_len={length})"),
            Self::Group(id) => write!(f, "group:{id}"),
            Self::SetQueue(id) => write!(f, "set_queue:{id}"),
            Self::PushVlan => f.write_str("push_vlan:0x8100"),
            Self::PopVlan => f.write_str("pop_vlan"),
            Self::DecTtl => f.write_str("dec_ttl"),
            Self::SetField(field, value) => {
                write!(f, "set_field:{}->{field}", field.show(u128::from_be_bytes(*value), field.full_mask()))
            }
            Self::Load(value, bits) => write!(f, "load:{value:#x}->{bits}"),
            Self::Move { from, to } => write!(f, "move:{from}->{to}"),
            Self::Resubmit(table) => write!(f, "resubmit(,{table})"),
            Self::Conjunction { id, clause, clauses } => write!(f, "conjunction({id},{clause}/{clauses})"),
            Self::Ct(ct) => write!(f, "ct({ct})"),
            Self::CtClear => f.write_str("ct_clear"),
            Self::CheckLarger { length, result } => write!(f, "check_pkt_larger({length})->{result}"),
            Self::Clone(actions) => write!(f, "clone({})", Actions(actions)),
            Self::Learn(learn) => write!(f, "learn({learn})"),
            Self::Controller(to) => {
                let userdata = Vec::from_iter(to.userdata.chunks(1).map(hex)).join(".");
                write!(f, "controller(id={},userdata={userdata},meter_id={})", to.id, to.meter)
            }
            Self::Goto(table) => write!(f, "goto_table:{table}"),
            Self::Opaque(bytes) | Self::OpaqueInstruction(bytes) => write!(f, "opaque({})", hex(bytes)),
        }
    }
}

impl fmt::Display for Ct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.commit {
            f.write_str("commit,")?;
        }
        if self.force {
            f.write_str("force,")?;
        }
        if let Some(table) = self.table {
            write!(f, "table={table},")?;
        }
        match self.zone {
            Zone::Fixed(zone) => write!(f, "zone={zone}")?,
            Zone::From(bits) => write!(f, "zone={bits}")?,
        }
        if self.exec.is_empty() { Ok(()) } else { write!(f, ",exec({})", Actions(&self.exec)) }
    }
}

impl fmt::Display for Learn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={},priority={},cookie={:#x}", self.table, self.priority, self.cookie)?;
        write_timeouts(f, self.idle_timeout, self.hard_timeout)?;
        if self.delete_learned {
            f.write_str(",delete_learned")?;
        }
        if self.limit != 0 {
            write!(f, ",limit={}", self.limit)?;
        }
        self.specs.iter().try_for_each(|spec| match spec {
            LearnSpec::Match(bits, source) => write!(f, ",{bits}={source}"),
            LearnSpec::Load(bits, source) => write!(f, ",load:{source}->{bits}"),
            LearnSpec::Output(bits) => write!(f, ",output:{bits}"),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(bits) => write!(f, "{bits}"),
            Self::Value(value) => write!(f, "{value:#x}"),
        }
    }
}

pub(super) fn write_timeouts(f: &mut fmt::Formatter<'_>, idle: u16, hard: u16) -> fmt::Result {
    let set = [("idle", idle), ("hard", hard)].into_iter().filter(|&(_, seconds)| seconds != 0);
    set.into_iter().try_for_each(|(kind, seconds)| write!(f, ",{kind}_timeout={seconds}"))
}
