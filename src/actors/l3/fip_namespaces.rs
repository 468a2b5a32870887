//! What the routers need of the `fip-` namespaces.

use std::{collections::BTreeSet, rc::Rc};

use isospin_model::{NetworkId, RouterId};
use tokio::sync::watch;

use crate::{
    actors::namespace::ResourceRegistry,
    plan::router::distributed::{Branch, Exit},
};

/// Where routers say what they need of the `fip-` namespaces.
pub(super) struct FipNamespaces {
    pub registry: Rc<ResourceRegistry<NetworkId, Exit>>,
    /// The networks whose namespace is there, with its port.
    pub open: watch::Sender<BTreeSet<NetworkId>>,
    /// Ticks when a router gives up its cable.
    pub released: watch::Sender<()>,
}

impl FipNamespaces {
    pub(super) fn new() -> Self {
        Self { registry: ResourceRegistry::new(), open: watch::Sender::default(), released: watch::Sender::default() }
    }

    /// Replaces whatever the router has asked for so far.
    pub(super) fn ask(&self, router: RouterId, branch: Option<&Branch>) {
        let network = branch.map(|branch| branch.port.network_id);
        for exit in self.registry.wanted() {
            if Some(exit.port.network_id) != network && exit.branches.contains_key(&router) {
                let mut exit = Exit::clone(&exit);
                exit.branches.remove(&router);
                self.registry.set(exit.port.network_id, Some(exit).filter(|exit| !exit.branches.is_empty()));
            }
        }
        let Some((network, branch)) = network.zip(branch) else { return };
        let known = self.registry.get(network);
        if known.as_ref().is_none_or(|exit| exit.branches.get(&router) != Some(branch)) {
            let mut branches = known.map(|exit| exit.branches.clone()).unwrap_or_default();
            branches.insert(router, branch.clone());
            self.registry.set(network, Some(Exit { port: branch.port.clone(), branches }));
        }
    }
}
