//! Keeps the networks up to date from the server's notifications and answers, in whatever order they come.

use std::{cell::RefCell, rc::Rc};

use anyhow::{Context, Result};
use isospin_model::{NetworkId, PortId};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::warn;

use super::{agent::Agent, recent::News};
use crate::{
    bus::Endpoint,
    msgs::{
        Method,
        agent::AgentUpdated,
        dhcp::*,
        network_info::{NetworkInfo, Port},
        topics,
    },
    plan::dnsmasq::port,
};

impl Agent {
    pub(crate) fn endpoint(self: &Rc<Self>) -> Endpoint {
        let refresh = |agent: &Rc<Self>, network: NetworkId| {
            agent.recent.leftovers.borrow_mut().remove(&network);
            agent.networks.refresh(network);
        };
        let push = |agent: &Rc<Self>, port| agent.port_changed(port);
        let withdraw = |agent: &Rc<Self>, network: NetworkId| {
            agent.large.retain(|other| other != network);
            agent.networks.withdraw(network);
        };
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
        self.recent.tell(|news| {
            if is_current(&port, news.pushed.get(&port.id)) {
                news.pushed.insert(port.id, port.clone());
            }
        });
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

    /// What is to be served of a pulled network, with the `news` since the pull began laid over it.
    pub(super) fn to_serve(&self, mut network: NetworkInfo, news: &RefCell<News>) -> Option<NetworkInfo> {
        if !network.needs_dhcp() {
            return None;
        }
        let (id, News { pushed, deleted }) = (network.id, &*news.borrow());
        let gone = network.ports.keys().filter(|&&port| deleted.contains(&port) || self.recent.is_deleted(port));
        for port in Vec::from_iter(gone.copied()) {
            network.ports.remove(port);
            // The database has been restored, or a replica of it is a moment behind. The next answer is believed.
            if !deleted.contains(&port) {
                self.recent.forget_deletions();
                self.networks.refresh(id);
            }
        }
        for port in pushed.values().filter(|port| port.network_id == id && !deleted.contains(&port.id)) {
            self.add_port(&mut network, port.clone());
        }
        self.ready.prune(&network);
        // Reporting a port again could make the server show it as active when it is not.
        let known = self.networks.get(id);
        for port in network.ports.values() {
            let earlier = known.as_ref().and_then(|known| known.ports.get(&port.id));
            if earlier.is_none_or(|earlier| {
                (earlier.mac_address, &earlier.fixed_ips) != (port.mac_address, &port.fixed_ips)
                    || earlier.revision_number > port.revision_number
            }) {
                self.ready.expect(id, port.id);
            }
        }
        Some(port::on_one_segment(network, self.host())).filter(NetworkInfo::needs_dhcp)
    }
}

fn is_current(port: &Port, known: Option<&Port>) -> bool {
    known.is_none_or(|known| known.revision_number <= port.revision_number)
}

fn field<T: DeserializeOwned>(payload: &Value, pointer: &str) -> Result<T> {
    T::deserialize(payload.pointer(pointer).unwrap_or(&Value::Null)).with_context(|| format!("its {pointer} is wrong"))
}
