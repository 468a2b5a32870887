//! To the OVS agent's `Conntrack` actor. Each follows the change of flows that it tells of.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use actix::Message;
use isospin_model::{Mac, NetworkId, PortId};
use isospin_supervision::Later;
use tokio::sync::watch;

use super::cache::Origin;
use crate::{
    msgs::objects::Port,
    plan::{
        cache::HostPort,
        conntrack::{ConnectionOwners, Sweep, Withheld},
        flows::LocalVlan,
    },
};

/// A network has come to the host.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct OpenZone {
    pub vlan: LocalVlan,
    pub network: NetworkId,
    /// Unless a port's row says that the zone was the network's already.
    pub is_new: bool,
}

/// A port is about to be wired. Answered by what it has to do without, and later by the end of that.
#[derive(Message)]
#[rtype(result = "(Withheld, Later<()>)")]
pub(crate) struct PortArrives {
    pub known: HostPort,
    pub vlan: LocalVlan,
    pub row: Arc<isospin_ovs::Port>,
    pub origin: Origin,
}

/// The bridge has been sent the port's flows, which are for no other addresses than these.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortWired(pub Arc<Port>);

/// The port's flows have been withdrawn for good.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortLeft(pub PortId);

/// These are all the ports that are plugged in.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RetainPorts(pub BTreeSet<PortId>);

/// l2population says that these addresses are behind these MAC addresses on other hosts.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RemoteAddresses(pub LocalVlan, pub BTreeMap<IpAddr, Mac>);

/// What the port's row must say of the addresses whose connections are its own.
#[derive(Message)]
#[rtype(result = "Option<String>")]
pub(crate) struct ReadRecord(pub PortId);

/// Which port each connection counts for.
#[derive(Message)]
#[rtype(result = "ConnectionOwners")]
pub(crate) struct ReadConnectionOwners;

/// Answered by a signal of each change that may make a sweep due.
#[derive(Message)]
#[rtype(result = "watch::Receiver<()>")]
pub(crate) struct FollowZones;

/// Answered by the zones that need a sweep, each with whether a port waits for it; the oldest losses first.
#[derive(Message)]
#[rtype(result = "Vec<(LocalVlan, bool)>")]
pub(crate) struct ListDueZones;

/// Answered by what the zone's sweep picks, and the ports whose latest flows the switch must have before it.
#[derive(Message)]
#[rtype(result = "(Sweep, Vec<PortId>)")]
pub(crate) struct PlanSweep {
    pub vlan: LocalVlan,
    pub knows_all_ports: bool,
}

/// The datapath has forgotten what the sweep picks.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Swept(pub Arc<Sweep>);
