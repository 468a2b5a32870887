//! To the L3 agent's `RouterCache`, `HaStates`, `FipAllocator` and `FipNamespaces`.

use std::{collections::BTreeSet, sync::Arc};

use actix::Message;
use isospin_model::{NetworkId, RouterId};
use tokio::sync::watch;

use super::pulls::{PullAnswer, PullOrder, PullStatus};
use crate::{
    msgs::{l3::HaState, router_info::RouterInfo},
    plan::router::{
        distributed::{FipAllocation, FipAttachment, FipLayout, FipVethPair},
        neighbours::Neighbours,
        pushed_ports::PushedPorts,
    },
};

/// Has the routers pulled again that a notification concerns without naming them.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RefreshWhere(pub Box<dyn Fn(&RouterInfo) -> bool + Send>);

impl RefreshWhere {
    pub(crate) fn concerns(&self, router: &RouterInfo) -> bool {
        (self.0)(router)
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct FollowPorts(pub PushedPorts);

/// Also says whether the host had no router when the cache started, and everything has not been pulled since.
#[derive(Message)]
#[rtype(result = "(PullOrder<RouterId>, bool)")]
pub(crate) struct BeginRouterPull;

#[derive(Message)]
#[rtype(result = "PullStatus")]
pub(crate) struct FinishRouterPull(pub PullAnswer<RouterId, RouterInfo>);

#[derive(Message)]
#[rtype(result = "Vec<Arc<RouterInfo>>")]
pub(crate) struct ListRouters;

/// From a router's `neighbours` actor as it starts, so that operators' commands can see what it knows.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ShowNeighbours(pub RouterId, pub watch::Receiver<Neighbours>);

#[derive(Message)]
#[rtype(result = "Neighbours")]
pub(crate) struct ReadNeighbours(pub RouterId);

/// `None` for a router that has left its election.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetHaState(pub RouterId, pub Option<HaState>);

#[derive(Message)]
#[rtype(result = "Option<HaState>")]
pub(crate) struct ReadHaState(pub RouterId);

/// What a pull shows of the server's belief. A report can be lost, and the server forgets the states of an agent that
/// it took for dead.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ServerHasHaState(pub RouterId, pub Option<HaState>);

/// Gives the router what it needs, and takes back the priorities that it no longer does.
#[derive(Message)]
#[rtype(result = "anyhow::Result<FipAllocation>")]
pub(crate) struct Allocate(pub Arc<RouterInfo>);

/// For a router whose veth pair is gone. Is answered with whether it had one.
#[derive(Message)]
#[rtype(result = "anyhow::Result<bool>")]
pub(crate) struct ReleaseAllocation(pub RouterId);

/// Answered once every change so far is on disk.
#[derive(Message)]
#[rtype(result = "anyhow::Result<()>")]
pub(crate) struct SaveAllocations;

#[derive(Message)]
#[rtype(result = "FipAllocation")]
pub(crate) struct ReadAllocation(pub RouterId);

#[derive(Message)]
#[rtype(result = "watch::Receiver<Vec<FipVethPair>>")]
pub(crate) struct FollowVethPairs;

/// Replaces whatever the router has asked of the `fip-` namespaces.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetFipAttachment(pub RouterId, pub Option<FipAttachment>);

/// The network's namespace is on the host. It is removed if no router turns out to need it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct AdoptFipNamespace(pub NetworkId);

#[derive(Message)]
#[rtype(result = "Vec<Arc<FipLayout>>")]
pub(crate) struct ListFipNamespaces;

/// Whether the network's namespace is there, with its port.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetOpen(pub NetworkId, pub bool);

#[derive(Message)]
#[rtype(result = "watch::Receiver<BTreeSet<NetworkId>>")]
pub(crate) struct FollowOpen;
