//! To the actors that keep what the ports of an OVS agent's extension share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use actix::Message;
use isospin_model::{Mac, PortId};
use isospin_ovs::{Flow, OfPort};
use isospin_supervision::Lease;
use tokio::sync::watch;

use crate::plan::{
    cache::Lookup,
    firewall::remote::{Conjunction, RemoteSet},
    qos::queues::Guarantee,
};

/// To `RemoteGroups`: the port's rules name these sets. Those that it named before stay until [`KeepRemoteSets`].
#[derive(Message)]
#[rtype(result = "BTreeMap<RemoteSet, LocalSet>")]
pub(crate) struct UseRemoteSets(pub PortId, pub BTreeSet<RemoteSet>);

/// To `RemoteGroups`: the port's flows refer to no other sets. A set goes with its last port.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct KeepRemoteSets(pub PortId, pub BTreeSet<RemoteSet>);

/// To `RemoteGroups`, from a set's actor as it starts.
#[derive(Message)]
#[rtype(result = "Lease<LocalSet>")]
pub(crate) struct AttachRemoteSet(pub RemoteSet);

/// A remote group or an address group that a rule on this host names.
#[derive(Clone)]
pub(crate) struct LocalSet {
    pub conjunction: Conjunction,
    /// Only the set's actor writes it.
    pub status: watch::Sender<SetStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SetStatus {
    /// What the addresses rest on, once the bridge has been sent all of them.
    pub filled: Lookup<()>,
    /// Whether the addresses that the switch has for the set, if any, stand in for the server's list.
    pub is_unlisted: bool,
}

/// To `HybridFirewall`: stock's iptables chains while the overlap lasts, and none after it. `None` until they have
/// been read.
#[derive(Message)]
#[rtype(result = "watch::Receiver<Option<Arc<BTreeSet<String>>>>")]
pub(crate) struct FollowStockChains;

/// To `HybridFirewall`: the port has flows that leave its refusals to iptables, to be withdrawn after the overlap.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Overlapping(pub PortId);

/// To `HybridFirewall`, from itself.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct StockChainsRead(pub BTreeSet<String>);

/// To `HybridFirewall`, from itself.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct EndOverlap;

/// To `QosQueues`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetGuarantee(pub PortId, pub Option<Guarantee>);

/// To `QosQueues`.
#[derive(Message)]
#[rtype(result = "BTreeMap<PortId, Guarantee>")]
pub(crate) struct ReadGuarantees;

/// Each is a NIC's name, and a MAC address that is behind it.
pub(crate) type FdbEntries = BTreeSet<(String, Mac)>;

/// To `FdbTable`: all of a port's entries.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetFdbEntries(pub PortId, pub FdbEntries);

/// To `FdbTable`.
#[derive(Message)]
#[rtype(result = "FdbEntries")]
pub(crate) struct ReadFdbEntries;

/// To `LogFlows`: the flows that report a port's packets. `None` if nothing of it is logged.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetLogFlows(pub PortId, pub Option<LoggedPort>);

#[derive(PartialEq)]
pub(crate) struct LoggedPort {
    pub ofport: OfPort,
    pub project_id: String,
    pub flows: Vec<Flow>,
}
