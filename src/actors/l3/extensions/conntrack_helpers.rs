//! Finds out which of a router's conntrack helpers this kernel has. `plan::router` makes rules of those.

use std::{collections::BTreeSet, sync::Arc};

use actix::Addr;
use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use isospin_supervision::Call;

use super::{extension::Extension, pushes::routers_of};
use crate::{
    actors::l3::cache::RouterCache,
    bus::Endpoint,
    host::{netfilter, netns::Netns},
    msgs::{actors::l3::RefreshWhere, resources::Push, router_info::RouterInfo, topics},
    plan::router::{
        self as plan,
        helpers::{self, KernelHelper},
    },
    settings::Settings,
};

pub(crate) struct ConntrackHelpers {
    pub cache: Addr<RouterCache>,
    pub settings: Arc<Settings>,
}

impl Extension for ConntrackHelpers {
    fn alias(&self) -> Option<&'static str> {
        Some("conntrack_helper")
    }

    fn endpoint(&self) -> Option<Endpoint> {
        let cache = self.cache.clone();
        let endpoint = Endpoint::fanouts("conntrack-helpers", [topics::CONNTRACK_HELPER_PUSHES]);
        Some(endpoint.on_cast(move |push: Push| {
            let routers = routers_of(&push);
            cache.cast(RefreshWhere(Box::new(move |router| routers.contains(&router.id))));
        }))
    }

    fn complete<'a>(&'a self, router: &'a mut RouterInfo) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let is_elsewhere = router.distributed && !plan::has_gateway(router, &self.settings);
            if is_elsewhere || router.conntrack_helpers.is_empty() {
                return Ok(());
            }
            let wanted = router.conntrack_helpers.iter().filter_map(KernelHelper::of).collect();
            let available = available_among(wanted).await.context("its conntrack helpers")?;
            router.attached_helpers = helpers::choose(&router.conntrack_helpers, &available, &mut router.left_out);
            Ok(())
        })
    }
}

/// One missing helper would make the kernel refuse a router's whole table, so they are tried out elsewhere first.
async fn available_among(wanted: BTreeSet<KernelHelper>) -> Result<BTreeSet<KernelHelper>> {
    let scratch = Netns::nameless().await?;
    if netfilter::install(&scratch, &helpers::trial(&wanted)).await.is_ok() {
        return Ok(wanted);
    }
    // If this fails too, no helper is to blame.
    netfilter::install(&scratch, &helpers::trial([])).await?;
    let mut available = BTreeSet::new();
    for helper in wanted {
        if netfilter::install(&scratch, &helpers::trial([&helper])).await.is_ok() {
            available.insert(helper);
        }
    }
    Ok(available)
}
