//! Finds out which of a router's conntrack helpers this kernel has. `plan::router` makes rules of those.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use isospin_supervision::Call;
use tokio::time::Instant;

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

/// How long the kernel's answer is relied on. Other routers' pulls wait while it is asked.
const TRIAL_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct ConntrackHelpers {
    cache: Addr<RouterCache>,
    settings: Arc<Settings>,
    /// When each helper was tried, and whether the kernel had it.
    tried: RefCell<BTreeMap<KernelHelper, (Instant, bool)>>,
}

impl ConntrackHelpers {
    pub(crate) fn new(cache: Addr<RouterCache>, settings: Arc<Settings>) -> Self {
        Self { cache, settings, tried: RefCell::default() }
    }

    async fn available(&self, wanted: BTreeSet<KernelHelper>) -> Result<BTreeSet<KernelHelper>> {
        self.tried.borrow_mut().retain(|_, (when, _)| when.elapsed() < TRIAL_EVERY);
        let untried = BTreeSet::from_iter(wanted.into_iter().filter(|it| !self.tried.borrow().contains_key(it)));
        if !untried.is_empty() {
            let found = available_among(untried.clone()).await?;
            let verdicts = untried.iter().map(|it| (it.clone(), (Instant::now(), found.contains(it))));
            self.tried.borrow_mut().extend(verdicts);
        }
        Ok(self.tried.borrow().iter().filter(|(_, (_, is_there))| *is_there).map(|(it, _)| it.clone()).collect())
    }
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
            let available = self.available(wanted).await.context("its conntrack helpers")?;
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
