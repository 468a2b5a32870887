//! Ends what a gateway remembers of an internal address when the address leaves its port.
//!
//! The outside's packets would otherwise go on reaching that address, and so whoever gets it next. The holders are
//! kept in a file, so that a change while the agent is down is noticed too.

use std::{
    mem,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use isospin_model::{PortId, RouterId};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::{agent::Agent, names::snat_name};
use crate::{
    host::{files, netfilter::Tracked, netlink::Netlink, netns::Netns},
    msgs::router_info::RouterInfo,
    plan::router::{connections::Connection, holders::Holders},
    settings::Settings,
};

/// How long after its port has lost an address a guest may still be able to send from it.
const LINGERING: Duration = Duration::from_secs(10);

/// Has a file for each router with a gateway on this host.
pub(crate) fn directory(settings: &Settings) -> PathBuf {
    settings.common.state_path.join("isospin/address-holders")
}

fn file(agent: &Agent, router: RouterId) -> PathBuf {
    directory(&agent.local.settings).join(router.to_string())
}

pub(super) struct Ownership {
    pub holders: Holders,
    last_release: Instant,
}

impl Ownership {
    pub(super) async fn read(agent: &Agent, router: RouterId) -> Result<Self> {
        let file = file(agent, router);
        let holders = files::blocking(move || Ok(Holders::read(&files::salvage(&file)))).await?;
        Ok(Self { holders, last_release: Instant::now() })
    }

    pub(super) async fn discard(agent: &Agent, router: RouterId) -> Result<()> {
        files::discard(file(agent, router)).await
    }

    pub(super) async fn assign(&mut self, held: Vec<(Ipv4Addr, PortId)>) -> Result<()> {
        self.aside(move |holders| held.into_iter().for_each(|(address, port)| holders.assign(address, port))).await
    }

    /// Waits until no guest can still be sending from a vacated address, and leaves them to [`Self::settle`].
    pub(super) async fn lingered(&mut self) {
        if !self.holders.has_vacated() {
            return std::future::pending().await;
        }
        sleep_until(self.last_release + LINGERING).await;
        self.holders.drop_vacated();
    }

    /// Forgets the connections of released addresses, and only then that their ports had them.
    pub(super) async fn settle(&mut self, agent: &Agent, router: &RouterInfo) -> Result<()> {
        if !self.holders.released.is_empty() {
            self.last_release = Instant::now();
            self.forget_released(agent, router).await?;
        }
        if !mem::take(&mut self.holders.is_unsaved) {
            return Ok(());
        }
        let file = file(agent, router.id);
        let save = move |holders: &mut Holders| {
            if let Err(error) = files::replace(&file, holders.to_string().as_bytes(), files::PUBLIC) {
                // An old file would make the next start end the connections of addresses' present holders.
                files::remove(&file).ok();
                warn!("{error:#}");
            }
        };
        self.aside(save).await
    }

    async fn forget_released(&mut self, agent: &Agent, router: &RouterInfo) -> Result<()> {
        let released = Arc::new(mem::take(&mut self.holders.released));
        let name = if router.distributed { snat_name(router.id) } else { agent.local.namespace_name(router.id) };
        let Some(netns) = Netns::open(&name).await? else { return Ok(()) };
        let sought = released.clone();
        let is_theirs = move |it: &Connection| sought.contains(it.arrived.0.ip()) || sought.contains(it.left.1.ip());
        let count = Tracked::find(&netns, is_theirs).await?.forget(&netns).await?;
        if count > 0 {
            info!(count, "ended the connections of addresses that have left their ports");
        }
        let netlink = Netlink::within(&netns).await?;
        for link in netlink.observe().await?.links.values() {
            for address in released.iter().copied().map(IpAddr::V4) {
                if link.connected.iter().any(|subnet| subnet.contains(&address)) {
                    netlink.delete_neighbour(link, address).await?;
                }
            }
        }
        Ok(())
    }

    /// Works on all the holders, off the thread that the actors share.
    async fn aside(&mut self, work: impl FnOnce(&mut Holders) + Send + 'static) -> Result<()> {
        let mut holders = mem::take(&mut self.holders);
        let worked = files::blocking(move || {
            work(&mut holders);
            Ok(holders)
        });
        self.holders = worked.await?;
        Ok(())
    }
}
