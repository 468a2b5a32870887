//! The other hosts' tunnel endpoints, and which of them each network's addresses are behind.
//!
//! l2population cannot be pulled. Entries come from the switch, the disk and the server's casts, and go when a cast
//! removes them or a pull of the network's ports shows them to be stale.

mod migrations;

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::{NetworkId, TunnelType};

use super::{
    fdb::{Endpoint, Forwarding, Table},
    key::Key,
    pull_queue::PullRequest,
    query::{Ask, Query},
    state::HostState,
    sync_state::{FROM_DISK, SyncState, Tick},
};
use crate::msgs::l2::{FdbChanges, NetworkFdb, TunnelEndpoint};

impl HostState {
    pub(crate) fn forwarding(&self, network: NetworkId) -> Forwarding {
        let Some(table) = self.overlay.tables.get(&network) else { return Forwarding::default() };
        let moving = self.overlay.moving_macs(table);
        let unicast = table.unicast.iter().filter(|(mac, _)| !table.masked_macs.contains(mac) && !moving.contains(mac));
        let arp = table.arp.iter().filter(|(ip, _)| !table.masked_ips.contains(ip));
        Forwarding {
            flood: table.flood.keys().copied().chain(self.overlay.migration_endpoints(table)).collect(),
            unicast: unicast.map(|(&mac, &(remote, _))| (mac, remote)).collect(),
            arp: arp.map(|(&ip, &(mac, _))| (ip, mac)).collect(),
        }
    }

    /// Only a network's first seed counts: later, the switch can only hold what we gave it.
    pub(crate) fn seed_forwarding(&mut self, network: NetworkId, found: Forwarding) {
        let now = self.tick();
        let table = self.overlay.tables.entry(network).or_default();
        if !std::mem::replace(&mut table.seeded, true) {
            table.fill(found, now);
            self.changed.insert(Key::Forwarding(network));
            self.check_late_table(network);
        }
    }

    pub(super) fn recall_forwarding(&mut self, network: NetworkId, saved: Forwarding) {
        self.overlay.tables.entry(network).or_default().fill(saved, FROM_DISK);
        self.changed.insert(Key::Forwarding(network));
        self.check_late_table(network);
    }

    /// Tables are checked when the endpoints arrive, which may have been before this one did.
    fn check_late_table(&mut self, network: NetworkId) {
        if self.profile.tunnel_types.iter().any(|&kind| self.sync_state(Query::tunnels(kind)) == SyncState::Confirmed) {
            self.pull_queue.ask_again(Query(Ask::NetworkPorts, network.0));
        }
    }

    pub(crate) fn add_fdb_entries(&mut self, networks: BTreeMap<NetworkId, NetworkFdb>) {
        let now = self.tick();
        for (network, NetworkFdb { ports, .. }) in networks {
            for (remote, entries) in ports {
                self.edit_table(network, remote, |table| {
                    entries.into_iter().filter(|&entry| table.add(remote, entry, now)).count() > 0
                });
            }
        }
    }

    pub(crate) fn remove_fdb_entries(&mut self, networks: BTreeMap<NetworkId, NetworkFdb>) {
        for (network, NetworkFdb { ports, .. }) in networks {
            for (remote, entries) in ports {
                self.shrink_table(network, |table| entries.into_iter().for_each(|entry| table.remove(remote, entry)));
            }
        }
    }

    pub(crate) fn update_fdb_entries(&mut self, changes: FdbChanges) {
        let now = self.tick();
        for (network, remotes) in changes.chg_ip {
            for (remote, change) in remotes {
                self.edit_table(network, remote, |table| {
                    let removed = change.before.into_iter().filter(|&entry| table.remove_address(entry)).count();
                    removed + change.after.into_iter().filter(|&entry| table.add(remote, entry, now)).count() > 0
                });
            }
        }
    }

    fn edit_table(&mut self, network: NetworkId, remote: IpAddr, edit: impl FnOnce(&mut Table) -> bool) {
        let needed =
            self.overlay.tables.contains_key(&network) || self.wants.contains_key(&Query(Ask::Network, network.0));
        if needed && Some(remote) != self.profile.local_ip && edit(self.overlay.tables.entry(network).or_default()) {
            self.changed.insert(Key::Forwarding(network));
        }
    }

    pub(super) fn shrink_table(&mut self, network: NetworkId, shrink: impl FnOnce(&mut Table)) {
        let Some(table) = self.overlay.tables.get_mut(&network) else { return };
        let before = table.size();
        shrink(table);
        table.masked_macs.retain(|mac| table.unicast.contains_key(mac));
        table.masked_ips.retain(|ip| table.arp.contains_key(ip));
        if table.size() != before {
            self.changed.insert(Key::Forwarding(network));
        }
    }

    pub(super) fn forget_forwarding(&mut self, network: NetworkId) {
        self.reports.has_no_use_for(network);
        self.pull_queue.give_up(Query(Ask::NetworkPorts, network.0));
        self.overlay.suspects.retain(|_, its| *its != network);
        if self.overlay.tables.remove(&network).is_some() {
            self.changed.insert(Key::Forwarding(network));
        }
    }

    /// Has every network's table sent again. Checking the tables waits for the endpoints, whose hosts it needs.
    pub(super) fn refresh_forwarding(&mut self, drop_unwanted: bool) {
        for network in Vec::from_iter(self.overlay.networks()) {
            if drop_unwanted && !self.wants.contains_key(&Query(Ask::Network, network.0)) {
                self.forget_forwarding(network);
            }
        }
        for query in self.wants.keys().filter(|query| query.0 == Ask::Network && self.profile.l2_population) {
            self.reports.lacks_forwarding(NetworkId(query.1));
        }
    }

    pub(crate) fn tunnel_updated(&mut self, kind: TunnelType, remote: IpAddr) {
        let now = self.tick();
        self.add_endpoint(kind, remote, None, now);
    }

    pub(crate) fn tunnel_deleted(&mut self, kind: TunnelType, remote: IpAddr) {
        let now = self.tick();
        if self.profile.tunnel_types.contains(&kind) {
            self.overlay.withdrawn.insert((kind, remote), now);
            self.remove_endpoint(kind, remote);
        }
    }

    /// Takes the answer to `tunnel_sync`.
    pub(crate) fn tunnels_synced(&mut self, pull_request: PullRequest, tunnels: Vec<TunnelEndpoint>) {
        let (Ask::Tunnels(kind), started) = (pull_request.ask, pull_request.started) else { return };
        self.settle(&pull_request, tunnels.len());
        for TunnelEndpoint { ip_address, host, .. } in tunnels {
            if self.overlay.withdrawn.get(&(kind, ip_address)).is_none_or(|&when| when < started) {
                self.add_endpoint(kind, ip_address, host, started);
            }
        }
        self.overlay.withdrawn.retain(|&(other, _), _| other != kind);
        let omitted = self.overlay.endpoints.iter().filter(|(key, endpoint)| key.0 == kind && endpoint.heard < started);
        for remote in Vec::from_iter(omitted.map(|(key, _)| key.1)) {
            self.remove_endpoint(kind, remote);
        }
        self.learn(Query::tunnels(kind), SyncState::Confirmed);
        for network in self.overlay.tables.keys() {
            self.pull_queue.ask_again(Query(Ask::NetworkPorts, network.0));
        }
    }

    pub(super) fn add_endpoint(&mut self, kind: TunnelType, remote: IpAddr, host: Option<String>, heard: Tick) {
        if !self.profile.tunnel_types.contains(&kind) || Some(remote) == self.profile.local_ip {
            return;
        }
        let endpoint = self.overlay.endpoints.entry((kind, remote)).or_insert_with(|| {
            self.changed.insert(Key::Tunnels);
            Endpoint { host: None, heard }
        });
        endpoint.host = host.or(endpoint.host.take());
        endpoint.heard = endpoint.heard.max(heard);
    }

    fn remove_endpoint(&mut self, kind: TunnelType, remote: IpAddr) {
        if self.overlay.endpoints.remove(&(kind, remote)).is_some() {
            self.changed.insert(Key::Tunnels);
        }
        if self.overlay.hosts_at(remote).next().is_none() {
            for network in Vec::from_iter(self.overlay.networks()) {
                self.shrink_table(network, |table| table.remove_endpoint(remote));
            }
        }
    }
}
