//! Asks the server about networks.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use isospin_model::NetworkId;
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use super::agent::Agent;
use crate::{
    actors::namespace::{
        ResourceRegistry,
        pull::{self, Pulled, Source},
    },
    bus::RpcError,
    host::files,
    msgs::{
        dhcp::{GetActiveNetworksInfo, GetNetworkInfo, PORTS_LEFT_OUT},
        network_info::NetworkInfo,
    },
    plan::dnsmasq::port,
};

const PULLS_AT_ONCE: usize = 8;
/// A network that has more ports, or takes longer, is left to [`large`](super::large).
const MOST_PORTS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(5);

impl Agent {
    pub(super) fn listing(&self) -> GetActiveNetworksInfo {
        GetActiveNetworksInfo {
            host: self.host().to_owned(),
            enable_dhcp_filter: Some(false),
            most_ports: Some(MOST_PORTS),
        }
    }

    async fn describe(&self, network_id: NetworkId, most_ports: Option<usize>) -> Result<Option<Value>, RpcError> {
        self.bus.call_server(&GetNetworkInfo { network_id, host: Some(self.host().to_owned()), most_ports }).await
    }

    /// The network as it is to be served, however large it is.
    pub(super) async fn pull_whole(&self, id: NetworkId) -> Result<Option<NetworkInfo>> {
        let news = self.recent.listen();
        let network = self.read(id, self.describe(id, None).await?).await?;
        Ok(network.and_then(|network| self.to_serve(network, &news)))
    }

    async fn read(&self, id: NetworkId, answer: Option<Value>) -> Result<Option<NetworkInfo>> {
        let network: Option<NetworkInfo> =
            files::blocking(move || Ok(answer.map(serde_json::from_value).transpose()?)).await?;
        // A stock server also describes a network that it has taken from this host, with the host's port reserved.
        let is_unproven = self.large.is_unlisted() && self.recent.is_leftover(id);
        Ok(network.filter(|network| !is_unproven || port::own(network, self.host()).is_some()))
    }

    /// Without the list, the networks that are here already are asked for one by one.
    async fn those_here(&self) -> Pulled<NetworkId, NetworkInfo> {
        let leftovers = self.strays().await;
        let served = self.networks.wanted().into_iter().map(|network| network.id);
        let networks = Vec::from_iter(served.chain(leftovers.iter().copied()));
        self.recent.set_leftovers(leftovers);
        let pulled = self.some(&networks).await;
        // One that has been pulled apart meanwhile is not to be taken for absent.
        let served = self.networks.wanted().into_iter().map(|network| network.id);
        served.filter(|id| !pulled.contains_key(id)).for_each(|id| self.large.pull(id));
        pulled
    }

    async fn server_answers(&self) -> bool {
        matches!(timeout(PATIENCE, self.describe(NetworkId(Uuid::nil()), None)).await, Ok(Ok(_)))
    }
}

impl Source for Agent {
    type Key = NetworkId;
    type Wanted = NetworkInfo;

    fn registry(&self) -> &Rc<ResourceRegistry<NetworkId, NetworkInfo>> {
        &self.networks
    }

    async fn everything(&self) -> Result<Pulled<NetworkId, NetworkInfo>> {
        if self.large.is_unlisted() {
            return Ok(self.those_here().await);
        }
        let news = self.recent.listen();
        let listed = match self.bus.call_server(&self.listing()).await {
            Ok(listed) => listed,
            Err(error) if matches!(error, RpcError::Timeout { .. }) && self.server_answers().await => {
                self.large.mark_unlisted();
                return Ok(self.those_here().await);
            }
            Err(error) => return Err(error.into()),
        };
        let (large, whole): (Vec<_>, Vec<_>) = listed.into_iter().partition(lacks_ports);
        let large = BTreeSet::from_iter(large.iter().filter_map(|it| it["id"].as_str()?.parse::<NetworkId>().ok()));
        let mut pulled = pull::read_each::<NetworkId, NetworkInfo>(whole).await?;
        self.large.retain(|network| large.contains(&network));
        large.into_iter().for_each(|network| self.large.pull(network));

        // An idle network needs a subtree only for as long as it takes to give its port back.
        let is_settled = |network: &NetworkInfo| !network.needs_dhcp() && port::own(network, self.host()).is_none();
        pulled.retain(|_, outcome| !matches!(outcome, Ok(Some(network)) if is_settled(network)));
        for network in pulled.values_mut().flatten() {
            *network = network.take().and_then(|network| self.to_serve(network, &news));
        }
        Ok(pulled)
    }

    async fn some(&self, networks: &[NetworkId]) -> Pulled<NetworkId, NetworkInfo> {
        let news = self.recent.listen();
        let one = async |&id: &NetworkId| {
            let quick = async { timeout(PATIENCE, self.describe(id, Some(MOST_PORTS))).await.ok() };
            let outcome = match if self.large.contains(id) { None } else { quick.await } {
                Some(Ok(answer)) if !answer.as_ref().is_some_and(lacks_ports) => self.read(id, answer).await,
                Some(Err(error)) => Err(error.into()),
                _ => {
                    self.large.pull(id);
                    return None;
                }
            };
            Some((id, outcome.map_err(|error| format!("{error:#}"))))
        };
        let answers: Vec<_> = stream::iter(networks).map(one).buffer_unordered(PULLS_AT_ONCE).collect().await;
        let mut pulled = Pulled::from_iter(answers.into_iter().flatten());
        for network in pulled.values_mut().flatten() {
            *network = network.take().and_then(|network| self.to_serve(network, &news));
        }
        pulled
    }

    fn is_pulled_apart(&self, network: NetworkId) -> bool {
        self.large.contains(network)
    }

    fn database_restored(&self) {
        self.recent.forget_deletions();
        self.ready.repeat();
    }

    async fn on_host(&self) -> Vec<String> {
        let directory = self.files.clone();
        let with_files = files::blocking(move || Ok(files::names_in(&directory))).await.unwrap_or_default();
        [self.site.owners().await, with_files].concat()
    }
}

fn lacks_ports(network: &Value) -> bool {
    network.get(PORTS_LEFT_OUT).is_some()
}
