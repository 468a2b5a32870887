//! Finding the forwarding entries whose removal was missed, by what the server says of ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, NetworkId, PortId};

use super::{
    item::Received,
    key::Key,
    query::{Ask, Query},
    state::HostState,
    sync_state::{SyncState, Tick},
};
use crate::msgs::objects::Port;

/// The keys of a table's entries that no port leaves room for.
#[derive(Default)]
struct StaleFdb {
    flood: BTreeSet<IpAddr>,
    unicast: BTreeSet<Mac>,
    arp: BTreeSet<IpAddr>,
}

/// Where some ports may be.
#[derive(Default)]
struct Hosts<'a> {
    named: BTreeSet<&'a String>,
    any: bool,
    has_ports: bool,
}

impl<'a> Hosts<'a> {
    fn of(ports: impl IntoIterator<Item = &'a Port>) -> Self {
        let mut hosts = Self::default();
        for port in ports {
            hosts.named.extend(port.hosts());
            hosts.any |= port.is_replicated();
            hosts.has_ports = true;
        }
        hosts
    }
}

/// The network's ports that may be wired; nothing if a port cannot be read.
fn wired_ports(network: NetworkId, answer: &[Received]) -> Option<Vec<&Port>> {
    let ports = answer.iter().map(|received| Some(&**received.item()?.as_port()?));
    let mut ports = ports.collect::<Option<Vec<&Port>>>()?;
    // One that is DOWN but enabled may be wired, and only be waiting for DHCP.
    ports.retain(|port| port.network_id == network && (port.admin_state_up || port.status != "DOWN"));
    Some(ports)
}

impl HostState {
    /// Drops the entries from before `started` that `answer`, with all the network's ports, leaves no room for.
    pub(super) fn prune_stale_fdb(&mut self, network: NetworkId, started: Tick, answer: &[Received]) {
        // A host may have moved to an endpoint that we have missed. Their list is followed by another look.
        if self.profile.tunnel_types.iter().any(|&kind| self.pull_queue.is_unanswered(Query::tunnels(kind))) {
            return;
        }
        let Some(ports) = wired_ports(network, answer) else { return };
        let StaleFdb { flood, unicast, arp } = self.stale_fdb(network, started, &ports);
        self.shrink_table(network, |table| {
            table.flood.retain(|remote, _| !flood.contains(remote));
            table.unicast.retain(|mac, _| !unicast.contains(mac));
            table.arp.retain(|ip, _| !arp.contains(ip));
        });
        self.mark_fdb_suspect(network, &ports, started);
    }

    pub(super) fn count_stale_fdb(&self, network: NetworkId, started: Tick, answer: &[Received]) -> usize {
        let stale_fdb = wired_ports(network, answer).map(|ports| self.stale_fdb(network, started, &ports));
        stale_fdb.map_or(0, |StaleFdb { flood, unicast, arp }| flood.len() + unicast.len() + arp.len())
    }

    fn stale_fdb(&self, network: NetworkId, started: Tick, ports: &[&Port]) -> StaleFdb {
        let Some(table) = self.overlay.tables.get(&network) else { return StaleFdb::default() };
        let mut by_mac = BTreeMap::<Mac, Vec<&Port>>::new();
        for &port in ports {
            let macs = port.allowed_address_pairs.iter().map(|pair| pair.mac).chain([port.mac]);
            for mac in BTreeSet::from_iter(macs) {
                by_mac.entry(mac).or_default().push(port);
            }
        }
        let owners = |mac| by_mac.get(mac).into_iter().flatten().copied();
        let hosts = Hosts::of(ports.iter().copied());
        let flood = table.flood.iter().filter(|&(&remote, &added)| added < started && !self.may_lead(remote, &hosts));
        let unicast = table
            .unicast
            .iter()
            .filter(|&(mac, &(remote, added))| added < started && !self.may_lead(remote, &Hosts::of(owners(mac))));
        let arp = table.arp.iter().filter(|&(ip, (mac, added))| {
            let has_it = |port: &Port| {
                port.fixed_ips.contains(ip) || port.allowed_address_pairs.iter().any(|pair| pair.ip.contains(ip))
            };
            *added < started && !owners(mac).any(|port| self.may_be_remote(port) && has_it(port))
        });
        StaleFdb { flood: keys(flood), unicast: keys(unicast), arp: keys(arp) }
    }

    fn mark_fdb_suspect(&mut self, network: NetworkId, ports: &[&Port], started: Tick) {
        let Some(table) = self.overlay.tables.get(&network) else { return };
        let (active, inactive): (Vec<&Port>, Vec<_>) = ports.iter().partition(|port| port.status == "ACTIVE");
        let active = Hosts::of(active);
        let unproven = table.flood.keys().copied().filter(|&remote| !self.may_lead(remote, &active));
        let unproven = BTreeSet::from_iter(unproven.flat_map(|remote| self.overlay.hosts_at(remote)));
        let answered = BTreeSet::from_iter(table.arp.values().map(|&(mac, _)| mac));
        let keeps_entries = |port: &&Port| {
            table.unicast.contains_key(&port.mac)
                || answered.contains(&port.mac)
                || port.hosts().any(|host| unproven.contains(&Some(host)))
                || (!unproven.is_empty() && (port.is_replicated() || unproven.contains(&None)))
        };
        let suspects = Vec::from_iter(inactive.into_iter().filter(keeps_entries));
        self.overlay.suspects.retain(|_, its| *its != network);
        for port in suspects {
            self.overlay.suspects.insert(port.id, network);
            if self.is_overtaken(port, started) {
                self.reconsider(port.id);
            }
        }
    }

    /// The port has changed or gone.
    pub(super) fn reconsider(&mut self, port: PortId) {
        if let Some(network) = self.overlay.suspects.remove(&port) {
            self.pull_queue.ask_again(Query(Ask::NetworkPorts, network.0));
        }
    }

    /// Masks the entries that would send a pushed port's traffic to an earlier owner of its addresses. No cast replaces
    /// them while the port is on this host or is not up. They are not dropped, for the push may be the older one.
    pub(super) fn mask_contradicted(&mut self, port: &Port) {
        let Some(table) = self.overlay.tables.get(&port.network_id) else { return };
        let is_elsewhere = table.unicast.get(&port.mac).is_some_and(|&(remote, _)| {
            self.overlay.hosts_at(remote).next().is_some() && !self.may_lead(remote, &Hosts::of([port]))
        });
        let Some(table) = self.overlay.tables.get_mut(&port.network_id) else { return };
        let mut changed = set_member(&mut table.masked_macs, port.mac, is_elsewhere);
        for &ip in &port.fixed_ips {
            let is_anothers = table.arp.get(&ip).is_some_and(|&(mac, _)| mac != port.mac);
            changed |= set_member(&mut table.masked_ips, ip, is_anothers);
        }
        if changed {
            self.changed.insert(Key::Forwarding(port.network_id));
        }
    }

    fn may_be_remote(&self, port: &Port) -> bool {
        // The binding of a port that is on no host, such as a former subport, names the empty one.
        port.is_replicated() || port.hosts().any(|host| !host.is_empty() && *host != self.profile.host)
    }

    /// Whether the endpoint may be that of one of the hosts.
    fn may_lead(&self, remote: IpAddr, hosts: &Hosts) -> bool {
        let synced = |&kind| self.sync_state(Query::tunnels(kind)) == SyncState::Confirmed;
        let is_among = |host: &String| hosts.any || hosts.named.contains(host);
        hosts.has_ports
            && (self.overlay.hosts_at(remote).any(|host| host.is_none_or(is_among))
                || !self.profile.tunnel_types.iter().all(synced))
    }
}

/// Says whether the set changed.
fn set_member<T: Ord>(set: &mut BTreeSet<T>, value: T, is_member: bool) -> bool {
    if is_member { set.insert(value) } else { set.remove(&value) }
}

fn keys<'a, K: Ord + Copy + 'a, V>(entries: impl Iterator<Item = (&'a K, V)>) -> BTreeSet<K> {
    entries.map(|(&key, _)| key).collect()
}
