//! A namespace's place for a metadata proxy.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use isospin_model::NetworkId;
use isospin_supervision::Child;
use tokio::sync::watch;

use crate::{
    actors::metadata::{Scope, proxy},
    host::netns::Netns,
    settings::Settings,
};

#[derive(Clone)]
pub(crate) struct MetadataSlot {
    settings: Arc<Settings>,
    wanted: watch::Sender<Option<(Netns, Scope)>>,
    /// The network of each of a router's devices.
    pub links: watch::Sender<BTreeMap<String, NetworkId>>,
}

impl MetadataSlot {
    pub(crate) fn new(settings: &Arc<Settings>) -> Self {
        Self { settings: settings.clone(), wanted: watch::Sender::new(None), links: watch::Sender::default() }
    }

    pub(crate) fn child(&self) -> Child {
        proxy::child(&self.settings, self.wanted.subscribe(), self.links.subscribe())
    }

    /// Saying the same again does not interrupt the proxy.
    pub(crate) fn set(&self, netns: &Netns, scope: Option<Scope>) {
        self.wanted.send_if_modified(|wanted| {
            // The handle is replaced all the same, or that of the caller's last incarnation would stay open.
            let before = std::mem::replace(wanted, scope.map(|scope| (netns.clone(), scope)));
            match before {
                Some((own, before)) => !own.is(netns) || Some(before) != scope,
                None => scope.is_some(),
            }
        });
    }

    /// Ends the proxy, and stock's if it is still there.
    pub(crate) async fn stop(&self, netns: Option<&Netns>, owner: Scope) -> Result<()> {
        self.wanted.send_replace(None);
        match netns {
            Some(netns) => proxy::retire_haproxy(&self.settings, netns, owner).await,
            None => Ok(()),
        }
    }
}
