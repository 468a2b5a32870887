//! What the API has been told, and the casts that a server makes when that changes.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use isospin_model::{NetworkId, NetworkType, TunnelType};

use super::{
    broker::FaultyBroker,
    objects::{self, Number, Port, Rule, VLAN_NETWORK},
};
use isospin::msgs::{
    Target,
    history::History,
    l2::{
        AddFdbEntries, AddressChange, FdbChanges, FdbEntry, NetworkFdb, RemoveFdbEntries, TunnelDelete, TunnelUpdate,
        UpdateFdbEntries,
    },
    resources::{Event, Primitive, Push, ResourceType},
    topics::{self, L2_POPULATION},
};

pub(super) struct Cloud {
    pub broker: FaultyBroker,
    pub ports: BTreeMap<Number, Port>,
    pub rules: BTreeMap<Number, Rule>,
    /// Each host's tunnel address.
    pub endpoints: BTreeMap<Number, Ipv4Addr>,
    /// Whether a change is pushed at all. Agents learn of their own ports by pulling, too.
    pub pushes: bool,
    pub history: History,
    pub backup: Backup,
    /// Names senders and epochs. No restore sets it back.
    pub clock: u64,
}

#[derive(Clone, Default)]
pub(super) struct Backup {
    pub ports: BTreeMap<Number, Port>,
    pub rules: BTreeMap<Number, Rule>,
    pub endpoints: BTreeMap<Number, Ipv4Addr>,
    pub history: History,
}

impl Cloud {
    pub(super) fn new(broker: &FaultyBroker) -> Self {
        let (ports, rules, endpoints, history, backup) = Default::default();
        Self { broker: broker.clone(), ports, rules, endpoints, pushes: true, history, backup, clock: 0 }
    }

    /// Counts and stamps the casts of the change that is about to be made.
    pub(super) fn begin_batch(&mut self) {
        let stamp = self.history.next_stamp(&format!("{:04}", self.clock));
        self.history.merge(&stamp);
        self.broker.set_stamp(&stamp);
    }

    /// Makes, replaces or deletes a port.
    pub(super) fn set_port(&mut self, number: Number, mut after: Option<Port>) {
        let before = self.ports.get(&number).cloned();
        if before == after {
            return;
        }
        self.begin_batch();
        if let Some(port) = &mut after {
            port.revision += 1;
            self.push(ResourceType::Port, Event::Updated, || objects::port(number, port));
            self.ports.insert(number, port.clone());
        } else {
            self.push(ResourceType::Port, Event::Deleted, || objects::deleted(ResourceType::Port, number));
            self.ports.remove(&number);
        }
        match (before.filter(is_announced), after.filter(is_announced)) {
            (Some(before), Some(after)) if before.host == after.host => self.readdress(number, &before, &after),
            (before, after) => {
                if let Some(port) = before {
                    self.withdraw(number, &port, self.announced(port.network, port.host).next().is_none());
                }
                if let Some(port) = after {
                    if self.announced(port.network, port.host).count() <= 2 {
                        self.send_peers(&port);
                    }
                    self.announce(number, &port);
                }
            }
        }
    }

    pub(super) fn edit_port(&mut self, number: Number, edit: impl FnOnce(&mut Port)) {
        if let Some(mut port) = self.ports.get(&number).cloned() {
            edit(&mut port);
            self.set_port(number, Some(port));
        }
    }

    pub(super) fn add_rule(&mut self, number: Number, rule: Rule) {
        self.begin_batch();
        self.push(ResourceType::SecurityGroupRule, Event::Created, || objects::rule(number, &rule));
        self.rules.insert(number, rule);
    }

    pub(super) fn delete_rule(&mut self, number: Number) {
        let kind = ResourceType::SecurityGroupRule;
        self.begin_batch();
        self.push(kind, Event::Deleted, || objects::deleted(kind, number));
        self.rules.remove(&number);
    }

    /// A host's agent has started with another `local_ip`.
    pub(super) fn move_endpoint(&mut self, host: Number, address: Ipv4Addr) {
        self.begin_batch();
        let ports = || self.ports.iter().filter(|(_, port)| port.host == host && is_announced(port));
        let ports = Vec::from_iter(ports().map(|(&number, port)| (number, port.clone())));
        for (number, port) in ports.iter() {
            self.withdraw(*number, port, true);
        }
        let tunnel_type = TunnelType::Vxlan;
        if let Some(old) = self.endpoints.insert(host, address) {
            let delete = TunnelDelete { tunnel_ip: old.into(), tunnel_type };
            self.broker.cast(Target::fanout(topics::TUNNEL_DELETE), &delete, true);
        }
        let update = TunnelUpdate { tunnel_ip: address.into(), tunnel_type };
        self.broker.cast(Target::fanout(topics::TUNNEL_UPDATE), &update, true);
        for (number, port) in ports.iter() {
            self.announce(*number, port);
        }
    }

    /// Sends the host of `port` what every other host has on its network.
    pub(super) fn send_peers(&self, port: &Port) {
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for &host in self.endpoints.keys().filter(|&&host| host != port.host) {
            for (&number, peer) in self.announced(port.network, host) {
                peers.entry(self.endpoint(peer)).or_insert_with(|| vec![FdbEntry::FLOOD]).push(entry(number, peer));
            }
        }
        if !peers.is_empty() {
            let target = Target::host(L2_POPULATION, objects::host_name(port.host));
            self.broker.cast(target, &AddFdbEntries { fdb_entries: table(port, peers) }, true);
        }
    }

    fn push(&self, kind: ResourceType, event_type: Event, object: impl FnOnce() -> Primitive) {
        if self.pushes {
            let push = Push { resource_list: vec![object()], event_type };
            self.broker.cast(Target::fanout(kind.topic(kind.oldest())), &push, false);
        }
    }

    fn announced(&self, network: Number, host: Number) -> impl Iterator<Item = (&Number, &Port)> {
        self.ports.iter().filter(move |(_, port)| (port.network, port.host) == (network, host) && is_announced(port))
    }

    fn endpoint(&self, port: &Port) -> IpAddr {
        self.endpoints[&port.host].into()
    }

    fn announce(&self, number: Number, port: &Port) {
        let fdb_entries = table(port, [(self.endpoint(port), vec![FdbEntry::FLOOD, entry(number, port)])].into());
        self.broker.cast(Target::fanout(L2_POPULATION), &AddFdbEntries { fdb_entries }, true);
    }

    fn withdraw(&self, number: Number, port: &Port, last: bool) {
        let entries = last.then_some(FdbEntry::FLOOD).into_iter().chain([entry(number, port)]).collect();
        let fdb_entries = table(port, [(self.endpoint(port), entries)].into());
        self.broker.cast(Target::fanout(L2_POPULATION), &RemoveFdbEntries { fdb_entries }, true);
    }

    fn readdress(&self, number: Number, before: &Port, after: &Port) {
        if before.address != after.address {
            let change = AddressChange { before: vec![entry(number, before)], after: vec![entry(number, after)] };
            let chg_ip = [(network_id(after), [(self.endpoint(after), change)].into())].into();
            self.broker.cast(
                Target::fanout(L2_POPULATION),
                &UpdateFdbEntries { fdb_entries: FdbChanges { chg_ip } },
                true,
            );
        }
    }
}

pub(super) fn is_announced(port: &Port) -> bool {
    port.active && port.network != VLAN_NETWORK
}

fn entry(number: Number, port: &Port) -> FdbEntry {
    FdbEntry(objects::mac(number), objects::ip(number, port.address).into())
}

fn network_id(port: &Port) -> NetworkId {
    NetworkId(objects::id(ResourceType::Network, port.network))
}

fn table(port: &Port, ports: BTreeMap<IpAddr, Vec<FdbEntry>>) -> BTreeMap<NetworkId, NetworkFdb> {
    let segment_id = Some(objects::segmentation_id(port.network).into());
    [(network_id(port), NetworkFdb { segment_id, network_type: NetworkType::Vxlan, ports })].into()
}
