//! Asks the server about networks.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use actix::Addr;
use anyhow::Result;
use futures::{StreamExt, stream};
use isospin_model::NetworkId;
use isospin_supervision::Call;
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use super::{agent::Agent, cache::NetworkCache};
use crate::{
    actors::namespace::pull::{self, Puller},
    bus::RpcError,
    host::files,
    msgs::{
        actors::{
            dhcp::{BeginNetworkPull, DatabaseRestored, FinishNetworkPull, PullApart, PullUnlisted},
            pulls::{Listing, PullAnswer, PullStatus, Pulled},
        },
        dhcp::{GetActiveNetworksInfo, GetNetworkInfo, PORTS_LEFT_OUT},
        network_info::NetworkInfo,
    },
    plan::dnsmasq::segments,
};

const PULLS_AT_ONCE: usize = 8;
/// A network that has more ports, or takes longer, is left to [`large`](super::large).
const MOST_PORTS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct NetworkPuller {
    pub agent: Rc<Agent>,
    pub cache: Addr<NetworkCache>,
}

impl Puller for NetworkPuller {
    type Cache = NetworkCache;

    fn cache(&self) -> &Addr<NetworkCache> {
        &self.cache
    }

    async fn pull(&self) -> PullStatus {
        let (order, is_unlisted) = self.cache.call(BeginNetworkPull).await;
        let mut listing = Listing::NotAsked;
        if order.everything {
            match self.everything(is_unlisted, &order.keys).await {
                Ok(answers) => return self.cache.call(answers).await,
                Err(error) => listing = Listing::Failed(format!("{error:#}")),
            }
        }
        let answer = PullAnswer { listing, pulled: self.some(&order.keys).await };
        self.cache.call(FinishNetworkPull { answer, large: None }).await
    }

    fn database_restored(&self) {
        self.cache.cast(DatabaseRestored);
    }
}

impl NetworkPuller {
    pub(super) async fn list(&self) -> Result<Vec<Value>, RpcError> {
        let host = self.agent.host().to_owned();
        let call = GetActiveNetworksInfo { host, enable_dhcp_filter: Some(false), most_ports: Some(MOST_PORTS) };
        self.agent.bus.call_server(&call).await
    }

    /// The network, however large it is.
    pub(super) async fn whole(&self, id: NetworkId) -> Result<Option<NetworkInfo>> {
        read(self.describe(id, None).await?).await
    }

    async fn describe(&self, network_id: NetworkId, most_ports: Option<usize>) -> Result<Option<Value>, RpcError> {
        let host = Some(self.agent.host().to_owned());
        self.agent.bus.call_server(&GetNetworkInfo { network_id, host, most_ports }).await
    }

    async fn everything(&self, is_unlisted: bool, asked_for: &[NetworkId]) -> Result<FinishNetworkPull> {
        let on_host = self.agent.networks_on_host().await;
        let listed = if is_unlisted { None } else { self.list_unless_too_large().await? };
        let (pulled, large) = match listed {
            Some(listed) => {
                let (large, whole): (Vec<_>, Vec<_>) = listed.into_iter().partition(lacks_ports);
                let large = BTreeSet::from_iter(large.iter().filter_map(|it| it["id"].as_str()?.parse().ok()));
                let mut pulled = pull::read_each(whole).await?;
                pulled.retain(|_, outcome| !matches!(outcome, Ok(Some(network)) if self.is_idle(network)));
                (pulled, Some(large))
            }
            None => {
                let mut networks = self.cache.call(PullUnlisted { on_host: on_host.clone() }).await;
                networks.extend(asked_for);
                networks.sort_unstable();
                networks.dedup();
                (self.some(&networks).await, None)
            }
        };
        Ok(FinishNetworkPull { answer: PullAnswer { listing: Listing::Complete { on_host }, pulled }, large })
    }

    /// A network without DHCP needs a subtree only for as long as it takes to give its port back.
    fn is_idle(&self, network: &NetworkInfo) -> bool {
        !network.needs_dhcp() && segments::own_ports(network, self.agent.host()).next().is_none()
    }

    async fn list_unless_too_large(&self) -> Result<Option<Vec<Value>>, RpcError> {
        match self.list().await {
            Err(RpcError::Timeout { .. }) if self.server_answers().await => Ok(None),
            listed => listed.map(Some),
        }
    }

    async fn server_answers(&self) -> bool {
        matches!(timeout(TIMEOUT, self.describe(NetworkId(Uuid::nil()), None)).await, Ok(Ok(_)))
    }

    /// An entry for each of the networks, but for those that turn out to be large or slow.
    async fn some(&self, networks: &[NetworkId]) -> Pulled<NetworkId, NetworkInfo> {
        let one = async |&id: &NetworkId| {
            let outcome = match timeout(TIMEOUT, self.describe(id, Some(MOST_PORTS))).await {
                Ok(Ok(answer)) if !answer.as_ref().is_some_and(lacks_ports) => read(answer).await,
                Ok(Err(error)) => Err(error.into()),
                _ => {
                    self.cache.cast(PullApart(id));
                    return None;
                }
            };
            Some((id, outcome.map_err(|error| format!("{error:#}"))))
        };
        let answers: Vec<_> = stream::iter(networks).map(one).buffer_unordered(PULLS_AT_ONCE).collect().await;
        answers.into_iter().flatten().collect()
    }
}

async fn read(answer: Option<Value>) -> Result<Option<NetworkInfo>> {
    files::blocking(move || Ok(answer.map(serde_json::from_value).transpose()?)).await
}

fn lacks_ports(network: &Value) -> bool {
    network.get(PORTS_LEFT_OUT).is_some()
}
