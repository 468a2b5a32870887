//! The real machine.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_model::PortId;
use isospin_ovs::{OpenFlow, Ovsdb, Timeouts};

use super::{
    controller::Controller,
    machine::{ConnectionTable, Machine},
    suitability,
};
use crate::{
    actors::ovsdb::{OvsdbConnector, OvsdbSession},
    host::{conntrack_zone, files, lock::HostLock, netlink::Netlink},
    settings::{DatapathType, Role, Settings},
};

/// For as long as it exists, no other OVS agent can start here.
pub(crate) struct Linux {
    settings: Arc<Settings>,
    controller: Controller,
    netlink: Netlink,
    _lock: HostLock,
}

impl Linux {
    /// Refuses a host that has another agent, or that this one must not take over.
    pub(crate) fn claim(settings: &Arc<Settings>) -> Result<Self> {
        let lock = HostLock::take("ovs", Role::Ovs.stock_program(), &settings.common.state_path)?;
        let controller = Controller::new(settings)?;
        check_switch(settings.clone())?;
        Ok(Self { settings: settings.clone(), controller, netlink: Netlink::host()?, _lock: lock })
    }
}

/// A switch whose ovsdb-server is away is checked when that returns.
fn check_switch(settings: Arc<Settings>) -> Result<()> {
    let session = OvsdbSession::new(&settings)?;
    let look = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match tokio::time::timeout(Duration::from_secs(2), session.connect()).await {
                Ok(Ok(ovsdb)) => ovsdb.read(|replica| suitability::check(&settings, replica)),
                _ => Ok(()),
            }
        })
    };
    // The caller's runtime cannot be blocked on, and runs nothing yet.
    std::thread::spawn(look).join().map_err(|_| anyhow!("could not look at OVSDB"))?
}

impl OvsdbConnector for Linux {}

impl Machine for Linux {
    fn controller_address(&self) -> SocketAddr {
        self.controller.address()
    }

    fn is_controller(&self) -> bool {
        self.controller.is_listening()
    }

    fn connect_bridge<'a>(
        &'a self,
        ovsdb: &'a Ovsdb,
        bridge: &'a str,
        timeouts: Timeouts,
    ) -> LocalBoxFuture<'a, Result<OpenFlow>> {
        self.controller.connect(&self.settings, ovsdb, bridge, timeouts).boxed_local()
    }

    fn has_address(&self, address: IpAddr) -> LocalBoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            let found = self.netlink.observe().await?;
            Ok(found.links.values().flat_map(|link| &link.addresses).any(|held| held.addr() == address))
        })
    }

    fn raise_tap<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            if self.settings.ovs.datapath_type != DatapathType::Netdev {
                return Ok(false);
            }
            let Some(tap) = self.netlink.lowered_tap(name).await? else { return Ok(false) };
            self.netlink.raise(&tap, None, None).await.map(|()| true)
        })
    }
}

impl ConnectionTable for Linux {
    fn connection_usage(&self) -> LocalBoxFuture<'_, Result<(usize, usize)>> {
        let read = |name| -> Result<usize> {
            Ok(fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"))?.trim().parse()?)
        };
        files::blocking(move || Ok((read("count")?, read("max")?))).boxed_local()
    }

    fn count_connections(
        &self,
        owner_of: Box<dyn Fn(u16, IpAddr, IpAddr) -> Option<PortId> + Send>,
    ) -> LocalBoxFuture<'_, Result<BTreeMap<PortId, usize>>> {
        Box::pin(files::blocking(move || {
            let mut held = BTreeMap::new();
            conntrack_zone::each(|zone, from, to| {
                if let Some(port) = owner_of(zone, from, to) {
                    *held.entry(port).or_default() += 1;
                }
            })?;
            Ok(held)
        }))
    }

    fn forget_connections(
        &self,
        zone: u16,
        picks: Box<dyn FnMut(IpAddr, IpAddr, bool) -> bool + Send>,
    ) -> LocalBoxFuture<'_, Result<()>> {
        files::blocking(move || Ok(conntrack_zone::forget(zone, picks)?)).boxed_local()
    }
}
