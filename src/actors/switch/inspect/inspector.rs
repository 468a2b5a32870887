//! The actors that an operator's question is put to.
//!
//! The one who asks does not restart with them, so a message that gets no answer is an error here.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use anyhow::{Result, anyhow, ensure};
use isospin_supervision::Barrier;
use tokio::time::timeout;

use crate::{
    actors::{
        cache::{Fetcher, ResourceCache},
        ovsdb::OvsdbSession,
        switch::{
            bridges::Bridges,
            extensions::fdb::FdbTable,
            local_ips::LocalIps,
            local_vlans::LocalVlans,
            log::LogInspector,
            port_monitor::PortMonitor,
            session::{Session, Sessions},
            takeover::Takeover,
            tunnel_manager::TunnelManager,
        },
    },
    msgs::actors::ports::{FoundPort, InspectPort, PortProgress},
    plan::wiring::TunnelSetup,
    settings::Settings,
};

/// One port that is hung must not keep the answer about the others back.
const TIMEOUT_WITH_PORT: Duration = Duration::from_secs(2);
const TIMEOUT_WITH_OWNERS: Duration = Duration::from_secs(5);

pub(crate) struct Inspector {
    pub settings: Arc<Settings>,
    pub ovsdb: OvsdbSession,
    pub sessions: Sessions,
    pub cache: Addr<ResourceCache>,
    pub fetcher: Fetcher,
    pub takeover: Addr<Takeover>,
    pub bridges: Bridges,
    pub tunnels: Option<(Addr<TunnelManager>, TunnelSetup)>,
    pub vlans: Addr<LocalVlans>,
    pub ports: Addr<PortMonitor>,
    pub fdb: Option<Addr<FdbTable>>,
    pub local_ips: Option<LocalIps>,
    pub log: Option<LogInspector>,
}

impl Inspector {
    /// Or what is away: a part of Open vSwitch, or an actor that would leave a question unanswered.
    pub(super) async fn session(&self) -> Result<Rc<Session>> {
        let daemon = if self.ovsdb.current().is_none() { "ovsdb-server" } else { "ovs-vswitchd" };
        let session = self.sessions.current();
        let session = session.ok_or_else(|| anyhow!("the agent is waiting for {daemon}; `isospin tree` says why"))?;
        // It starts after the others.
        let answer = timeout(TIMEOUT_WITH_OWNERS, self.ports.send(Barrier)).await;
        ensure!(matches!(answer, Ok(Ok(()))), "the agent's actors are restarting; `isospin tree` says why");
        Ok(session)
    }
}

pub(super) async fn progress(port: &FoundPort) -> PortProgress {
    match &port.actor {
        Ok(actor) => {
            timeout(TIMEOUT_WITH_PORT, actor.send(InspectPort)).await.ok().and_then(Result::ok).unwrap_or_default()
        }
        Err(why) => {
            PortProgress { awaited: why.as_ref().map(|why| format!("another attempt: {why}")), ..Default::default() }
        }
    }
}
