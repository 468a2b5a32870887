//! Keeps the routers up to date. The server's notifications only name a router, which is then pulled whole.

use std::rc::Rc;

use anyhow::Result;
use isospin_model::{NetworkId, RouterId};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use super::Agent;
use crate::{
    actors::namespace::{
        Roster,
        pull::{self, Pulled, Source},
    },
    bus::Endpoint,
    host::files,
    msgs::{
        Target, Version,
        agent::AgentUpdated,
        l2::NetworkUpdate,
        l3::{
            FipNamespaceDelete, GetRouterIds, RouterAddedToAgent, RouterDeleted, RouterRemovedFromAgent,
            RoutersUpdated, SyncRouters,
        },
        objects,
        resources::{BulkPull, Push},
        router_info::{PortForwarding, RouterInfo},
        topics,
    },
};

const ROUTERS_PER_CALL: usize = 32;
const FORWARDING_TYPE: &str = "PortForwarding";
const FORWARDING_VERSION: Version = Version(1, 3);

impl Agent {
    pub(crate) fn endpoints(self: &Rc<Self>) -> [Endpoint; 3] {
        let [updated, added, removed, deleted, all] = std::array::from_fn(|_| self.routers.clone());
        let routers = Endpoint::new(topics::L3_AGENT)
            .version(Version(1, 4))
            .on_cast(move |m: RoutersUpdated| m.routers.into_iter().for_each(|router| updated.refresh(router)))
            .on_cast(move |m: RouterAddedToAgent| m.payload.into_iter().for_each(|router| added.refresh(router)))
            .on_cast(move |m: RouterRemovedFromAgent| removed.withdraw(m.payload.router_id))
            .on_cast(move |m: RouterDeleted| deleted.withdraw(m.router_id))
            .on_cast(|_: FipNamespaceDelete| {})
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

    async fn sync(&self, ids: &[RouterId]) -> Result<Pulled<RouterId, RouterInfo>> {
        let call = SyncRouters { host: self.site.settings.common.host.clone(), router_ids: Some(ids.to_vec()) };
        let mut pulled = pull::read_each::<_, RouterInfo>(self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?);
        for id in ids {
            let outcome = pulled.entry(*id).or_insert(Ok(None));
            let Ok(Some(router)) = outcome else { continue };
            if router.ha || router.distributed {
                *outcome = Err("isospin runs neither HA nor distributed routers; move it to a stock agent".to_owned());
            } else if router.gw_port.is_none() && !self.site.settings.l3.handle_internal_only_routers {
                *outcome = Ok(None);
            } else if let Err(error) = self.add_forwardings(router).await {
                *outcome = Err(format!("its port forwardings: {error:#}"));
            }
        }
        Ok(pulled)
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

    fn roster(&self) -> &Rc<Roster<RouterId, RouterInfo>> {
        &self.routers
    }

    async fn everything(&self) -> Result<Pulled<RouterId, RouterInfo>> {
        let call = GetRouterIds { host: self.site.settings.common.host.clone() };
        let mut pulled = self.some(&self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?).await;
        // A disabled router needs a subtree only if it has left something on the host.
        pulled.retain(|_, outcome| !matches!(outcome, Ok(None)));
        Ok(pulled)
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

    fn on_host(&self) -> Vec<String> {
        let files = files::names_in(&self.radvd_files);
        let advertised = files.iter().filter_map(|name| name.strip_suffix(".radvd.conf")).map(str::to_owned);
        advertised.chain(self.site.owners()).collect()
    }
}
