//! To the `PortMonitor` and to a `Port`.

use std::{sync::Arc, time::SystemTime};

use actix::{Message, Recipient};
use isospin_model::PortId;
use isospin_ovs::OfPort;
use isospin_supervision::Lease;
use tokio::time::Instant;

use crate::plan::firewall::remote::RemoteSet;

/// A port's interface, as OVSDB shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Device {
    pub name: String,
    pub row: Arc<isospin_ovs::Port>,
    pub state: DeviceState,
    /// The bridge, if it is an ancillary one. The agent only reports on the ports of those.
    pub ancillary: Option<String>,
}

/// From worst to best.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeviceState {
    /// With what ovs-vswitchd says about it.
    Broken(String),
    Unnumbered,
    Open(OfPort),
}

#[derive(Debug, Clone)]
pub(crate) struct PluggedPort {
    pub device: Device,
    /// Counts the times that the monitor has withdrawn the port's flows, because its row or its number changed.
    pub withdrawals: u32,
    pub plugged: SystemTime,
    pub opened: Option<SystemTime>,
}

/// From a port's actor as it starts.
#[derive(Message)]
#[rtype(result = "PortStart")]
pub(crate) struct AttachPort(pub PortId, pub Recipient<InspectPort>);

pub(crate) struct PortStart {
    pub lease: Lease<PluggedPort>,
    /// How often in a row the actor has ended before it sent [`PortProgressed`].
    pub false_starts: u8,
    /// When the port was found, for its first actor to time the wiring by.
    pub found: Option<Instant>,
}

/// The port's actor has come as far as it can for now.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortProgressed(pub PortId);

#[derive(Message)]
#[rtype(result = "Vec<PortId>")]
pub(crate) struct ListPorts;

#[derive(Message)]
#[rtype(result = "Option<FoundPort>")]
pub(crate) struct FindPort(pub PortId);

pub(crate) struct FoundPort {
    pub plugged: PluggedPort,
    /// While the actor is down, why it last ended, if it has.
    pub actor: Result<Recipient<InspectPort>, Option<String>>,
}

/// To a port's actor.
#[derive(Message)]
#[rtype(result = "PortProgress")]
pub(crate) struct InspectPort;

/// How far a port's actor has come, with when it passed each step.
#[derive(Debug, Clone, Default)]
pub(crate) struct PortProgress {
    pub resolved: Option<SystemTime>,
    pub wired: Option<SystemTime>,
    pub connected: Option<SystemTime>,
    /// What the last pass stopped at.
    pub awaited: Option<String>,
    /// What an operator should know about its flows, such as a rule that allows nothing.
    pub remarks: Vec<String>,
    /// A set of its rules that the take-over did not wait for, and that the server has yet to list.
    pub unlisted: Option<RemoteSet>,
}
