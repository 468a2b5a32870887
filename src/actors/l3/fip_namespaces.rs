//! The actor that gathers what the routers need of the `fip-` namespaces, and keeps an actor for each.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use actix::{Actor, Context};
use isospin_model::NetworkId;
use isospin_supervision::{Child, Mailbox, handlers};
use tokio::sync::watch;

use crate::{
    actors::namespace::{Registry, Subtrees},
    msgs::actors::{
        l3::{AdoptFipNamespace, FollowOpen, ListFipNamespaces, SetFipAttachment, SetOpen},
        pulls::Leave,
    },
    plan::router::distributed::FipLayout,
};

/// A router is in at most one of the wanted namespaces, and each of those has a router.
pub(crate) struct FipNamespaces {
    namespaces: Registry<NetworkId, FipLayout>,
    /// The networks whose namespace is there, with its port.
    open: watch::Sender<BTreeSet<NetworkId>>,
}

handlers!(FipNamespaces {
    SetFipAttachment => set_attachment,
    AdoptFipNamespace => adopt,
    ListFipNamespaces => list,
    SetOpen => set_open,
    FollowOpen => follow_open,
    Leave<NetworkId> => leave,
});

impl Actor for FipNamespaces {
    type Context = Context<Self>;
}

impl FipNamespaces {
    pub(crate) fn child(mailbox: &Mailbox<Self>, subtrees: Subtrees<NetworkId, FipLayout>) -> Child {
        let subtrees = Rc::new(subtrees);
        Child::actor("fip-namespaces", mailbox, async move |_| Self {
            namespaces: Registry::new(&subtrees),
            open: watch::Sender::default(),
        })
    }

    fn set_attachment(&mut self, SetFipAttachment(router, fip_attachment): SetFipAttachment) {
        let network = fip_attachment.as_ref().map(|fip_attachment| fip_attachment.port.network_id);
        for fip in self.namespaces.wanted() {
            if Some(fip.port.network_id) != network && fip.attachments.contains_key(&router) {
                let mut fip = FipLayout::clone(&fip);
                fip.attachments.remove(&router);
                self.namespaces.set(fip.port.network_id, Some(fip).filter(|fip| !fip.attachments.is_empty()));
            }
        }
        let Some((network, fip_attachment)) = network.zip(fip_attachment) else { return };
        let known = self.namespaces.get(network);
        if known.as_ref().is_none_or(|fip| fip.attachments.get(&router) != Some(&fip_attachment)) {
            let (port, mut attachments) =
                (fip_attachment.port.clone(), known.map(|it| it.attachments.clone()).unwrap_or_default());
            attachments.insert(router, fip_attachment);
            self.namespaces.set(network, Some(FipLayout { port, attachments }));
        }
    }

    fn adopt(&mut self, AdoptFipNamespace(network): AdoptFipNamespace) {
        if !self.namespaces.contains(network) {
            self.namespaces.set(network, None);
        }
    }

    fn list(&mut self, _: ListFipNamespaces) -> Vec<Arc<FipLayout>> {
        self.namespaces.wanted()
    }

    fn set_open(&mut self, SetOpen(network, is_open): SetOpen) {
        self.open.send_if_modified(|open| if is_open { open.insert(network) } else { open.remove(&network) });
    }

    fn follow_open(&mut self, _: FollowOpen) -> watch::Receiver<BTreeSet<NetworkId>> {
        self.open.subscribe()
    }

    fn leave(&mut self, Leave(network): Leave<NetworkId>) {
        self.namespaces.remove_if_unwanted(network);
    }
}
