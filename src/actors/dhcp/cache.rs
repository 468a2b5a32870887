//! Keeps the networks up to date from the server's notifications and answers, in whatever order they come.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use isospin_model::{NetworkId, PortId};
use serde::de::DeserializeOwned;
use serde_json::Value;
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
        Method,
        agent::AgentUpdated,
        dhcp::*,
        network_info::{NetworkInfo, Port},
        topics,
    },
    plan::dnsmasq::port,
};

const REMEMBERED_DELETIONS: usize = 10_000;
const PULLS_AT_ONCE: usize = 8;

/// What a late message or a slow answer must not undo.
#[derive(Default)]
pub(super) struct Recent {
    deleted: RefCell<(BTreeSet<PortId>, VecDeque<PortId>)>,
    /// While a pull is in progress, the ports that were pushed since it began.
    pushed: RefCell<Option<BTreeMap<PortId, Port>>>,
}

impl Recent {
    fn is_deleted(&self, port: PortId) -> bool {
        self.deleted.borrow().0.contains(&port)
    }

    fn delete(&self, port: PortId) {
        let (ports, order) = &mut *self.deleted.borrow_mut();
        order.extend(ports.insert(port).then_some(port));
        if order.len() > REMEMBERED_DELETIONS {
            order.pop_front().map(|oldest| ports.remove(&oldest));
        }
    }
}

impl Agent {
    pub(crate) fn endpoint(self: &Rc<Self>) -> Endpoint {
        let refresh = |agent: &Rc<Self>, network| agent.networks.refresh(network);
        let push = |agent: &Rc<Self>, port| agent.port_changed(port);
        let withdraw = |agent: &Rc<Self>, network| agent.networks.withdraw(network);
        let agent = self.clone();
        Endpoint::new(topics::DHCP_AGENT)
            .on_cast(self.handler(|m: NetworkCreateEnd| field(&m.payload, "/network/id"), refresh))
            .on_cast(self.handler(|m: NetworkUpdateEnd| field(&m.payload, "/network/id"), refresh))
            .on_cast(self.handler(|m: NetworkDeleteEnd| field(&m.payload, "/network_id"), withdraw))
            .on_cast(self.handler(|m: SubnetCreateEnd| field(&m.payload, "/subnet/network_id"), refresh))
            .on_cast(self.handler(|m: SubnetUpdateEnd| field(&m.payload, "/subnet/network_id"), refresh))
            .on_cast(self.handler(|m: SubnetDeleteEnd| field(&m.payload, "/network_id"), refresh))
            .on_cast(self.handler(|m: PortCreateEnd| field(&m.payload, "/port"), push))
            .on_cast(self.handler(|m: PortUpdateEnd| field(&m.payload, "/port"), push))
            .on_cast(self.handler(
                |m: PortDeleteEnd| Ok((field(&m.payload, "/network_id")?, field(&m.payload, "/port_id")?)),
                |agent, (network, port)| agent.port_deleted(network, port),
            ))
            .on_cast(move |_: AgentUpdated| agent.networks.refresh_all())
    }

    fn handler<M: Method, T, R: Fn(M) -> Result<T>, A: Fn(&Rc<Self>, T)>(
        self: &Rc<Self>,
        read: R,
        act: A,
    ) -> impl Fn(M) + use<M, T, R, A> {
        let agent = self.clone();
        move |message| match read(message) {
            Ok(subject) => act(&agent, subject),
            Err(error) => warn!("ignoring {}: {error:#}", M::NAME),
        }
    }

    pub(super) fn port_changed(&self, port: Port) {
        if self.recent.is_deleted(port.id) {
            return;
        }
        if let Some(pushed) = &mut *self.recent.pushed.borrow_mut()
            && is_current(&port, pushed.get(&port.id))
        {
            pushed.insert(port.id, port.clone());
        }
        self.networks.modify(port.network_id, |network| {
            let id = port.id;
            let is_taken = self.add_port(network, port);
            // Only with a change that wakes the network's actor, or nothing would ever serve the expectation.
            if is_taken {
                self.ready.expect(network.id, id);
            }
            is_taken
        });
    }

    fn port_deleted(&self, network: NetworkId, port: PortId) {
        self.recent.delete(port);
        self.networks.modify(network, |network| network.ports.remove(port));
    }

    /// Says whether the port was taken, as it is unless a newer revision is known.
    fn add_port(&self, network: &mut NetworkInfo, port: Port) -> bool {
        if !is_current(&port, network.ports.get(&port.id).map(AsRef::as_ref)) {
            return false;
        }
        // An address was reused, and word of its earlier holder is still on its way. The server settles who is right.
        if network.ports.insert(port) {
            self.networks.refresh(network.id);
        }
        true
    }

    /// Runs a pull, and lays over its answer whatever has happened since it began.
    async fn merged(
        &self,
        pull: impl Future<Output = Result<Pulled<NetworkId, NetworkInfo>>>,
    ) -> Result<Pulled<NetworkId, NetworkInfo>> {
        self.recent.pushed.replace(Some(BTreeMap::new()));
        let pulled = pull.await;
        let (mut pulled, pushed) = (pulled, self.recent.pushed.take().unwrap_or_default());
        for (id, outcome) in pulled.iter_mut().flatten() {
            let Ok(Some(network)) = outcome else { continue };
            if !network.needs_dhcp() {
                continue;
            }
            let deleted: Vec<_> = network.ports.keys().copied().filter(|port| self.recent.is_deleted(*port)).collect();
            for port in deleted {
                network.ports.remove(port);
            }
            for port in pushed.values().filter(|port| port.network_id == *id && !self.recent.is_deleted(port.id)) {
                self.add_port(network, port.clone());
            }
            self.ready.prune(network);
            // Reporting a port again could make the server show it as active when it is not.
            let known = self.networks.get(*id);
            for port in network.ports.values() {
                let earlier = known.as_ref().and_then(|known| known.ports.get(&port.id));
                if earlier.is_none_or(|earlier| {
                    (earlier.mac_address, &earlier.fixed_ips) != (port.mac_address, &port.fixed_ips)
                }) {
                    self.ready.expect(*id, port.id);
                }
            }
        }
        pulled
    }
}

impl Source for Agent {
    type Key = NetworkId;
    type Wanted = NetworkInfo;

    fn roster(&self) -> &Rc<Roster<NetworkId, NetworkInfo>> {
        &self.networks
    }

    async fn everything(&self) -> Result<Pulled<NetworkId, NetworkInfo>> {
        let call = GetActiveNetworksInfo { host: self.host().to_owned(), enable_dhcp_filter: Some(false) };
        let mut pulled = self.merged(async { pull::read_each(self.bus.call_server(&call).await?).await }).await?;
        // An idle network needs a subtree only for as long as it takes to give its port back.
        let is_settled = |network: &NetworkInfo| !network.needs_dhcp() && port::own(network, self.host()).is_none();
        pulled.retain(|_, outcome| !matches!(outcome, Ok(Some(network)) if is_settled(network)));
        Ok(to_serve(pulled, self.host()))
    }

    async fn some(&self, networks: &[NetworkId]) -> Pulled<NetworkId, NetworkInfo> {
        let one = async |&network_id: &NetworkId| {
            let answer = self.bus.call_server(&GetNetworkInfo { network_id, host: Some(self.host().to_owned()) }).await;
            let read = files::blocking(move || Ok(answer?.map(serde_json::from_value::<NetworkInfo>).transpose()?));
            (network_id, read.await.map_err(|error| format!("{error:#}")))
        };
        let all = async { Ok(stream::iter(networks).map(one).buffer_unordered(PULLS_AT_ONCE).collect().await) };
        to_serve(self.merged(all).await.unwrap_or_default(), self.host())
    }

    async fn on_host(&self) -> Vec<String> {
        let directory = self.files.clone();
        let with_files = files::blocking(move || Ok(files::names_in(&directory))).await.unwrap_or_default();
        [self.site.owners().await, with_files].concat()
    }
}

fn to_serve(pulled: Pulled<NetworkId, NetworkInfo>, host: &str) -> Pulled<NetworkId, NetworkInfo> {
    let served =
        |network: Option<NetworkInfo>| Some(port::on_one_segment(network?, host)).filter(NetworkInfo::needs_dhcp);
    pulled.into_iter().map(|(id, outcome)| (id, outcome.map(served))).collect()
}

fn is_current(port: &Port, known: Option<&Port>) -> bool {
    known.is_none_or(|known| known.revision_number <= port.revision_number)
}

fn field<T: DeserializeOwned>(payload: &Value, pointer: &str) -> Result<T> {
    T::deserialize(payload.pointer(pointer).unwrap_or(&Value::Null)).with_context(|| format!("its {pointer} is wrong"))
}
