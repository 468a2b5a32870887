//! A network's namespace, which is left alone while only the network's other ports change.

use std::{rc::Rc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::{
    actors::namespace::{LocalHost, Namespace, Progress},
    host::{netfilter, netns::Netns},
    plan::namespace::Layout,
};

/// The kernel and the switch tell of a new device several times. What they say within this time gets one look.
const NEW_DEVICE_SETTLES: Duration = Duration::from_millis(500);

pub(super) struct DhcpNamespace {
    namespace: Namespace,
    /// The last layout, if all of it was in place and [`Self::disturbed`] has not resolved since.
    complete: Option<Layout>,
    settled_at: Instant,
}

impl DhcpNamespace {
    pub(super) async fn open(local: &Rc<LocalHost>, name: &str) -> Result<Self> {
        // Some guests' DHCP clients drop a reply whose checksum was left to a network card.
        let namespace = Namespace::open(local, name, true).await?;
        if let Err(error) = netfilter::remove_stock_chains(namespace.netns()).await {
            warn!("stock's iptables chains stay: {error:#}");
        }
        Ok(Self { namespace, complete: None, settled_at: Instant::now() })
    }

    pub(super) fn netns(&self) -> &Netns {
        self.namespace.netns()
    }

    pub(super) async fn converge(&mut self, layout: &Layout) -> Result<Progress> {
        if self.complete.as_ref() == Some(layout) {
            return Ok(Progress::default());
        }
        let progress = self.namespace.converge(layout).await?;
        let is_complete = progress.awaited.is_none() && progress.refused.is_empty();
        self.complete = is_complete.then(|| layout.clone());
        let is_settling = is_complete && !progress.new_devices.is_empty();
        self.settled_at = Instant::now() + if is_settling { NEW_DEVICE_SETTLES } else { Duration::ZERO };
        Ok(progress)
    }

    pub(super) async fn disturbed(&mut self) -> Result<()> {
        sleep_until(self.settled_at).await;
        self.namespace.disturbed().await?;
        self.complete = None;
        Ok(())
    }
}
