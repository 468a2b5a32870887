//! To the DHCP agent's `NetworkCache` and `Starts`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::SystemTime,
};

use actix::Message;
use isospin_model::{NetworkId, PortId};
use isospin_supervision::Later;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use super::pulls::{PullAnswer, PullOrder, PullStatus};
use crate::msgs::network_info::{NetworkInfo, Port};

/// A notification has named the network, or one of its subnets.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct NetworkChanged(pub NetworkId);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortChanged(pub Port);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortDeleted(pub NetworkId, pub PortId);

/// The server has told of a restore of its database. A pull of everything follows.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct DatabaseRestored;

/// Also says whether the server is known not to list this host's networks.
#[derive(Message)]
#[rtype(result = "(PullOrder<NetworkId>, bool)")]
pub(crate) struct BeginNetworkPull;

/// The list of all networks has timed out, although the server answers other calls. Is answered with the networks to
/// ask for in its place: those that are served, or have left something on the host.
#[derive(Message)]
#[rtype(result = "Vec<NetworkId>")]
pub(crate) struct PullUnlisted {
    pub on_host: BTreeSet<NetworkId>,
}

#[derive(Message)]
#[rtype(result = "PullStatus")]
pub(crate) struct FinishNetworkPull {
    pub answer: PullAnswer<NetworkId, NetworkInfo>,
    /// Those that the server's list has without their ports. `None` if there was no list.
    pub large: Option<BTreeSet<NetworkId>>,
}

/// The network is too large or slow to be pulled with others.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PullApart(pub NetworkId);

#[derive(Message)]
#[rtype(result = "watch::Receiver<LargePulls>")]
pub(crate) struct FollowLargePulls;

#[derive(Default)]
pub(crate) struct LargePulls {
    /// Each with why its last attempt failed.
    pub networks: BTreeMap<NetworkId, Option<String>>,
    /// See [`PullUnlisted`].
    pub is_unlisted: bool,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct BeginLargePull(pub NetworkId);

/// Is answered with whether the network has to be pulled once more.
#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct FinishLargePull(pub NetworkId, pub Result<Option<NetworkInfo>, String>);

/// The server lists this host's networks again.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Listed;

/// Counts the changes to ports that dnsmasq must hear of before they are reported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(pub u64);

#[derive(Message)]
#[rtype(result = "Option<(Arc<NetworkInfo>, Generation)>")]
pub(crate) struct ReadNetwork(pub NetworkId);

#[derive(Message)]
#[rtype(result = "Vec<Arc<NetworkInfo>>")]
pub(crate) struct ListNetworks;

/// What the network's actor waits for, if anything.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetAwaited(pub NetworkId, pub Option<String>);

/// The network's dnsmasq knows its ports as they were at that generation.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Served(pub NetworkId, pub Generation);

/// Answered with some of the ports that the server has yet to hear of, once there are any.
#[derive(Message)]
#[rtype(result = "Later<Vec<(Generation, PortId)>>")]
pub(crate) struct AwaitReadyPorts;

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ReadyPortsReported(pub Vec<(Generation, PortId)>);

#[derive(Message)]
#[rtype(result = "Option<PortProgress>")]
pub(crate) struct ReadPortProgress(pub PortId);

pub(crate) struct PortProgress {
    pub network: NetworkId,
    /// See [`SetAwaited`].
    pub awaited: Option<String>,
    /// When dnsmasq heard of the port as it is now, if it has.
    pub served_at: Option<SystemTime>,
    pub is_unreported: bool,
}

/// For a network of this project that is about to start.
#[derive(Message)]
#[rtype(result = "StartQueue")]
pub(crate) struct JoinStartQueue(pub Option<String>);

pub(crate) struct StartQueue {
    /// Shared by all projects.
    pub slots: Arc<Semaphore>,
    /// Only the first of a project's networks competes for a slot. Each that waits holds a reference.
    pub project: Arc<Semaphore>,
    /// When each project last sent [`ServedNetworkChanged`], if that was lately.
    pub changes: watch::Receiver<BTreeMap<Option<String>, Instant>>,
}

/// A network of this project has something new for its dnsmasq.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ServedNetworkChanged(pub Option<String>);
