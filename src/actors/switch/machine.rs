//! What the OVS agent needs of the machine that it runs on. The simulation has one in memory.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use isospin_model::PortId;
use isospin_ovs::{OpenFlow, Ovsdb, Timeouts};

use crate::actors::ovsdb::OvsdbConnector;

/// A switch that is busy with a large bundle answers nothing else, so it gets this long before it counts as hung.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);

/// A machine that no other OVS agent runs on.
pub trait Machine: OvsdbConnector + ConnectionTable {
    /// What the bridges' controller rows name.
    fn controller_address(&self) -> SocketAddr;

    /// Whether the bridges connect to the agent, since it cannot connect to them.
    fn is_controller(&self) -> bool;

    /// One attempt to reach a bridge that has its controller row.
    fn connect_bridge<'a>(
        &'a self,
        ovsdb: &'a Ovsdb,
        bridge: &'a str,
        timeouts: Timeouts,
    ) -> LocalBoxFuture<'a, Result<OpenFlow>>;

    /// Whether one of its interfaces has the address.
    fn has_address(&self, address: IpAddr) -> LocalBoxFuture<'_, Result<bool>>;

    /// Brings up a tap that Open vSwitch may have left down as it opened it, and says whether it was down.
    ///
    /// The userspace datapath makes a device promiscuous by writing back all the flags that it has read. That undoes
    /// libvirt's bringing a new tap up, if it comes in between.
    fn raise_tap<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<bool>>;
}

/// The kernel's tracked connections. Each is known by its zone, and its first packet's source and destination.
pub trait ConnectionTable {
    /// How many there are, and how many there may be.
    fn connection_usage(&self) -> LocalBoxFuture<'_, Result<(usize, usize)>>;

    /// How many count for each port, if `owner_of` says whose each is.
    fn count_connections(
        &self,
        owner_of: Box<dyn Fn(u16, IpAddr, IpAddr) -> Option<PortId> + Send>,
    ) -> LocalBoxFuture<'_, Result<BTreeMap<PortId, usize>>>;

    /// `picks` is also told whether the connection is established.
    fn forget_connections(
        &self,
        zone: u16,
        picks: Box<dyn FnMut(IpAddr, IpAddr, bool) -> bool + Send>,
    ) -> LocalBoxFuture<'_, Result<()>>;
}
