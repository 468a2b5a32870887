//! Pulls each router's NDP proxies and where their ports are. `plan::router` makes entries, routes and rules of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use actix::Addr;
use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use isospin_model::PortId;
use isospin_supervision::Call;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{extension::Extension, pushes::routers_of};
use crate::{
    actors::l3::cache::RouterCache,
    bus::{Bus, Endpoint},
    host::files,
    msgs::{
        Failure, Version,
        actors::l3::RefreshWhere,
        agent::{ANSWERS_FOR_GUESTS, L3_AGENT},
        objects::{self, Object, Port},
        resources::{BulkPull, Event, Primitive, Push, ResourceType},
        router_info::{NdpProxy, RouterInfo},
        topics,
    },
    plan::router::{self as plan, distributed::needs_fip_namespace, ndp_proxy},
    settings::Settings,
};

const ALIAS: &str = "ndp_proxy";

pub(crate) struct NdpProxies {
    pub bus: Bus,
    pub cache: Addr<RouterCache>,
    pub settings: Arc<Settings>,
}

/// The data of an `Agent` object.
#[derive(Deserialize)]
struct Peer {
    host: String,
    /// JSON, as text.
    configurations: String,
}

impl Extension for NdpProxies {
    fn alias(&self) -> Option<&'static str> {
        Some(ALIAS)
    }

    /// No server tells of a proxy whose port has moved, and a stock one not of a proxy that went with its port.
    fn endpoint(&self) -> Option<Endpoint> {
        let ports = ResourceType::Port.versions().iter().map(|&version| ResourceType::Port.topic(version));
        let (cache, topics) = (self.cache.clone(), ports.chain([topics::NDP_PROXY_PUSHES.to_owned()]));
        Some(Endpoint::fanouts("ndp-proxies", topics).on(move |push: Push| {
            let cache = cache.clone();
            async move {
                cache.cast(files::blocking(move || Ok(concerned_by(&push))).await.map_err(Failure::internal)?);
                Ok(())
            }
        }))
    }

    fn complete<'a>(&'a self, router: &'a mut RouterInfo) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move { self.pull(router).await.context("its NDP proxies") })
    }
}

impl NdpProxies {
    async fn pull(&self, router: &mut RouterInfo) -> Result<()> {
        let (has_gateway, is_exit) =
            (plan::has_gateway(router, &self.settings), needs_fip_namespace(router, &self.settings));
        if !router.enable_ndp_proxy || !(has_gateway || is_exit) {
            return Ok(());
        }
        let listed = self.bulk_pull("NDPProxy", Version(1, 0), json!({"router_id": [router.id]})).await?;
        let listed: Vec<NdpProxy> = listed.iter().map(|it| objects::data(it)).collect::<Result<_, _>>()?;
        let mut ports = Vec::new();
        if !listed.is_empty() {
            let ids = BTreeSet::from_iter(listed.iter().map(|proxy| proxy.port_id));
            let pulled = self.bulk_pull("Port", ResourceType::Port.oldest(), json!({"id": ids})).await?;
            ports.extend(pulled.iter().filter_map(|primitive| Port::read(primitive).ok()));
        }
        let mut exits = BTreeSet::from_iter(is_exit.then(|| self.settings.common.host.clone()));
        if router.distributed && has_gateway && !ports.is_empty() {
            exits.extend(self.exits_among(ports.iter().map(ndp_proxy::host_of).collect()).await?);
        }
        ndp_proxy::place(router, listed, &ports, &exits, has_gateway, &self.settings);
        Ok(())
    }

    /// The hosts that answer from a way out of their own. In the mode `dvr_snat` a stock agent does not.
    async fn exits_among(&self, hosts: BTreeSet<&str>) -> Result<Vec<String>> {
        let mut exits = Vec::new();
        for primitive in
            self.bulk_pull("Agent", Version(1, 1), json!({"host": hosts, "agent_type": [L3_AGENT]})).await?
        {
            let Peer { host, configurations } = objects::data(&primitive)?;
            let configurations: Value = serde_json::from_str(&configurations)?;
            let has_extension = configurations["extensions"].as_array().is_some_and(|all| all.contains(&json!(ALIAS)));
            if has_extension && (configurations["agent_mode"] == "dvr" || configurations[ANSWERS_FOR_GUESTS] == true) {
                exits.push(host);
            }
        }
        Ok(exits)
    }

    async fn bulk_pull(&self, kind: &str, version: Version, filters: Value) -> Result<Vec<Primitive>> {
        let filter_kwargs = filters.as_object().cloned();
        let call = BulkPull { resource_type: kind.to_owned(), version: Some(version), filter_kwargs };
        Ok(self.bus.call_server(&call).await?)
    }
}

/// For a push of proxies, or of ports.
fn concerned_by(push: &Push) -> RefreshWhere {
    let routers = routers_of(push);
    let mut ports = BTreeMap::new();
    for primitive in &push.resource_list {
        let port = Port::read(primitive).ok().filter(|_| push.event_type != Event::Deleted);
        ports.extend(objects::id_of(primitive).ok().map(|id| (PortId(id), port)));
    }
    RefreshWhere(Box::new(move |router| {
        let is_outdated = |proxy: &NdpProxy| match ports.get(&proxy.port_id) {
            Some(Some(port)) => {
                let has_moved = router.distributed && ndp_proxy::host_of(port) != proxy.host;
                has_moved || !port.fixed_ips.contains(&proxy.ip_address.into())
            }
            Some(None) => true,
            None => false,
        };
        let is_concerned = |proxy: &NdpProxy| ports.contains_key(&proxy.port_id);
        routers.contains(&router.id)
            || router.ndp_proxies.iter().flatten().any(is_outdated)
            || router.idle_ndp_proxies.iter().any(is_concerned)
    }))
}
