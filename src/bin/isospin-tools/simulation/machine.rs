//! What a simulated agent finds in place of the kernel, the sockets and the disk.

use std::{
    collections::BTreeMap,
    future::ready,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use futures::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use isospin::{ConnectionTable, Machine, OvsdbConnector, Storage};
use isospin_model::PortId;
use isospin_ovs::{Endpoint, OpenFlow, Ovsdb, Timeouts, memory::MemorySwitch};
use tokio::io::DuplexStream;

/// It has every address, and its switch tracks no connection.
pub(super) struct MemoryMachine(pub MemorySwitch);

impl MemoryMachine {
    fn dial(&self, socket: &str) -> isospin_ovs::Result<DuplexStream> {
        let cause = || Arc::new(ErrorKind::ConnectionRefused.into());
        self.0.dial(socket).ok_or_else(|| isospin_ovs::Error::Connect { peer: socket.to_owned(), cause: cause() })
    }
}

impl OvsdbConnector for MemoryMachine {
    fn connect_ovsdb<'a>(
        &'a self,
        _: &'a Endpoint,
        timeouts: Timeouts,
    ) -> LocalBoxFuture<'a, isospin_ovs::Result<Ovsdb>> {
        Box::pin(async move { Ovsdb::over(self.dial("db.sock")?, "ovsdb-server", timeouts).await })
    }
}

impl Machine for MemoryMachine {
    fn controller_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, 6633).into()
    }

    fn is_controller(&self) -> bool {
        false
    }

    fn connect_bridge<'a>(
        &'a self,
        _: &'a Ovsdb,
        bridge: &'a str,
        timeouts: Timeouts,
    ) -> LocalBoxFuture<'a, Result<OpenFlow>> {
        let socket = format!("{bridge}.mgmt");
        Box::pin(async move { Ok(OpenFlow::over(self.dial(&socket)?, &socket, timeouts).await?) })
    }

    fn has_address(&self, _: IpAddr) -> LocalBoxFuture<'_, Result<bool>> {
        ready(Ok(true)).boxed_local()
    }

    fn raise_tap<'a>(&'a self, _: &'a str) -> LocalBoxFuture<'a, Result<bool>> {
        ready(Ok(false)).boxed_local()
    }
}

impl ConnectionTable for MemoryMachine {
    fn connection_usage(&self) -> LocalBoxFuture<'_, Result<(usize, usize)>> {
        ready(Ok((0, 262_144))).boxed_local()
    }

    fn count_connections(
        &self,
        _: Box<dyn Fn(u16, IpAddr, IpAddr) -> Option<PortId> + Send>,
    ) -> LocalBoxFuture<'_, Result<BTreeMap<PortId, usize>>> {
        ready(Ok(BTreeMap::new())).boxed_local()
    }

    fn forget_connections(
        &self,
        _: u16,
        _: Box<dyn FnMut(IpAddr, IpAddr, bool) -> bool + Send>,
    ) -> LocalBoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed_local()
    }
}

#[derive(Default)]
pub(super) struct MemoryDisk(Mutex<BTreeMap<PathBuf, Vec<u8>>>);

impl MemoryDisk {
    pub(super) fn files(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Vec<u8>>> {
        self.0.lock().expect("nothing panics with the files in hand")
    }
}

impl Storage for MemoryDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.files().get(path).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn write(&self, path: &Path, fill: &dyn Fn(&mut dyn io::Write) -> io::Result<()>) -> Result<()> {
        let mut contents = Vec::new();
        fill(&mut contents)?;
        self.files().insert(path.to_owned(), contents);
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.files().remove(path);
        Ok(())
    }

    /// Another thread would make the order of events depend on more than the seed.
    fn blocking(&self, work: Box<dyn FnOnce() -> Result<()> + Send>) -> BoxFuture<'static, Result<()>> {
        async { work() }.boxed()
    }
}
