//! Forwarding to and from guests that are being migrated.
//!
//! A guest resumes on its target seconds before Nova activates the binding there, and only then does l2population
//! speak. Meanwhile the port's bindings say enough: every host of the network floods to both of the port's hosts and
//! learns which of them the guest is on, and the target floods to the hosts that have the network's ports.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{Mac, NetworkId, PortId};

use crate::{
    msgs::{objects::Port, resources::ResourceType},
    plan::cache::{
        fdb::{Migration, Overlay, Table},
        item::{Item, Received},
        key::Key,
        query::{Ask, Query},
        state::HostState,
        sync_state::Tick,
    },
};

impl Overlay {
    fn endpoints_of(&self, is_wanted: impl Fn(&String) -> bool) -> Vec<IpAddr> {
        let wanted = self.endpoints.iter().filter(|(_, endpoint)| endpoint.host.as_ref().is_some_and(&is_wanted));
        wanted.map(|(&(_, remote), _)| remote).collect()
    }

    /// The endpoints that the table's migrating guests may be behind.
    pub(super) fn migration_endpoints(&self, table: &Table) -> Vec<IpAddr> {
        let migrations = table.migrations.values();
        migrations.flat_map(|(migration, _)| self.endpoints_of(|host| migration.hosts.contains(host))).collect()
    }

    /// The addresses whose unicast entries may lead to a host that the guest has left.
    pub(super) fn moving_macs(&self, table: &Table) -> BTreeSet<Mac> {
        let is_certain = |migration: &Migration| match (&migration.resident_on, table.unicast.get(&migration.mac)) {
            (Some(resident_on), Some(&(remote, _))) => self.hosts_at(remote).any(|host| host == Some(resident_on)),
            _ => false,
        };
        let migrations = table.migrations.values().map(|(migration, _)| migration);
        migrations.filter(|migration| !is_certain(migration)).map(|migration| migration.mac).collect()
    }
}

impl HostState {
    /// Takes the latest word on a port, which may be on any host.
    pub(in crate::plan::cache) fn follow_migration(&mut self, port: &Port) {
        let network = port.network_id;
        if !self.profile.l2_population || !self.wants.contains_key(&Query(Ask::Network, network.0)) {
            return;
        }
        let Some(migration) = Migration::of(port, &self.profile.host) else { return self.end_migration(port) };
        let now = self.tick();
        let before = self.overlay.tables.entry(network).or_default().migrations.remove(&port.id);
        if before.is_none_or(|(before, _)| before != migration) {
            self.ask_for_hosts(network, &migration);
            self.changed.insert(Key::Forwarding(network));
        }
        self.overlay.tables.entry(network).or_default().migrations.insert(port.id, (migration, now));
    }

    /// Only `tunnel_sync` says which host an endpoint belongs to; the cast about a new endpoint does not.
    fn ask_for_hosts(&mut self, network: NetworkId, migration: &Migration) {
        let mut others = migration.hosts.iter().filter(|host| **host != self.profile.host);
        let lacks_endpoint = others.any(|other| self.overlay.endpoints_of(|host| host == other).is_empty());
        let has_unnamed = self.overlay.endpoints.values().any(|endpoint| endpoint.host.is_none());
        if has_unnamed && (lacks_endpoint || migration.is_arriving) {
            for &kind in &self.profile.tunnel_types {
                self.pull_queue.ask_again(Query::tunnels(kind));
            }
        }
        if migration.is_arriving {
            self.pull_queue.ask_again(Query(Ask::NetworkPorts, network.0));
        }
    }

    /// The host that keeps the port stays in the flood list, as its announcement may be yet to come.
    fn end_migration(&mut self, port: &Port) {
        let table = self.overlay.tables.get_mut(&port.network_id);
        if table.and_then(|table| table.migrations.remove(&port.id)).is_some() {
            self.flood_to(port.network_id, &port.hosts().collect());
        }
    }

    pub(in crate::plan::cache) fn forget_migration(&mut self, port: PortId) {
        for (&network, table) in &mut self.overlay.tables {
            if table.migrations.remove(&port).is_some() {
                self.changed.insert(Key::Forwarding(network));
            }
        }
    }

    /// Takes all of a network's ports as they were at some time after `started`.
    pub(in crate::plan::cache) fn follow_migrations(&mut self, network: NetworkId, started: Tick, answer: &[Received]) {
        let ports = answer.iter().filter_map(Received::item).filter_map(Item::as_port);
        let ports: Vec<&Port> = ports.map(|port| &**port).filter(|port| port.network_id == network).collect();
        let listed: BTreeSet<PortId> = ports.iter().map(|port| port.id).collect();
        let Some(table) = self.overlay.tables.get_mut(&network) else { return };
        let had_some = !table.migrations.is_empty();
        table.migrations.retain(|port, (_, heard)| listed.contains(port) || *heard > started);
        for &port in &ports {
            if !self.is_overtaken(port, started) {
                self.follow_migration(port);
            }
        }
        let Some(table) = self.overlay.tables.get(&network) else { return };
        if table.migrations.values().any(|(migration, _)| migration.is_arriving) {
            let active = ports.iter().filter(|port| port.status == "ACTIVE");
            self.flood_to(network, &active.flat_map(|port| port.hosts()).collect());
        } else if had_some {
            // The listing may follow a `tunnel_sync` that has named their hosts' endpoints.
            self.changed.insert(Key::Forwarding(network));
        }
    }

    fn flood_to(&mut self, network: NetworkId, hosts: &BTreeSet<&String>) {
        let now = self.tick();
        let remotes = self.overlay.endpoints_of(|host| hosts.contains(host));
        let Some(table) = self.overlay.tables.get_mut(&network) else { return };
        for remote in remotes {
            table.flood.entry(remote).or_insert(now);
        }
        self.changed.insert(Key::Forwarding(network));
    }

    /// Whether the port has changed or gone since a pull that began at `started` read it.
    pub(in crate::plan::cache) fn is_overtaken(&self, port: &Port, started: Tick) -> bool {
        let id = (ResourceType::Port, port.id.0);
        let held = self.held.get(&id).filter(|held| held.arrived > started);
        held.is_some_and(|held| held.item.revision() > port.revision)
            || (self.tombstones.is_deleted(id) && !self.tombstones.was_deleted_before(id, started))
            || self.tombstones.outdates(id, port.revision, started)
    }
}
