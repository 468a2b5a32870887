//! Packets that flows send to a controller, in Open vSwitch's format, which has room for the flow's `userdata`.

use bytes::BufMut;

use super::{
    message::{HEADER, kind, message},
    wire::{NICIRA, Reader, Writer},
};
use crate::Result;

const SET_FORMAT: u32 = 16;
const SET_CONTROLLER_ID: u32 = 20;
const PACKET_IN2: u32 = 30;

const PACKET: u16 = 0;
const USERDATA: u16 = 7;

/// Up to the header of a packet-in's first property, which is the packet.
const PREAMBLE: usize = HEADER + 12;

/// What an [`Action::Controller`](crate::Action::Controller) has sent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PacketIn {
    /// The start of the Ethernet frame: at most [`PacketIn::LONGEST_FRAME`] bytes.
    pub frame: Vec<u8>,
    pub userdata: Vec<u8>,
}

impl PacketIn {
    /// The switch sends whole frames, whatever a flow asks for. Only their headers are kept.
    pub const LONGEST_FRAME: usize = 256;

    /// `None` if the experimenter message is of another kind.
    pub(super) fn decode(body: &[u8]) -> Result<Option<Self>> {
        let mut reader = Reader(body);
        if (reader.u32()?, reader.u32()?) != (NICIRA, PACKET_IN2) {
            return Ok(None);
        }
        let mut packet = Self::default();
        while !reader.is_empty() {
            match reader.property()? {
                (PACKET, Reader(frame)) => packet.frame = frame[..frame.len().min(Self::LONGEST_FRAME)].to_vec(),
                (USERDATA, Reader(userdata)) => packet.userdata = userdata.to_vec(),
                _ => {}
            }
        }
        Ok(Some(packet))
    }
}

/// The length of the experimenter message that `input` begins with, or `None` until enough of it has come.
///
/// With a frame of nearly 64 kB, which a guest can send in fragments, the length in the header overflows.
pub(super) fn true_length(input: &[u8], stated: usize) -> Option<usize> {
    let mut reader = Reader(input.get(HEADER..)?);
    if (reader.u32().ok()?, reader.u32().ok()?) != (NICIRA, PACKET_IN2) {
        return Some(stated);
    }
    let (_kind, property_length) = (reader.u16().ok()?, usize::from(reader.u16().ok()?));
    let has_overflowed = stated < PREAMBLE - 4 + property_length;
    Some(if has_overflowed { stated + (1 << 16) } else { stated })
}

/// Asks for the packets that are sent to `controller`, and for no other asynchronous message.
pub(super) fn subscribe(out: &mut Vec<u8>, xid: u32, controller: u16) {
    const SECOND_NICIRA_FORMAT: u32 = 2;
    const SENT_BY_AN_ACTION: u32 = 1 << 1;
    // The masks of a connection that is not a secondary controller's.
    const PACKET_INS: u16 = 1;
    const PORT_STATUS: u16 = 3;
    const REMOVED_FLOWS: u16 = 5;
    message(out, kind::EXPERIMENTER, xid, |out| {
        for word in [NICIRA, SET_FORMAT, SECOND_NICIRA_FORMAT] {
            out.put_u32(word);
        }
    });
    message(out, kind::EXPERIMENTER, xid, |out| {
        out.put_u32(NICIRA);
        out.put_u32(SET_CONTROLLER_ID);
        out.put_u64(controller.into());
    });
    // `SET_CONFIG` would turn them on too, but it also sets how the whole bridge handles fragments.
    message(out, kind::SET_ASYNC, xid, |out| {
        for (messages, reasons) in [(PACKET_INS, SENT_BY_AN_ACTION), (PORT_STATUS, 0), (REMOVED_FLOWS, 0)] {
            out.property(messages, |out| out.put_u32(reasons));
        }
    });
}
