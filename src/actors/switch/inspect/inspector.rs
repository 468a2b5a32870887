//! The actors that an operator's question is put to.
//!
//! The one who asks does not restart with them, so a message that gets no answer is an error here.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use anyhow::{Result, anyhow};
use tokio::time::timeout;

use crate::{
    actors::{
        cache::{Fetcher, ResourceCache},
        ovsdb::OvsdbSession,
        switch::{
            bridges::Bridges,
            local_vlans::LocalVlans,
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
const PATIENCE_WITH_PORT: Duration = Duration::from_secs(2);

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
}

impl Inspector {
    /// Or which part of Open vSwitch is away.
    pub(super) fn session(&self) -> Result<Rc<Session>> {
        let daemon = if self.ovsdb.current().is_none() { "ovsdb-server" } else { "ovs-vswitchd" };
        self.sessions.current().ok_or_else(|| anyhow!("the agent is waiting for {daemon}; `isospin tree` says why"))
    }
}

pub(super) async fn progress(port: &FoundPort) -> PortProgress {
    match &port.actor {
        Ok(actor) => {
            timeout(PATIENCE_WITH_PORT, actor.send(InspectPort)).await.ok().and_then(Result::ok).unwrap_or_default()
        }
        Err(why) => {
            PortProgress { awaited: why.as_ref().map(|why| format!("another attempt: {why}")), ..Default::default() }
        }
    }
}
