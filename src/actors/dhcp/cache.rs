//! Keeps the networks up to date from the server's notifications and answers, in whatever order they come.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use actix::{Actor, Context};
use hashlink::LruCache;
use isospin_model::{NetworkId, PortId};
use isospin_supervision::{Child, Later, Mailbox, fault_point, handlers};
use tokio::sync::watch;

use super::{
    large_pulls::LargeNetworks,
    port_changes::{PortChanges, is_current},
    ready::ReadyPorts,
};
use crate::{
    actors::namespace::{PullQueue, Registry, Subtrees},
    msgs::{
        actors::{dhcp::*, pulls::*},
        network_info::{NetworkInfo, Port},
    },
    plan::dnsmasq::segments,
};

const REMEMBERED_DELETIONS: usize = 10_000;

/// A port is expected in `ready` only together with a change to `networks`, which wakes the network's actor.
pub(crate) struct NetworkCache {
    host: String,
    networks: Registry<NetworkId, NetworkInfo>,
    pulls: PullQueue<NetworkId>,
    /// `Some` while a pull is under way.
    changes: Option<PortChanges>,
    large: LargeNetworks,
    /// So that a late notification does not bring one back.
    deleted: LruCache<PortId, ()>,
    /// The networks that were only found on the host, and that no list or notification has named since.
    leftovers: BTreeSet<NetworkId>,
    ready: ReadyPorts,
    /// What each network that is not fully served waits for.
    awaited: BTreeMap<NetworkId, String>,
}

handlers!(NetworkCache {
    NetworkChanged => network_changed,
    PortChanged => port_changed,
    PortDeleted => port_deleted,
    DatabaseRestored => database_restored,
    Refresh<NetworkId> => refresh,
    Withdraw<NetworkId> => withdraw,
    Leave<NetworkId> => leave,
    PullAgain => pull_again,
    AwaitPull => await_pull,
    AwaitFullPull => await_full_pull,
    BeginNetworkPull => begin_pull,
    PullUnlisted => pull_unlisted,
    FinishNetworkPull => finish_pull,
    PullApart => pull_apart,
    FollowLargePulls => follow_large_pulls,
    BeginLargePull => begin_large_pull,
    FinishLargePull => finish_large_pull,
    Listed => listed,
    ReadNetwork => read_network,
    ListNetworks => list_networks,
    SetAwaited => set_awaited,
    Served => served,
    AwaitReadyPorts => await_ready_ports,
    ReadyPortsReported => ready_ports_reported,
    ReadPortProgress => read_port_progress,
});

impl Actor for NetworkCache {
    type Context = Context<Self>;
}

impl NetworkCache {
    pub(crate) fn child(mailbox: &Mailbox<Self>, host: String, subtrees: Subtrees<NetworkId, NetworkInfo>) -> Child {
        let subtrees = Rc::new(subtrees);
        Child::actor("cache", mailbox, async move |_| Self {
            host: host.clone(),
            networks: Registry::new(&subtrees),
            pulls: PullQueue::new(),
            changes: None,
            large: LargeNetworks::default(),
            deleted: LruCache::new(REMEMBERED_DELETIONS),
            leftovers: BTreeSet::new(),
            ready: ReadyPorts::default(),
            awaited: BTreeMap::new(),
        })
    }
}

/// Notifications.
impl NetworkCache {
    fn network_changed(&mut self, NetworkChanged(network): NetworkChanged) {
        self.leftovers.remove(&network);
        self.pulls.refresh(network);
    }

    fn port_changed(&mut self, PortChanged(port): PortChanged) {
        if self.deleted.contains_key(&port.id) {
            return;
        }
        for changes in self.changes.iter_mut().chain(self.large.changes()) {
            changes.push(&port);
        }
        let (network, id) = (port.network_id, port.id);
        if self.networks.modify(network, |known| add_port(known, port, &mut self.pulls)) {
            fault_point();
            self.ready.expect(network, id);
        }
    }

    fn port_deleted(&mut self, PortDeleted(network, port): PortDeleted) {
        for changes in self.changes.iter_mut().chain(self.large.changes()) {
            changes.deleted.insert(port);
        }
        self.deleted.insert(port, ());
        fault_point();
        self.networks.modify(network, |network| network.ports.remove(port));
    }

    fn database_restored(&mut self, _: DatabaseRestored) {
        self.deleted.clear();
        self.ready.repeat();
    }

    fn withdraw(&mut self, Withdraw(network): Withdraw<NetworkId>) {
        self.large.retain(|other| other != network);
        self.pulls.withdraw(network);
        self.networks.withdraw(network);
    }
}

/// Pulls.
impl NetworkCache {
    fn refresh(&mut self, Refresh(network): Refresh<NetworkId>) {
        self.pulls.refresh(network);
    }

    fn pull_again(&mut self, what: PullAgain) {
        self.pulls.again(what);
    }

    fn await_pull(&mut self, _: AwaitPull) -> Later<()> {
        self.pulls.await_pull()
    }

    fn await_full_pull(&mut self, _: AwaitFullPull) -> Option<Later<Vec<String>>> {
        self.pulls.await_full_pull()
    }

    fn begin_pull(&mut self, _: BeginNetworkPull) -> (PullOrder<NetworkId>, bool) {
        let mut order = self.pulls.begin(|network| self.networks.get(network).is_some());
        order.keys = self.large.divert(order.keys);
        self.changes = Some(PortChanges::default());
        (order, self.large.is_unlisted())
    }

    fn pull_unlisted(&mut self, PullUnlisted { mut on_host }: PullUnlisted) -> Vec<NetworkId> {
        self.large.set_unlisted(true);
        on_host.retain(|&network| self.networks.get(network).is_none());
        self.leftovers = on_host;
        let served = self.networks.wanted().into_iter().map(|network| network.id);
        self.large.divert(served.chain(self.leftovers.iter().copied()).collect())
    }

    fn finish_pull(&mut self, FinishNetworkPull { answer, large }: FinishNetworkPull) -> PullStatus {
        if let Some(large) = large {
            self.leftovers.clear();
            self.large.retain(|network| large.contains(&network));
            for network in large {
                self.large.pull(network);
            }
        } else if matches!(answer.listing, Listing::Complete { .. }) {
            // Without a list, one whose own pull has ended meanwhile is not to be taken for absent.
            let served = self.networks.wanted().into_iter().map(|network| network.id);
            for id in served.filter(|id| !answer.pulled.contains_key(id)) {
                self.large.pull(id);
            }
        }
        let changes = self.changes.take().unwrap_or_default();
        for (id, network) in self.pulls.finish(answer, self.networks.keys(), |id| self.large.contains(id)) {
            self.take(id, network, &changes);
        }
        PullStatus { wanted: self.networks.wanted().len(), trouble: self.pulls.trouble() }
    }

    fn pull_apart(&mut self, PullApart(network): PullApart) {
        self.large.pull(network);
    }

    fn follow_large_pulls(&mut self, _: FollowLargePulls) -> watch::Receiver<LargePulls> {
        self.large.subscribe()
    }

    fn begin_large_pull(&mut self, BeginLargePull(network): BeginLargePull) {
        self.large.begin(network);
    }

    fn finish_large_pull(&mut self, FinishLargePull(id, outcome): FinishLargePull) -> bool {
        match outcome {
            Ok(network) => {
                if let Some(changes) = self.large.finish(id) {
                    self.take(id, network, &changes);
                }
            }
            Err(why) => self.large.fail(id, why),
        }
        self.large.contains(id)
    }

    fn listed(&mut self, _: Listed) {
        self.large.set_unlisted(false);
        self.pulls.again(PullAgain::Everything);
    }

    fn take(&mut self, id: NetworkId, network: Option<NetworkInfo>, changes: &PortChanges) {
        // A stock server also describes a network that it has taken from this host, with the host's port reserved.
        let is_unproven = self.leftovers.contains(&id);
        let network = network.filter(|it| !is_unproven || segments::own_ports(it, &self.host).next().is_some());
        let network = network.filter(NetworkInfo::needs_dhcp).map(|mut network| {
            self.apply_changes(&mut network, changes);
            self.expect_changed_ports(&network);
            network
        });
        fault_point();
        self.networks.set(id, network);
    }

    fn apply_changes(&mut self, network: &mut NetworkInfo, PortChanges { pushed, deleted }: &PortChanges) {
        let id = network.id;
        let gone = network.ports.keys().filter(|port| deleted.contains(port) || self.deleted.contains_key(*port));
        for port in Vec::from_iter(gone.copied()) {
            network.ports.remove(port);
            // The database has been restored, or a replica of it is a moment behind. The next answer is believed.
            if !deleted.contains(&port) {
                self.deleted.clear();
                self.pulls.refresh(id);
            }
        }
        for port in pushed.values().filter(|port| port.network_id == id && !deleted.contains(&port.id)) {
            add_port(network, port.clone(), &mut self.pulls);
        }
    }

    /// Reporting any other port again could make the server show it as active when it is not.
    fn expect_changed_ports(&mut self, network: &NetworkInfo) {
        self.ready.prune(network);
        let known = self.networks.get(network.id);
        for port in network.ports.values() {
            let earlier = known.as_ref().and_then(|known| known.ports.get(&port.id));
            if earlier.is_none_or(|earlier| {
                (earlier.mac_address, &earlier.fixed_ips) != (port.mac_address, &port.fixed_ips)
                    || earlier.revision_number > port.revision_number
            }) {
                self.ready.expect(network.id, port.id);
            }
        }
    }
}

/// The networks' actors, and what they have achieved.
impl NetworkCache {
    fn read_network(&mut self, ReadNetwork(network): ReadNetwork) -> Option<(Arc<NetworkInfo>, Generation)> {
        Some((self.networks.get(network)?, self.ready.generation()))
    }

    fn list_networks(&mut self, _: ListNetworks) -> Vec<Arc<NetworkInfo>> {
        self.networks.wanted()
    }

    fn set_awaited(&mut self, SetAwaited(network, what): SetAwaited) {
        match what {
            Some(what) => self.awaited.insert(network, what),
            None => self.awaited.remove(&network),
        };
    }

    fn served(&mut self, Served(network, generation): Served) {
        let unserved = self.networks.get(network).map(|network| segments::unserved(&network, &self.host));
        self.ready.served(network, generation, &unserved.unwrap_or_default());
    }

    fn await_ready_ports(&mut self, _: AwaitReadyPorts) -> Later<Vec<(Generation, PortId)>> {
        self.ready.await_batch()
    }

    fn ready_ports_reported(&mut self, ReadyPortsReported(batch): ReadyPortsReported) {
        self.ready.reported(&batch);
    }

    fn read_port_progress(&mut self, ReadPortProgress(port): ReadPortProgress) -> Option<PortProgress> {
        let network = self.networks.wanted().iter().find(|network| network.ports.contains_key(&port))?.id;
        Some(PortProgress {
            network,
            awaited: self.awaited.get(&network).cloned(),
            served_at: self.ready.served_at(network, port),
            is_unreported: self.ready.is_unreported(port),
        })
    }

    fn leave(&mut self, Leave(network): Leave<NetworkId>) {
        if self.networks.remove_if_unwanted(network) {
            self.ready.forget(network);
            self.awaited.remove(&network);
        }
    }
}

/// Says whether the port was taken, as it is unless a newer revision is known.
fn add_port(network: &mut NetworkInfo, port: Port, pulls: &mut PullQueue<NetworkId>) -> bool {
    if !is_current(&port, network.ports.get(&port.id).map(AsRef::as_ref)) {
        return false;
    }
    // An address was reused, and word of its earlier holder is still on its way. The server settles who is right.
    if network.ports.insert(port) {
        pulls.refresh(network.id);
    }
    true
}
