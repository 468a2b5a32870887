//! To the `TunnelManager`.

use std::collections::{BTreeMap, BTreeSet};

use actix::Message;
use isospin_ovs::OfPort;
use isospin_supervision::Lease;
use tokio::sync::watch;

use crate::plan::{flows::Owner, wiring::Endpoint};

/// The port of each tunnel that has been looked at, or why it has none.
pub(crate) type TunnelPorts = BTreeMap<Endpoint, Result<OfPort, String>>;

/// Replaces the tunnels that the owner needs. Its flows for the others must have been withdrawn.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct NeedTunnels(pub Owner, pub BTreeSet<Endpoint>);

#[derive(Message)]
#[rtype(result = "watch::Receiver<TunnelPorts>")]
pub(crate) struct FollowTunnels;

/// From a tunnel's actor as it starts. It is assigned again whenever its row in OVSDB changes.
#[derive(Message)]
#[rtype(result = "Lease<()>")]
pub(crate) struct AttachTunnel(pub Endpoint);

/// From a tunnel's actor, once it has sent the bridge its flows.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct TunnelOpened {
    pub endpoint: Endpoint,
    pub port: Result<OfPort, String>,
    /// The tunnel may have been given up, and even needed again, since this was sent.
    pub lease: Lease<()>,
}

/// The tunnels that are needed.
#[derive(Message)]
#[rtype(result = "BTreeSet<Endpoint>")]
pub(crate) struct ListTunnels;

/// From its own subscription to OVSDB: these interfaces have changed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct InterfacesChanged(pub BTreeSet<String>);
