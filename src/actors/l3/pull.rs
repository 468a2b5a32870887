//! Asks the server about routers.

use std::collections::BTreeSet;

use actix::Addr;
use anyhow::{Context, Result, ensure};
use isospin_model::{NetworkId, RouterId};
use isospin_supervision::Call;
use serde::Deserialize;
use tracing::warn;

use super::{
    cache::RouterCache,
    holders,
    links::RouterLinks,
    names::{FIP_PREFIX, SNAT_PREFIX},
};
use crate::{
    actors::namespace::pull::{self, Puller},
    bus::RpcError,
    host::files,
    msgs::{
        Target,
        actors::{
            l3::{AdoptFipNamespace, BeginRouterPull, FinishRouterPull, FollowVethPairs, ServerHasHaState},
            pulls::{Listing, PullAnswer, PullStatus, Pulled},
        },
        l3::{GetAgentGatewayPort, GetRouterIds, SyncRouters, UpdateAllHaNetworkPortStatuses},
        router_info::{RouterInfo, RouterPort},
        topics,
    },
    plan::router::{self as plan, distributed},
    settings::{AgentExtension, AgentMode, Settings},
};

const ROUTERS_PER_CALL: usize = 32;

#[derive(Clone)]
pub(crate) struct RouterPuller {
    pub links: RouterLinks,
}

impl Puller for RouterPuller {
    type Cache = RouterCache;

    fn cache(&self) -> &Addr<RouterCache> {
        &self.links.cache
    }

    async fn pull(&self) -> PullStatus {
        let (order, has_rebooted) = self.links.cache.call(BeginRouterPull).await;
        let mut listing = Listing::NotAsked;
        if order.everything {
            match self.everything(has_rebooted).await {
                Ok(answer) => return self.links.cache.call(FinishRouterPull(answer)).await,
                Err(error) => listing = Listing::Failed(format!("{error:#}")),
            }
        }
        let answer = PullAnswer { listing, pulled: self.some(&order.keys).await };
        self.links.cache.call(FinishRouterPull(answer)).await
    }
}

impl RouterPuller {
    async fn everything(&self, has_rebooted: bool) -> Result<PullAnswer<RouterId, RouterInfo>> {
        let (agent, on_host) = (&self.links.agent, routers_on_host(&self.links).await);
        let ids = agent.bus.call(&Target::any(topics::L3_PLUGIN), &GetRouterIds { host: agent.host() }).await?;
        let mut pulled = self.some(&ids).await;
        if has_rebooted {
            self.distrust_ha_ports(&mut pulled).await?;
        }
        self.adopt_fip_namespaces(&pulled).await;
        // A disabled router needs a subtree only if it has left something on the host.
        pulled.retain(|_, outcome| !matches!(outcome, Ok(None)));
        Ok(PullAnswer { listing: Listing::Complete { on_host }, pulled })
    }

    async fn some(&self, routers: &[RouterId]) -> Pulled<RouterId, RouterInfo> {
        let mut pulled = Pulled::new();
        for batch in routers.chunks(ROUTERS_PER_CALL) {
            match self.sync(batch).await {
                Ok(answered) => pulled.extend(answered),
                Err(error) => pulled.extend(batch.iter().map(|router| (*router, Err(format!("{error:#}"))))),
            }
        }
        pulled
    }

    async fn sync(&self, ids: &[RouterId]) -> Result<Pulled<RouterId, RouterInfo>> {
        let agent = &self.links.agent;
        let call = SyncRouters { host: agent.host(), router_ids: Some(ids.to_vec()) };
        let dictionaries = agent.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
        let mut pulled = pull::read_each::<_, RouterInfo>(dictionaries).await?;
        for id in ids {
            let outcome = pulled.entry(*id).or_insert(Ok(None));
            let Ok(Some(router)) = outcome else { continue };
            if router.gw_port.is_none() && !agent.local.settings.l3.handle_internal_only_routers {
                *outcome = Ok(None);
            } else if let Err(error) = self.complete(router).await {
                *outcome = Err(format!("{error:#}"));
            }
        }
        Ok(pulled)
    }

    /// Adds what the server's dictionary lacks.
    async fn complete(&self, router: &mut RouterInfo) -> Result<()> {
        let RouterLinks { agent, ha_states, extensions, .. } = &self.links;
        let settings = &agent.local.settings;
        ha_states.cast(ServerHasHaState(router.id, router.ha_state.take()));
        if router.distributed {
            let is_legacy = settings.l3.agent_mode == AgentMode::Legacy;
            ensure!(!is_legacy, "it is distributed, and this agent's agent_mode is legacy");
        } else {
            ensure!(!router.ha || router.vrrp().is_some(), "it is highly available, and has no HA port here yet");
        }
        let lacks_way_out = distributed::needs_fip_namespace(router, settings) && router.agent_gateway().is_none();
        if let Some(gateway) = router.gw_port.as_ref().filter(|_| lacks_way_out) {
            let call = GetAgentGatewayPort { host: agent.host(), network_id: gateway.network_id };
            let answer = agent.bus.call(&Target::any(topics::L3_PLUGIN), &call).await;
            match answer.map(RouterPort::deserialize) {
                Ok(Ok(port)) => router.agent_gateways.push(port),
                // With no address left on the external network, the router can still do all but floating IPs.
                Ok(Err(error)) => warn!(router = %router.id, "no port on the external network: {error}"),
                Err(RpcError::Remote(error)) => warn!(router = %router.id, "no port on the external network: {error}"),
                Err(error) => return Err(error).context("this host's port on the external network"),
            }
        }
        for extension in extensions.iter() {
            extension.complete(router).await?;
        }
        name_missing_extensions(router, settings);
        Ok(())
    }

    /// After a reboot, keepalived must not start until the OVS agent has wired its port again: it would hear no peer.
    async fn distrust_ha_ports(&self, pulled: &mut Pulled<RouterId, RouterInfo>) -> Result<()> {
        let mut ports =
            pulled.values_mut().flatten().flatten().filter_map(|router| router.ha_interface.as_mut()).peekable();
        if ports.peek().is_some() {
            let call = UpdateAllHaNetworkPortStatuses { host: self.links.agent.host() };
            self.links.agent.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
            for port in ports {
                port.status = None;
            }
        }
        Ok(())
    }

    /// Has each `fip-` namespace that nothing asks for looked into.
    async fn adopt_fip_namespaces(&self, pulled: &Pulled<RouterId, RouterInfo>) {
        let local = &self.links.agent.local;
        let routers = || pulled.values().flatten().flatten();
        for network in local.owners_by(FIP_PREFIX).await.iter().filter_map(|id| id.parse::<NetworkId>().ok()) {
            let is_needed = routers().filter_map(RouterInfo::agent_gateway).any(|port| port.network_id == network);
            if !is_needed || local.settings.l3.agent_mode == AgentMode::DvrNoExternal {
                self.links.fip_namespaces.cast(AdoptFipNamespace(network));
            }
        }
    }
}

fn name_missing_extensions(router: &mut RouterInfo, settings: &Settings) {
    let has_gateway = plan::has_gateway(router, settings);
    let has_helpers = !router.conntrack_helpers.is_empty() && (has_gateway || !router.distributed);
    for (is_needed, extension, what) in [
        (router.enable_ndp_proxy && has_gateway, AgentExtension::NdpProxy, "NDP proxies and their filter"),
        (has_helpers, AgentExtension::ConntrackHelper, "conntrack helpers"),
    ] {
        if is_needed && !settings.agent.extensions.contains(&extension) {
            router.left_out.push(format!("its {what} need {extension} in [agent] extensions"));
        }
    }
}

/// Those for which the role, or a stock agent before it, has left something on the host.
pub(super) async fn routers_on_host(links: &RouterLinks) -> BTreeSet<RouterId> {
    let RouterLinks { agent, fip_allocator, extensions, .. } = links;
    let directories = [agent.ha_files.clone(), holders::directory(&agent.local.settings)];
    let listed = files::blocking(move || Ok(directories.iter().flat_map(|it| files::names_in(it)).collect()));
    let mut ids: Vec<String> = listed.await.unwrap_or_default();
    ids.extend(agent.local.owners().await);
    ids.extend(agent.local.owners_by(SNAT_PREFIX).await);
    for extension in extensions.iter() {
        ids.extend(extension.routers_on_host().await);
    }
    let pairs = fip_allocator.call(FollowVethPairs).await;
    ids.iter().filter_map(|id| id.parse().ok()).chain(pairs.borrow().iter().map(|pair| pair.router)).collect()
}
