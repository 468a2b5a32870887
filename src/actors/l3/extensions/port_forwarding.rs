//! Pulls each router's port forwardings. `plan::router` makes rules of them.

use actix::Addr;
use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use isospin_supervision::Call;
use serde_json::json;
use tracing::warn;

use super::extension::Extension;
use crate::{
    actors::l3::cache::RouterCache,
    bus::{Bus, Endpoint},
    msgs::{
        Version,
        actors::l3::RefreshWhere,
        objects,
        resources::{BulkPull, Push},
        router_info::{PortForwarding, RouterInfo},
    },
    settings::AgentMode,
};

const TYPE: &str = "PortForwarding";
const VERSION: Version = Version(1, 3);

pub(crate) struct PortForwardings {
    pub bus: Bus,
    pub cache: Addr<RouterCache>,
    pub mode: AgentMode,
}

impl Extension for PortForwardings {
    fn alias(&self) -> Option<&'static str> {
        Some("port_forwarding")
    }

    fn endpoint(&self) -> Option<Endpoint> {
        let (cache, topic) = (self.cache.clone(), format!("neutron-vo-{TYPE}-{VERSION}"));
        Some(Endpoint::fanouts("port-forwardings", [topic]).on_cast(move |push: Push| {
            for primitive in &push.resource_list {
                let id = objects::id_of(primitive).ok();
                let owner = objects::data::<PortForwarding>(primitive).ok().and_then(|pushed| pushed.router_id);
                cache.cast(RefreshWhere(Box::new(move |router| {
                    Some(router.id) == owner || router.forwardings.iter().any(|known| Some(known.id) == id)
                })));
            }
        }))
    }

    fn complete<'a>(&'a self, router: &'a mut RouterInfo) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let has_gateway = !router.distributed || self.mode == AgentMode::DvrSnat;
            if !has_gateway || router.forwarding_ips.is_empty() {
                return Ok(());
            }
            let floating_ips: Vec<_> = router.forwarding_ips.iter().map(|floating| floating.id).collect();
            let call = BulkPull {
                resource_type: TYPE.to_owned(),
                version: Some(VERSION),
                filter_kwargs: Some([("floatingip_id".to_owned(), json!(floating_ips))].into_iter().collect()),
            };
            for primitive in self.bus.call_server(&call).await.context("its port forwardings")? {
                match objects::data(&primitive) {
                    Ok(forwarding) => router.forwardings.push(forwarding),
                    Err(error) => warn!(router = %router.id, "ignoring a port forwarding: {error}"),
                }
            }
            Ok(())
        })
    }
}
