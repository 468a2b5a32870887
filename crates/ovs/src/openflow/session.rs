//! Sorting what a bridge sends: answers to their callers, flow events to the monitor, packets to their
//! subscriber, echoes back.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::{BufMut, Bytes, BytesMut};
use tokio::sync::{mpsc, oneshot};

use super::{
    flow::FlowEvent,
    message::{self, HEADER, Version, kind, multipart},
    packet_in::{self, PacketIn},
    refusal::Refusal,
    wire::Reader,
};
use crate::{Error, Result, link::Protocol};

/// Consecutive transaction ids, the last of which goes to a barrier.
#[derive(Clone, Copy)]
pub(super) struct Xids {
    first: u32,
    count: u32,
}

impl Xids {
    pub(super) fn nth(self, index: usize) -> u32 {
        self.first + index as u32
    }

    pub(super) fn barrier(self) -> u32 {
        self.first + self.count
    }
}

/// All that the switch said about some requests before it answered their barrier.
#[derive(Default)]
pub(super) struct Answers {
    /// With the position of the refused request's id among its [`Xids`].
    pub(super) refusals: Vec<(usize, Refusal)>,
    pub(super) parts: Vec<Bytes>,
}

struct Exchange {
    xids: Xids,
    answers: Answers,
    caller: oneshot::Sender<Answers>,
}

pub(super) struct Subscriber {
    pub(super) events: mpsc::Sender<FlowEvent>,
    pub(super) missed: Arc<AtomicBool>,
}

#[derive(Default)]
pub(super) struct Session {
    pub(super) version: Version,
    last_xid: u32,
    exchanges: Vec<Exchange>,
    pub(super) subscriber: Option<Subscriber>,
    /// The switch has been asked for its one monitor, and has not refused.
    pub(super) is_monitoring: bool,
    pub(super) packet_ins: Option<mpsc::Sender<PacketIn>>,
}

impl Session {
    pub(super) fn new(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    /// Ids for `count` requests and a barrier. Id 0 is left to the messages that answer nothing.
    pub(super) fn reserve(&mut self, count: usize) -> Xids {
        let count = count as u32;
        let xids = Xids { first: self.last_xid.checked_add(count + 1).map_or(1, |_| self.last_xid + 1), count };
        self.last_xid = xids.barrier();
        xids
    }

    pub(super) fn expect(&mut self, xids: Xids) -> oneshot::Receiver<Answers> {
        let (caller, answers) = oneshot::channel();
        self.exchanges.push(Exchange { xids, answers: Answers::default(), caller });
        answers
    }

    fn handle(&mut self, version: u8, kind: u8, xid: u32, body: Bytes, output: &mut Vec<u8>) -> Result<()> {
        let awaited = self.exchanges.iter().position(|open| (open.xids.first..=open.xids.barrier()).contains(&xid));
        match (kind, awaited) {
            (kind::HELLO, _) if !offers(self.version, version, &body) => {
                let reason = format!("the bridge's protocols do not include {}", self.version.protocol());
                return Err(Error::Refused { what: self.version.greeting().to_owned(), reason });
            }
            (kind::ECHO_REQUEST, _) => output.extend(self.echo(kind::ECHO_REPLY, xid, &body)),
            (kind::MULTIPART_REPLY, _) if body.starts_with(&multipart::MONITOR.to_be_bytes()) => {
                message::records(&body, message::decode_event)?
                    .into_iter()
                    .flatten()
                    .for_each(|event| self.tell(event));
            }
            (kind::EXPERIMENTER, _) => {
                if let Some(subscriber) = &self.packet_ins
                    && let Some(packet) = PacketIn::decode(&body)?
                {
                    _ = subscriber.try_send(packet);
                }
            }
            (kind::MULTIPART_REPLY, Some(index)) => self.exchanges[index].answers.parts.push(body),
            (kind::ERROR, Some(index)) => {
                let Exchange { xids, answers, .. } = &mut self.exchanges[index];
                answers.refusals.push(((xid - xids.first) as usize, Refusal::decode(&body)));
            }
            (kind::BARRIER_REPLY, Some(index)) => {
                let exchange = self.exchanges.remove(index);
                let _ = exchange.caller.send(exchange.answers);
            }
            _ => {}
        }
        Ok(())
    }

    fn echo(&self, kind: u8, xid: u32, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        message::message(&mut out, kind, xid, |out| out.put_slice(body));
        self.version.stamp(&mut out);
        out
    }

    fn tell(&self, event: FlowEvent) {
        if let Some(subscriber) = &self.subscriber
            && subscriber.events.try_send(event).is_err()
        {
            subscriber.missed.store(true, Ordering::Relaxed);
        }
    }
}

fn offers(ours: Version, highest: u8, elements: &[u8]) -> bool {
    let mut elements = Reader(elements);
    match (elements.u16(), elements.u16(), elements.u32()) {
        (Ok(1), Ok(_), Ok(bitmap)) => bitmap >> ours as u8 & 1 == 1,
        _ => highest >= ours as u8,
    }
}

impl Protocol for Session {
    fn receive(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<()> {
        while input.len() >= HEADER {
            let mut header = Reader(input);
            let (version, kind, mut length, xid) =
                (header.u8()?, header.u8()?, usize::from(header.u16()?), header.u32()?);
            if kind == kind::EXPERIMENTER && self.packet_ins.is_some() {
                let Some(whole) = packet_in::true_length(input, length) else { break };
                length = whole;
            }
            if length < HEADER {
                return Err(Error::Malformed("OpenFlow message, shorter than its header"));
            }
            if input.len() < length {
                break;
            }
            let body = input.split_to(length).freeze().slice(HEADER..);
            self.handle(version, kind, xid, body, output)?;
        }
        Ok(())
    }

    fn probe(&self) -> Vec<u8> {
        self.echo(kind::ECHO_REQUEST, 0, &[])
    }

    fn close(&mut self) {
        self.subscriber = None;
        self.packet_ins = None;
    }
}
