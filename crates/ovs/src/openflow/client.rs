//! The connection to one bridge.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::BufMut;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    sync::mpsc,
};

use super::{
    action::Action,
    conntrack::CtFilter,
    field::OfPort,
    flow::{Change, Flow, FlowEvent, Group, Meter},
    message::{self, BundleStep, MeterCommand, Version, kind, multipart},
    packet_in::{self, PacketIn},
    refusal::Refusal,
    session::{Answers, Session, Subscriber, Xids},
    wire::Reader,
};
use crate::{
    Error, Result, Timeouts,
    link::{self, Link},
};

const MONITOR_BACKLOG: usize = 4096;
const PACKET_BACKLOG: usize = 16_384;

/// What a bridge's flows see of IP fragments, as `ovs-ofctl set-frags` names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FragmentMode {
    /// Every fragment's ports and ICMP type read as 0.
    Normal = 0,
    /// A first fragment shows them.
    NxMatch = 3,
}

/// An OpenFlow 1.4 connection to a bridge, whose `protocols` must be empty or include `OpenFlow14`.
///
/// The switch closes it when the bridge is deleted or its `protocols` change.
#[derive(Clone)]
pub struct OpenFlow {
    link: Link<Session>,
}

impl OpenFlow {
    /// Connects to a bridge's management socket, such as `/run/openvswitch/br-int.mgmt`.
    pub async fn connect(socket: &Path, timeouts: Timeouts) -> Result<Self> {
        Self::connect_in(Version::V1_4, socket, timeouts).await
    }

    pub(super) async fn connect_in(version: Version, socket: &Path, timeouts: Timeouts) -> Result<Self> {
        let peer = socket.display().to_string();
        Self::greet(version, link::connect(&peer, timeouts, UnixStream::connect(socket)).await?, &peer, timeouts).await
    }

    /// Greets the bridge at the other end of `stream`, which errors call `peer`.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: &str,
        timeouts: Timeouts,
    ) -> Result<Self> {
        Self::greet(Version::V1_4, stream, peer, timeouts).await
    }

    async fn greet(
        version: Version,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: &str,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let switch = Self { link: Link::spawn(stream, peer, timeouts, Session::new(version)) };
        switch.request(version.greeting(), |out, _| message::hello(out, version)).await?;
        Ok(switch)
    }

    /// Waits for the connection to end, and says why it did.
    pub async fn closed(&self) -> Error {
        self.link.closed().await
    }

    /// Whether the connection is known to have ended.
    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    /// The same connection, with another deadline for the calls that are made through the result.
    pub fn with_timeouts(self, timeouts: Timeouts) -> Self {
        Self { link: self.link.with_timeouts(timeouts) }
    }

    /// The first 15 bytes of each port's name. The local port bears the bridge's.
    pub async fn ports(&self) -> Result<BTreeMap<OfPort, Vec<u8>>> {
        let request = |out: &mut _, xid| message::multipart_request(out, xid, multipart::PORTS, |_| {});
        let mut ports = BTreeMap::new();
        for part in self.request("list ports", request).await?.parts {
            ports.extend(message::decode_ports(&part)?);
        }
        Ok(ports)
    }

    /// Waits until the switch has dealt with all that was sent before.
    pub async fn barrier(&self) -> Result<()> {
        self.request("answer a barrier", |_, _| {}).await.map(drop)
    }

    /// Makes the changes to flows and groups, in order, as one atomic bundle, and waits for the switch to confirm it.
    ///
    /// After [`Error::Rejected`], whose `index` points into `changes`, no flow or group has changed.
    pub async fn commit(&self, changes: &[Change]) -> Result<()> {
        let rejected = |index: usize, reason: String| match changes.get(index) {
            Some(change) => Error::Rejected { index, what: change.to_string(), reason },
            None => Error::Refused { what: "commit a bundle".to_owned(), reason },
        };
        let accepted = |refusals: Vec<(usize, Refusal)>| {
            refusals.first().map_or(Ok(()), |&(index, refusal)| Err(rejected(index, refusal.describe())))
        };
        let xids = self.link.state().reserve(changes.len() + 1);
        let (bundle, control) = (xids.nth(0), xids.nth(changes.len()));
        let step = |step| {
            let mut out = Vec::new();
            message::bundle_step(&mut out, control, bundle, step);
            out
        };

        let mut filling = step(BundleStep::Open);
        let mut removals = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            let start = filling.len();
            message::bundle_add(&mut filling, xids.nth(index), bundle, change);
            if filling.len() - start > usize::from(u16::MAX) {
                return Err(rejected(index, "it does not fit in an OpenFlow message".to_owned()));
            }
            if let Change::RemoveMeter(id) = change {
                message::meter_mod(&mut removals, xids.nth(index), MeterCommand::Delete, *id, None);
            }
        }
        accepted(self.set_meters(changes, xids).await?)?;

        // The switch would commit whatever it accepted, so every addition is confirmed first.
        let refusals = self.exchange("take a bundle", xids, filling).await?.refusals;
        let last = if refusals.is_empty() { BundleStep::Commit } else { BundleStep::Discard };
        let outcome = self.exchange("commit a bundle", xids, step(last)).await?;
        accepted(refusals)?;
        accepted(outcome.refusals)?;

        if removals.is_empty() {
            Ok(())
        } else {
            accepted(self.exchange("remove meters", xids, removals).await?.refusals)
        }
    }

    /// The flows of one table, or of all.
    pub async fn flows(&self, table: Option<u8>) -> Result<Vec<Flow>> {
        self.flows_with_cookie(table, 0, 0).await
    }

    /// Those whose cookie equals `cookie` under `mask`. With a full mask the switch looks at no other flow.
    pub async fn flows_with_cookie(&self, table: Option<u8>, cookie: u64, mask: u64) -> Result<Vec<Flow>> {
        let request = |out: &mut Vec<u8>| message::flows_request(out, table, cookie, mask);
        self.dump("list flows", multipart::FLOWS, request, message::decode_flow).await
    }

    /// Every group.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        self.dump("list groups", multipart::GROUPS, |_| {}, message::decode_group).await
    }

    /// Every meter.
    pub async fn meters(&self) -> Result<Vec<Meter>> {
        let all_meters = |out: &mut Vec<u8>| out.put_u64(u64::from(u32::MAX) << 32);
        self.dump("list meters", multipart::METERS, all_meters, message::decode_meter).await
    }

    /// Reports changes to flows from now on. It needs Open vSwitch 3.0, and ends the connection's earlier monitor.
    ///
    /// Changes made through this connection are left out, except that a switch which fell behind, as a large bundle
    /// makes it, reports every flow set in the meantime. So compare an event with what you want before acting on it.
    pub async fn monitor(&self) -> Result<FlowMonitor> {
        let (events, queue) = mpsc::channel(MONITOR_BACKLOG);
        let missed = Arc::new(AtomicBool::new(false));
        self.link.state().subscriber = Some(Subscriber { events, missed: missed.clone() });
        let request =
            |out: &mut _, xid| message::multipart_request(out, xid, multipart::MONITOR, message::monitor_request);
        let was_monitoring = std::mem::replace(&mut self.link.state().is_monitoring, true);
        if !was_monitoring {
            self.request("monitor flows", request).await.inspect_err(|_| self.link.state().is_monitoring = false)?;
        }
        Ok(FlowMonitor { queue, missed })
    }

    /// The packets that flows send to `controller` from now on, until the connection ends. Those that are not taken in
    /// time are dropped.
    pub async fn packet_ins(&self, controller: u16) -> Result<mpsc::Receiver<PacketIn>> {
        let (subscriber, packets) = mpsc::channel(PACKET_BACKLOG);
        self.link.state().packet_ins = Some(subscriber);
        self.request("send packets", |out, xid| packet_in::subscribe(out, xid, controller)).await?;
        Ok(packets)
    }

    /// The mode outlasts this connection, but not ovs-vswitchd.
    pub async fn set_fragment_mode(&self, mode: FragmentMode) -> Result<()> {
        // The lower half asks for no packets to be sent to this connection.
        let body = |out: &mut Vec<u8>| out.put_u32((mode as u32) << 16);
        let request = |out: &mut _, xid| message::message(out, kind::SET_CONFIG, xid, body);
        self.request("set its handling of fragments", request).await.map(drop)
    }

    /// Makes the bridge's datapath forget tracked connections.
    pub async fn flush_conntrack(&self, filter: &CtFilter) -> Result<()> {
        let request = |out: &mut _, xid| message::message(out, kind::EXPERIMENTER, xid, |out| filter.encode(out));
        self.request("forget connections", request).await.map(drop)
    }

    /// Has the switch apply `actions` to an Ethernet frame.
    pub async fn packet_out(&self, frame: &[u8], actions: &[Action]) -> Result<()> {
        let request = |out: &mut _, xid| message::packet_out(out, xid, frame, actions);
        self.request("act on a frame", request).await.map(drop)
    }

    /// Adds the meters among `changes`, and modifies those that turn out to exist.
    async fn set_meters(&self, changes: &[Change], xids: Xids) -> Result<Vec<(usize, Refusal)>> {
        let send = async |command, indices: Vec<usize>| {
            let mut out = Vec::new();
            for index in indices {
                if let Some(Change::SetMeter(meter)) = changes.get(index) {
                    message::meter_mod(&mut out, xids.nth(index), command, meter.id, Some(meter));
                }
            }
            if out.is_empty() { Ok(Vec::new()) } else { Ok(self.exchange("set meters", xids, out).await?.refusals) }
        };
        let refusals: Vec<(usize, Refusal)> = send(MeterCommand::Add, (0..changes.len()).collect()).await?;
        let (existing, mut refusals): (Vec<_>, Vec<_>) =
            refusals.into_iter().partition(|(_, refusal)| *refusal == Refusal::METER_EXISTS);
        refusals.extend(send(MeterCommand::Modify, existing.into_iter().map(|(index, _)| index).collect()).await?);
        Ok(refusals)
    }

    pub(super) async fn dump<T>(
        &self,
        what: &str,
        subject: u16,
        body: impl FnOnce(&mut Vec<u8>),
        decode: fn(Reader) -> Result<T>,
    ) -> Result<Vec<T>> {
        let answers = self.request(what, |out, xid| message::multipart_request(out, xid, subject, body)).await?;
        let mut items = Vec::new();
        for part in answers.parts {
            items.extend(message::records(&part, decode)?);
        }
        Ok(items)
    }

    pub(super) async fn request(&self, what: &str, write: impl FnOnce(&mut Vec<u8>, u32)) -> Result<Answers> {
        let xids = self.link.state().reserve(1);
        let mut out = Vec::new();
        write(&mut out, xids.nth(0));
        let answers = self.exchange(what, xids, out).await?;
        match answers.refusals.first() {
            Some((_, refusal)) => Err(Error::Refused { what: what.to_owned(), reason: refusal.describe() }),
            None => Ok(answers),
        }
    }

    /// Sends `requests` and a barrier, and collects what comes back up to the barrier's answer.
    async fn exchange(&self, what: &str, xids: Xids, mut requests: Vec<u8>) -> Result<Answers> {
        message::message(&mut requests, kind::BARRIER_REQUEST, xids.barrier(), |_| {});
        self.link.state().version.stamp(&mut requests);
        let answers = self.link.state().expect(xids);
        self.link.call(what, requests, answers).await
    }
}

/// The changes that [`OpenFlow::monitor`] reports.
pub struct FlowMonitor {
    queue: mpsc::Receiver<FlowEvent>,
    missed: Arc<AtomicBool>,
}

impl FlowMonitor {
    /// The next change, or `None` once the connection has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<FlowEvent> {
        if self.missed.swap(false, Ordering::Relaxed) { Some(FlowEvent::Missed) } else { self.queue.recv().await }
    }
}
