//! To the OVS agent's `Conntrack` actor. Each follows the change of flows that it tells of.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use actix::Message;
use isospin_model::{Mac, NetworkId, PortId};
use isospin_supervision::Later;

use crate::{
    msgs::objects::Port,
    plan::{
        cache::HostPort,
        conntrack::{Payers, Withheld},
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
    pub row: isospin_ovs::Port,
}

/// The bridge has been sent the port's flows, which are for these addresses only.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortWired(pub Arc<Port>);

/// The port's flows have been withdrawn for good.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortLeft(pub PortId);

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
#[rtype(result = "Payers")]
pub(crate) struct ReadPayers;
