//! The actor that tells the server which of a router's floating IPs work.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
};

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_model::{FloatingIpId, RouterId};
use isospin_supervision::{Child, Life, publish};
use tokio::sync::watch;

use super::extension::{Applied, Extension, RouterExtension};
use crate::{
    bus::Bus,
    host::netns::Netns,
    msgs::{Target, l3::UpdateFloatingipStatuses, topics},
};

pub(crate) struct FloatingIpStatuses(pub Bus);

struct RouterStatuses {
    bus: Bus,
    router: RouterId,
    /// `None` until that is known.
    working: watch::Sender<Option<Working>>,
}

#[derive(Clone, Default, PartialEq)]
struct Working {
    /// Each with whether the server is known to say so, and its revision.
    floating_ips: BTreeMap<FloatingIpId, (bool, Option<u64>)>,
    is_distributed: bool,
}

impl Extension for FloatingIpStatuses {
    fn for_router(&self, router: RouterId) -> Option<Box<dyn RouterExtension>> {
        Some(Box::new(RouterStatuses { bus: self.0.clone(), router, working: watch::Sender::new(None) }))
    }
}

impl RouterExtension for RouterStatuses {
    fn children(&self) -> Vec<Child> {
        let (bus, router, working) = (self.bus.clone(), self.router, self.working.subscribe());
        vec![Child::task("floating-ips", move |life| run(life, bus.clone(), router, working.clone()))]
    }

    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>> {
        if applied.is_working {
            let (floating_ips, is_distributed) = (applied.plan.floating_ips.clone(), applied.router.distributed);
            publish(&self.working, Some(Working { floating_ips, is_distributed }));
        }
        ready(Ok(())).boxed_local()
    }

    fn remove<'a>(&'a self, _: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>> {
        self.working.send_replace(None);
        ready(Ok(())).boxed_local()
    }
}

async fn run(life: Life, bus: Bus, router_id: RouterId, mut working: watch::Receiver<Option<Working>>) -> Result<()> {
    let server = Target::any(topics::L3_PLUGIN);
    // Even an empty first report makes the server look for floating IPs that were removed while the agent was down.
    let mut reported = None::<BTreeSet<FloatingIpId>>;
    loop {
        let Working { floating_ips: now, is_distributed } =
            working.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        let gone: Vec<_> = reported.iter().flatten().filter(|id| !now.contains_key(id)).collect();
        // One that has left a distributed router here may already work on another host.
        let down = gone.iter().filter(|_| !is_distributed).map(|id| (**id, "DOWN".to_owned()));
        let new = now.iter().filter(|(_, (is_shown, _))| !is_shown).map(|(id, _)| (*id, "ACTIVE".to_owned()));
        let report = UpdateFloatingipStatuses { router_id, fip_statuses: down.chain(new).collect() };
        if reported.is_none() || !gone.is_empty() || !report.fip_statuses.is_empty() {
            life.wait_for("the server", || bus.call(&server, &report)).await;
        }
        reported = Some(now.into_keys().collect());
        working.changed().await?;
    }
}
