//! Tells the server which ports dnsmasq knows, which is one of the two things that a port needs to go ACTIVE.

use actix::Addr;
use anyhow::Result;
use isospin_supervision::{Call, Child, Life};

use super::cache::NetworkCache;
use crate::{
    bus::Bus,
    msgs::{
        actors::dhcp::{AwaitReadyPorts, ReadyPortsReported},
        dhcp::DhcpReadyOnPorts,
    },
};

pub(crate) fn child(bus: Bus, cache: Addr<NetworkCache>) -> Child {
    Child::task("reports", move |life| run(life, bus.clone(), cache.clone()))
}

async fn run(life: Life, bus: Bus, cache: Addr<NetworkCache>) -> Result<()> {
    loop {
        let batch = cache.call(AwaitReadyPorts).await.wait().await;
        let report = DhcpReadyOnPorts { port_ids: batch.iter().map(|(_, port)| *port).collect() };
        life.wait_for("the server", || bus.call_server(&report)).await;
        cache.cast(ReadyPortsReported(batch));
    }
}
