//! Keeps the routers up to date. The server's notifications only name a router, which is then pulled whole.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use isospin_model::{NetworkId, RouterId};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use super::{
    agent::Agent,
    holders,
    names::{FIP_PREFIX, SNAT_PREFIX},
    subnets::ArpUpdate,
};
use crate::{
    actors::namespace::{
        ResourceRegistry,
        pull::{self, Pulled, Source},
    },
    bus::{Endpoint, RpcError},
    host::files,
    msgs::{
        Target, Version,
        agent::AgentUpdated,
        l2::NetworkUpdate,
        l3::{
            AddArpEntry, DelArpEntry, FipNamespaceDelete, GetAgentGatewayPort, GetRouterIds, RouterAddedToAgent,
            RouterDeleted, RouterRemovedFromAgent, RoutersUpdated, SyncRouters, UpdateAllHaNetworkPortStatuses,
        },
        objects,
        resources::{BulkPull, Push},
        router_info::{PortForwarding, RouterInfo, RouterPort},
        topics,
    },
    plan::router::distributed,
    settings::AgentMode,
};

const ROUTERS_PER_CALL: usize = 32;
const FORWARDING_TYPE: &str = "PortForwarding";
const FORWARDING_VERSION: Version = Version(1, 3);

impl Agent {
    pub(crate) fn endpoints(self: &Rc<Self>) -> [Endpoint; 3] {
        let [updated, added, removed, deleted, all] = std::array::from_fn(|_| self.routers.clone());
        let [came, went, disused] = std::array::from_fn(|_| self.clone());
        let routers = Endpoint::new(topics::L3_AGENT)
            .version(Version(1, 4))
            .on_cast(move |m: RoutersUpdated| m.routers.into_iter().for_each(|router| updated.refresh(router)))
            .on_cast(move |m: RouterAddedToAgent| m.payload.into_iter().for_each(|router| added.refresh(router)))
            .on_cast(move |m: RouterRemovedFromAgent| removed.withdraw(m.payload.router_id))
            .on_cast(move |m: RouterDeleted| deleted.withdraw(m.router_id))
            .on_cast(move |m: AddArpEntry| came.hear(ArpUpdate::Came(m.payload)))
            .on_cast(move |m: DelArpEntry| went.hear(ArpUpdate::Went(m.payload)))
            .on_cast(move |m: FipNamespaceDelete| {
                disused.refresh_if(|router| router.agent_gateway().is_some_and(|port| port.network_id == m.ext_net_id))
            })
            .on_cast(move |_: AgentUpdated| all.refresh_all());

        let agent = self.clone();
        let networks = Endpoint::fanouts("networks", [topics::NETWORK_UPDATE]).on_cast(move |m: NetworkUpdate| {
            let network = NetworkId::deserialize(&m.network["id"]).ok();
            agent.refresh_if(|router| {
                router.interfaces.iter().chain(&router.gw_port).any(|p| Some(p.network_id) == network)
            });
        });

        let (agent, topic) = (self.clone(), format!("neutron-vo-{FORWARDING_TYPE}-{FORWARDING_VERSION}"));
        let forwardings = Endpoint::fanouts("port-forwardings", [topic]).on_cast(move |m: Push| {
            for primitive in &m.resource_list {
                let id = objects::id_of(primitive).ok();
                let owner = objects::data::<PortForwarding>(primitive).ok().and_then(|pushed| pushed.router_id);
                agent.refresh_if(|router| {
                    Some(router.id) == owner || router.forwardings.iter().any(|f| Some(f.id) == id)
                });
            }
        });
        [routers, networks, forwardings]
    }

    fn refresh_if(&self, is_concerned: impl Fn(&RouterInfo) -> bool) {
        self.routers
            .wanted()
            .iter()
            .filter(|router| is_concerned(router))
            .for_each(|router| self.routers.refresh(router.id));
    }

    async fn pull(&self, routers: &[RouterId]) -> Pulled<RouterId, RouterInfo> {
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
        let call = SyncRouters { host: self.site.settings.common.host.clone(), router_ids: Some(ids.to_vec()) };
        let mut pulled =
            pull::read_each::<_, RouterInfo>(self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?).await?;
        for id in ids {
            let outcome = pulled.entry(*id).or_insert(Ok(None));
            let Ok(Some(router)) = outcome else { continue };
            if router.gw_port.is_none() && !self.site.settings.l3.handle_internal_only_routers {
                *outcome = Ok(None);
            } else if let Err(error) = self.complete(router).await {
                *outcome = Err(format!("{error:#}"));
            }
        }
        Ok(pulled)
    }

    /// Adds what the server's dictionary lacks.
    async fn complete(&self, router: &mut RouterInfo) -> Result<()> {
        let (settings, mode) = (&self.site.settings, self.site.settings.l3.agent_mode);
        self.ha_states.correct(router.id, router.ha_state.take());
        if router.distributed {
            ensure!(mode != AgentMode::Legacy, "it is distributed, and this agent's agent_mode is legacy");
        } else {
            ensure!(!router.ha || router.vrrp().is_some(), "it is highly available, and has no HA port here yet");
        }
        let lacks_way_out = distributed::needs_fip_namespace(router, settings) && router.agent_gateway().is_none();
        if let Some(gateway) = router.gw_port.as_ref().filter(|_| lacks_way_out) {
            let call = GetAgentGatewayPort { host: settings.common.host.clone(), network_id: gateway.network_id };
            let answer = self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await;
            match answer.map(RouterPort::deserialize) {
                Ok(Ok(port)) => router.agent_gateways.push(port),
                // With no address left on the external network, the router can still do all but floating IPs.
                Ok(Err(error)) => warn!(router = %router.id, "no port on the external network: {error}"),
                Err(RpcError::Remote(error)) => warn!(router = %router.id, "no port on the external network: {error}"),
                Err(error) => return Err(error).context("this host's port on the external network"),
            }
        }
        if !router.distributed || mode == AgentMode::DvrSnat {
            self.add_forwardings(router).await.context("its port forwardings")?;
        }
        Ok(())
    }

    /// After a reboot, keepalived must not start until the OVS agent has wired its port again: it would hear no peer.
    async fn distrust_ha_ports(&self, pulled: &mut Pulled<RouterId, RouterInfo>) -> Result<()> {
        let mut ports =
            pulled.values_mut().flatten().flatten().filter_map(|router| router.ha_interface.as_mut()).peekable();
        if self.has_rebooted.get() && ports.peek().is_some() {
            let call = UpdateAllHaNetworkPortStatuses { host: self.site.settings.common.host.clone() };
            self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
            ports.for_each(|port| port.status = None);
        }
        self.has_rebooted.set(false);
        Ok(())
    }

    /// Has each `fip-` namespace that nothing asks for looked into.
    async fn adopt_exits(&self, pulled: &Pulled<RouterId, RouterInfo>) {
        let routers = || pulled.values().flatten().flatten();
        for network in self.site.owners_by(FIP_PREFIX).await.iter().filter_map(|id| id.parse::<NetworkId>().ok()) {
            let is_needed = routers().filter_map(RouterInfo::agent_gateway).any(|port| port.network_id == network);
            if !(is_needed && self.site.settings.l3.agent_mode != AgentMode::DvrNoExternal)
                && self.fip_namespaces.registry.get(network).is_none()
            {
                self.fip_namespaces.registry.set(network, None);
            }
        }
    }

    async fn add_forwardings(&self, router: &mut RouterInfo) -> Result<()> {
        if router.forwarding_ips.is_empty() {
            return Ok(());
        }
        let floating_ips: Vec<_> = router.forwarding_ips.iter().map(|floating| floating.id).collect();
        let call = BulkPull {
            resource_type: FORWARDING_TYPE.to_owned(),
            version: Some(FORWARDING_VERSION),
            filter_kwargs: Some([("floatingip_id".to_owned(), json!(floating_ips))].into_iter().collect()),
        };
        for primitive in self.bus.call_server(&call).await? {
            match objects::data(&primitive) {
                Ok(forwarding) => router.forwardings.push(forwarding),
                Err(error) => warn!(router = %router.id, "ignoring a port forwarding: {error}"),
            }
        }
        Ok(())
    }
}

impl Source for Agent {
    type Key = RouterId;
    type Wanted = RouterInfo;

    fn registry(&self) -> &Rc<ResourceRegistry<RouterId, RouterInfo>> {
        &self.routers
    }

    async fn everything(&self) -> Result<Pulled<RouterId, RouterInfo>> {
        let call = GetRouterIds { host: self.site.settings.common.host.clone() };
        let mut pulled = self.pull(&self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?).await;
        self.distrust_ha_ports(&mut pulled).await?;
        self.adopt_exits(&pulled).await;
        // A disabled router needs a subtree only if it has left something on the host.
        pulled.retain(|_, outcome| !matches!(outcome, Ok(None)));
        Ok(pulled)
    }

    async fn some(&self, routers: &[RouterId]) -> Pulled<RouterId, RouterInfo> {
        self.pull(routers).await
    }

    async fn on_host(&self) -> Vec<String> {
        let directories = [self.radvd_files.clone(), self.ha_files.clone(), holders::directory(&self.site.settings)];
        let listed = files::blocking(move || Ok(directories.map(|directory| files::names_in(&directory))));
        let [radvd, ha, holders] = listed.await.unwrap_or_default();
        let advertised = radvd.iter().filter_map(|name| name.strip_suffix(".radvd.conf")).map(str::to_owned).collect();
        let cabled = self.fip_allocator.borrow().cables().map(|cable| cable.router.to_string()).collect();
        [advertised, ha, holders, cabled, self.site.owners().await, self.site.owners_by(SNAT_PREFIX).await].concat()
    }
}
