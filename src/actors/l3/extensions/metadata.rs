//! Each router's metadata proxy.

use std::sync::Arc;

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_model::RouterId;
use isospin_supervision::Child;

use super::extension::{Applied, Extension, RouterExtension};
use crate::{
    actors::{metadata::Scope, namespace::MetadataSlot},
    host::netns::Netns,
    settings::Settings,
};

/// With `enable_metadata_proxy` off, it still ends a stock agent's proxy when a router goes.
pub(crate) struct MetadataProxies(pub Arc<Settings>);

struct Proxy {
    router: RouterId,
    slot: MetadataSlot,
    is_enabled: bool,
}

impl Extension for MetadataProxies {
    fn for_router(&self, router: RouterId) -> Option<Box<dyn RouterExtension>> {
        Some(Box::new(Proxy { router, slot: MetadataSlot::new(&self.0), is_enabled: self.0.l3.enable_metadata_proxy }))
    }
}

impl RouterExtension for Proxy {
    fn children(&self) -> Vec<Child> {
        Vec::from_iter(self.is_enabled.then(|| self.slot.child()))
    }

    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.slot.links.send_replace(applied.plan.networks.clone());
            self.slot.set(applied.netns, (!applied.progress.stands_by).then_some(Scope::Router(self.router)));
            Ok(())
        })
    }

    fn remove<'a>(&'a self, netns: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>> {
        self.slot.stop(netns, Scope::Router(self.router)).boxed_local()
    }
}
