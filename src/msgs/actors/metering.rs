//! To the metering agent's `LedgerOwner`. Nothing may be done on an answer's word until a [`SaveLedger`] succeeds.

use std::collections::BTreeMap;

use actix::Message;

use crate::{
    msgs::events::OutgoingEvent,
    plan::metering::ledger::{CounterNames, Measurement},
};

/// Answered by the counters of the labels that are wanted in the namespace.
#[derive(Message)]
#[rtype(result = "CounterNames")]
pub(crate) struct Measure(pub Measurement);

/// Answered by the counters of each namespace that has any.
#[derive(Message)]
#[rtype(result = "BTreeMap<String, CounterNames>")]
pub(crate) struct ListCounters;

/// Answered by the events that are to be sent: those that are still unsent, or if there are none, new ones.
#[derive(Message)]
#[rtype(result = "Vec<OutgoingEvent>")]
pub(crate) struct BeginReport;

/// All events of the report have been sent but these.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct KeepUnsent(pub Vec<OutgoingEvent>);

/// Answered once the ledger is on disk, or has failed to get there.
#[derive(Message)]
#[rtype(result = "anyhow::Result<()>")]
pub(crate) struct SaveLedger;
