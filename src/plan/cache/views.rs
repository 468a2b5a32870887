//! What the switch and the firewall read.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use isospin_model::{AddressGroupId, NetworkId, PortId, QosPolicyId, SecurityGroupId, TunnelType};

use super::{
    item::Item,
    query::{Ask, Query},
    state::HostState,
    sync_state::SyncState,
};
use crate::{
    msgs::{
        objects::{Address, AddressGroup, Placement, Port, QosPolicy, Rule},
        resources::ResourceType,
    },
    plan::flows::balanced::Vips,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Lookup<T> {
    /// No answer yet, which is no reason to change anything.
    Pending,
    /// The server says that there is none.
    Absent,
    /// From the disk copy: good only for refilling empty bridges.
    Remembered(T),
    Confirmed(T),
}

impl<T> Lookup<T> {
    pub(super) fn new(sync_state: SyncState, value: Option<T>) -> Self {
        match (sync_state, value) {
            (SyncState::Confirmed | SyncState::Partial, Some(value)) => Self::Confirmed(value),
            (SyncState::Confirmed, None) => Self::Absent,
            (SyncState::Remembered, Some(value)) => Self::Remembered(value),
            _ => Self::Pending,
        }
    }

    /// The value, whether remembered or confirmed.
    pub(crate) fn known(self) -> Option<T> {
        match self {
            Self::Remembered(value) | Self::Confirmed(value) => Some(value),
            Self::Pending | Self::Absent => None,
        }
    }
}

/// A port with what its network adds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostPort {
    pub port: Arc<Port>,
    pub placement: Placement,
    /// Its own, or else its network's.
    pub qos_policy: Option<QosPolicyId>,
    /// Whether a restore of the database made it what it is, so that a guest is not to be taken for having moved.
    pub rolled_back: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Group {
    pub stateful: bool,
    pub rules: Vec<Arc<Rule>>,
}

impl HostState {
    pub(crate) fn port(&self, id: PortId) -> Lookup<HostPort> {
        let mut sync_state = self.sync_state(Query::port(id));
        let port = self.items(Query::port(id)).find_map(Item::as_port).map(|port| {
            let query = Query(Ask::Network, port.network_id.0);
            let network = self
                .items(query)
                .find_map(|item| if let Item::Network(network) = item { Some(&**network) } else { None });
            let placement = port.placement(&self.profile.host, network);
            let network = network.filter(|_| placement.segment().is_some());
            if placement.segment().is_some() {
                sync_state = sync_state.min(self.sync_state(query));
            }
            let qos_policy = port.qos_policy_id.or_else(|| network?.qos_policy_id).filter(|_| self.profile.qos);
            let rolled_back = self.held.get(&(ResourceType::Port, id.0)).is_some_and(|held| held.rolled_back);
            HostPort { port: port.clone(), placement, qos_policy, rolled_back }
        });
        Lookup::new(sync_state, port)
    }

    pub(crate) fn security_group(&self, id: SecurityGroupId) -> Lookup<Group> {
        let (group, rules) = (Query(Ask::SecurityGroup, id.0), Query(Ask::Rules, id.0));
        let sync_state = self.sync_state(group).min(self.sync_state(rules));
        let Some(Item::SecurityGroup(group)) = self.items(group).next() else { return Lookup::new(sync_state, None) };
        let rules =
            self.items(rules).filter_map(|item| if let Item::Rule(rule) = item { Some(rule.clone()) } else { None });
        Lookup::new(sync_state, Some(Group { stateful: group.stateful, rules: rules.collect() }))
    }

    /// Known only of groups that a held rule names as its remote.
    pub(crate) fn members(&self, group: SecurityGroupId) -> Lookup<BTreeMap<PortId, Vec<Address>>> {
        let query = Query(Ask::Members, group.0);
        let members = self.items(query).filter_map(Item::as_port).map(|port| (port.id, port.addresses()));
        Lookup::new(self.sync_state(query), Some(members.collect()))
    }

    /// The addresses of one member; none if it is not one.
    pub(crate) fn member(&self, group: SecurityGroupId, port: PortId) -> Vec<Address> {
        let port = self.held.get(&(ResourceType::Port, port.0)).and_then(|held| held.item.as_port());
        port.filter(|port| port.security_groups.contains(&group)).map_or_else(Vec::new, |port| port.addresses())
    }

    pub(crate) fn address_group(&self, id: AddressGroupId) -> Lookup<Arc<AddressGroup>> {
        let query = Query(Ask::AddressGroup, id.0);
        let group =
            self.items(query).find_map(|item| if let Item::AddressGroup(group) = item { Some(group) } else { None });
        Lookup::new(self.sync_state(query), group.cloned())
    }

    pub(crate) fn qos_policy(&self, id: QosPolicyId) -> Lookup<Arc<QosPolicy>> {
        let query = Query(Ask::QosPolicy, id.0);
        let policy =
            self.items(query).find_map(|item| if let Item::QosPolicy(policy) = item { Some(policy) } else { None });
        Lookup::new(self.sync_state(query), policy.cloned())
    }

    /// Absent without a firewall.
    pub(crate) fn subnets(&self, network: NetworkId) -> Lookup<Vec<IpNet>> {
        let query = Query(Ask::Subnets, network.0);
        let Some(want) = self.wants.get(&query) else { return Lookup::Absent };
        let prefixes =
            self.items(query).filter_map(|item| if let Item::Subnet(it) = item { Some(it.cidr) } else { None });
        Lookup::new(want.sync_state, Some(prefixes.collect()))
    }

    /// A network that they are not asked of has none.
    pub(crate) fn vips(&self, network: NetworkId) -> Lookup<Vips> {
        let query = Query(Ask::Vips, network.0);
        let Some(want) = self.wants.get(&query) else { return Lookup::Absent };
        let (enabled, disabled): (Vec<_>, Vec<_>) =
            self.items(query).filter_map(Item::as_port).partition(|port| port.admin_state_up);
        let served = enabled.iter().flat_map(|port| port.fixed_ips.iter().map(|&ip| (ip, port.mac))).collect();
        Lookup::new(want.sync_state, Some(Vips { served, disabled: disabled.iter().map(|port| port.mac).collect() }))
    }

    /// The other hosts' endpoints, of the types that this host has.
    pub(crate) fn tunnels(&self) -> Lookup<BTreeSet<(TunnelType, IpAddr)>> {
        let sync_state = self.profile.tunnel_types.iter().map(|&kind| self.sync_state(Query::tunnels(kind))).min();
        Lookup::new(sync_state.unwrap_or(SyncState::Confirmed), Some(self.overlay.endpoints()))
    }

    fn items(&self, query: Query) -> impl Iterator<Item = &Item> {
        self.answers.get(&query).filter_map(|id| self.held.get(&id)).map(|held| &held.item)
    }
}
