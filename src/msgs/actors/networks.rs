//! To `LocalVlans`.

use actix::Message;
use isospin_model::{NetworkId, PortId, Segment};
use isospin_supervision::Lease;
use tokio::sync::watch;

use crate::plan::flows::{LocalVlan, Owner};

/// A network may reach a host by more than one segment.
pub(crate) type NetworkKey = (NetworkId, Segment);

/// A network that has ports on this host.
#[derive(Clone)]
pub(crate) struct LocalNetwork {
    pub id: NetworkId,
    pub segment: Segment,
    pub vlan: LocalVlan,
    /// Whether no port's row had that VLAN when the network got it.
    pub has_new_vlan: bool,
    /// Whether the host had the network by another segment when it came.
    pub is_second_segment: bool,
    /// Only the network's actor writes it.
    pub readiness: watch::Sender<Readiness>,
}

impl LocalNetwork {
    pub(crate) fn owner(&self) -> Owner {
        Owner::Network(self.vlan)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// With what it waits for.
    Waiting(String),
    Ready,
}

/// Brings the network to the host for the port. One that the port is in already stays until [`ReleaseFormerVlan`].
#[derive(Message)]
#[rtype(result = "anyhow::Result<LocalNetwork>")]
pub(crate) struct AcquireVlan(pub PortId, pub NetworkKey);

/// The port has sent the bridge its flows for the network that it acquired last.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ReleaseFormerVlan(pub PortId);

/// The port's flows have been withdrawn. A network leaves the host with its last port.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ReleaseVlans(pub PortId);

#[derive(Message)]
#[rtype(result = "Option<LocalNetwork>")]
pub(crate) struct NetworkOf(pub PortId);

#[derive(Message)]
#[rtype(result = "Vec<LocalNetwork>")]
pub(crate) struct ListNetworks;

/// From a network's actor as it starts.
#[derive(Message)]
#[rtype(result = "Lease<LocalNetwork>")]
pub(crate) struct AttachNetwork(pub NetworkKey);
