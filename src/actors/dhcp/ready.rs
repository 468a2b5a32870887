//! Which ports dnsmasq knows, and which of those the server has yet to hear of.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use isospin_model::{NetworkId, PortId};
use isospin_supervision::{Later, Waiters};

use crate::msgs::{actors::dhcp::Generation, network_info::NetworkInfo};

const BATCH: usize = 64;

type Batch = Vec<(Generation, PortId)>;

#[derive(Default)]
pub(super) struct ReadyPorts {
    generation: Generation,
    networks: BTreeMap<NetworkId, Ports>,
    /// Each leaves only when the server has answered for it. The newest go first, since a guest may be waiting.
    due: BTreeSet<(Generation, PortId)>,
    reporter: Waiters<(), Batch>,
}

#[derive(Default)]
struct Ports {
    expected: BTreeMap<PortId, Generation>,
    served: BTreeMap<PortId, SystemTime>,
}

impl ReadyPorts {
    pub(super) fn generation(&self) -> Generation {
        self.generation
    }

    /// The port is new or has changed, and is to be reported once dnsmasq has heard of that.
    pub(super) fn expect(&mut self, network: NetworkId, port: PortId) {
        self.generation.0 += 1;
        self.networks.entry(network).or_default().expected.insert(port, self.generation);
    }

    /// The network's dnsmasq knows all that was expected until `generation`. The `unserved` ports stay expected.
    pub(super) fn served(&mut self, network: NetworkId, generation: Generation, unserved: &BTreeSet<PortId>) {
        let Some(ports) = self.networks.get_mut(&network) else { return };
        for (port, since) in
            ports.expected.extract_if(.., |port, since| *since <= generation && !unserved.contains(port))
        {
            ports.served.insert(port, SystemTime::now());
            self.due.insert((since, port));
        }
        self.wake_reporter();
    }

    /// Reports every served port again, after any that are new.
    pub(super) fn repeat(&mut self) {
        let served = self.networks.values().flat_map(|ports| ports.served.keys());
        self.due.extend(served.map(|&port| (Generation::default(), port)));
        self.wake_reporter();
    }

    pub(super) fn await_batch(&mut self) -> Later<Batch> {
        self.reporter.add((), next_batch(&self.due))
    }

    pub(super) fn reported(&mut self, batch: &Batch) {
        for reported in batch.iter() {
            self.due.remove(reported);
        }
    }

    /// When dnsmasq heard of the port as it is now, if it has.
    pub(super) fn served_at(&self, network: NetworkId, port: PortId) -> Option<SystemTime> {
        self.networks.get(&network).filter(|ports| !ports.expected.contains_key(&port))?.served.get(&port).copied()
    }

    /// Whether the server has yet to take a report of the port.
    pub(super) fn is_unreported(&self, port: PortId) -> bool {
        self.due.iter().any(|(_, due)| *due == port)
    }

    /// Forgets the ports that the network no longer has.
    pub(super) fn prune(&mut self, network: &NetworkInfo) {
        if let Some(ports) = self.networks.get_mut(&network.id) {
            ports.expected.retain(|port, _| network.ports.contains_key(port));
            ports.served.retain(|port, _| network.ports.contains_key(port));
        }
    }

    pub(super) fn forget(&mut self, network: NetworkId) {
        self.networks.remove(&network);
    }

    fn wake_reporter(&mut self) {
        self.reporter.answer(|()| next_batch(&self.due));
    }
}

fn next_batch(due: &BTreeSet<(Generation, PortId)>) -> Option<Batch> {
    (!due.is_empty()).then(|| due.iter().rev().take(BATCH).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_on_an_unserved_segment_is_reported_only_once_that_is_served() {
        let (mut ready, network, port) = (ReadyPorts::default(), NetworkId::random(), PortId::random());
        ready.expect(network, port);
        ready.served(network, ready.generation(), &BTreeSet::from([port]));
        assert!(!ready.is_unreported(port) && ready.served_at(network, port).is_none());
        ready.served(network, ready.generation(), &BTreeSet::new());
        assert!(ready.is_unreported(port));
    }
}
