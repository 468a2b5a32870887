//! Tells the server which ports dnsmasq knows, which is one of the two things that a port needs to go ACTIVE.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::SystemTime,
};

use anyhow::Result;
use isospin_model::{NetworkId, PortId};
use isospin_supervision::{Child, Life};
use tokio::sync::Notify;

use crate::{
    bus::Bus,
    msgs::{dhcp::DhcpReadyOnPorts, network_info::NetworkInfo},
};

const BATCH: usize = 64;

/// A point in the order in which ports were expected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

pub(crate) struct Ready {
    bus: Bus,
    now: Cell<Moment>,
    networks: RefCell<BTreeMap<NetworkId, Ports>>,
    /// Each leaves only when the server has answered for it. The newest go first, since a guest may be waiting.
    due: RefCell<BTreeSet<(Moment, PortId)>>,
    became_due: Notify,
}

#[derive(Default)]
struct Ports {
    expected: BTreeMap<PortId, Moment>,
    served: BTreeMap<PortId, SystemTime>,
}

impl Ready {
    pub(super) fn new(bus: &Bus) -> Rc<Self> {
        let (now, networks, due, became_due) = Default::default();
        Rc::new(Self { bus: bus.clone(), now, networks, due, became_due })
    }

    pub(crate) fn child(self: &Rc<Self>) -> Child {
        let ready = self.clone();
        Child::task("reports", move |life| ready.clone().run(life))
    }

    pub(super) fn now(&self) -> Moment {
        self.now.get()
    }

    /// The port is new or has changed, and is to be reported once dnsmasq has heard of that.
    pub(super) fn expect(&self, network: NetworkId, port: PortId) {
        self.now.set(Moment(self.now().0 + 1));
        self.networks.borrow_mut().entry(network).or_default().expected.insert(port, self.now());
    }

    /// The network's dnsmasq knows all that was expected until `moment`.
    pub(super) fn served(&self, network: NetworkId, moment: Moment) {
        if let Some(ports) = self.networks.borrow_mut().get_mut(&network) {
            for (port, since) in ports.expected.extract_if(.., |_, since| *since <= moment) {
                ports.served.insert(port, SystemTime::now());
                self.due.borrow_mut().insert((since, port));
                self.became_due.notify_one();
            }
        }
    }

    /// Reports every served port again, after any that are new.
    pub(super) fn repeat(&self) {
        let networks = self.networks.borrow();
        let served = networks.values().flat_map(|ports| ports.served.keys());
        self.due.borrow_mut().extend(served.map(|&port| (Moment::default(), port)));
        self.became_due.notify_one();
    }

    /// When dnsmasq heard of the port as it is now, if it has.
    pub(super) fn served_at(&self, network: NetworkId, port: PortId) -> Option<SystemTime> {
        let networks = self.networks.borrow();
        networks.get(&network).filter(|ports| !ports.expected.contains_key(&port))?.served.get(&port).copied()
    }

    /// Forgets the ports that the network no longer has.
    pub(super) fn prune(&self, network: &NetworkInfo) {
        if let Some(ports) = self.networks.borrow_mut().get_mut(&network.id) {
            ports.expected.retain(|port, _| network.ports.contains_key(port));
            ports.served.retain(|port, _| network.ports.contains_key(port));
        }
    }

    pub(super) fn forget(&self, network: NetworkId) {
        self.networks.borrow_mut().remove(&network);
    }

    /// Whether the server has yet to take a report of the port.
    pub(super) fn is_unreported(&self, port: PortId) -> bool {
        self.due.borrow().iter().any(|(_, due)| *due == port)
    }

    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        loop {
            let batch: Vec<_> = self.due.borrow().iter().rev().take(BATCH).copied().collect();
            if batch.is_empty() {
                self.became_due.notified().await;
                continue;
            }
            let report = DhcpReadyOnPorts { port_ids: batch.iter().map(|(_, port)| *port).collect() };
            life.wait_for("the server", || self.bus.call_server(&report)).await;
            let mut due = self.due.borrow_mut();
            batch.iter().for_each(|reported| _ = due.remove(reported));
        }
    }
}
