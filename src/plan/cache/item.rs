//! The kinds of object held: which queries each answers, and which it makes necessary.

use std::{net::IpAddr, sync::Arc};

use isospin_model::{NetworkId, QosPolicyId, SecurityGroupId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    profile::Profile,
    query::{Ask, Id, Query},
};
use crate::msgs::{
    objects::{AddressGroup, Network, Object, Port, QosPolicy, Remote, Rule, SecurityGroup, Subnet, id_of},
    resources::ResourceType,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Item {
    Port(Arc<Port>),
    Network(Arc<Network>),
    SecurityGroup(Arc<SecurityGroup>),
    Rule(Arc<Rule>),
    AddressGroup(Arc<AddressGroup>),
    QosPolicy(Arc<QosPolicy>),
    Subnet(Arc<Subnet>),
}

/// An object as it came from the server.
#[derive(Debug, Clone)]
pub(crate) enum Received {
    Item(Item),
    /// It exists, so the copy that we hold, if any, stays.
    Unreadable {
        id: Option<Uuid>,
        reason: String,
    },
}

impl Received {
    pub(crate) fn read(kind: ResourceType, primitive: &RawValue) -> Self {
        fn read<T: Object>(primitive: &RawValue, wrap: fn(Arc<T>) -> Item) -> Result<Item, String> {
            T::read(primitive).map(Arc::new).map(wrap).map_err(|error| error.to_string())
        }
        let item = match kind {
            ResourceType::Port => read(primitive, Item::Port),
            ResourceType::Network => read(primitive, Item::Network),
            ResourceType::SecurityGroup => read(primitive, Item::SecurityGroup),
            ResourceType::SecurityGroupRule => read(primitive, Item::Rule),
            ResourceType::AddressGroup => read(primitive, Item::AddressGroup),
            ResourceType::QosPolicy => read(primitive, Item::QosPolicy),
            ResourceType::Subnet => read(primitive, Item::Subnet),
        };
        item.map_or_else(|reason| Self::Unreadable { id: id_of(primitive).ok(), reason }, Self::Item)
    }

    pub(super) fn item(&self) -> Option<&Item> {
        if let Self::Item(item) = self { Some(item) } else { None }
    }
}

impl Item {
    pub(super) fn id(&self) -> Id {
        match self {
            Self::Port(port) => (ResourceType::Port, port.id.0),
            Self::Network(network) => (ResourceType::Network, network.id.0),
            Self::SecurityGroup(group) => (ResourceType::SecurityGroup, group.id.0),
            Self::Rule(rule) => (ResourceType::SecurityGroupRule, rule.id.0),
            Self::AddressGroup(group) => (ResourceType::AddressGroup, group.id.0),
            Self::QosPolicy(policy) => (ResourceType::QosPolicy, policy.id.0),
            Self::Subnet(subnet) => (ResourceType::Subnet, subnet.id.0),
        }
    }

    pub(super) fn revision(&self) -> u64 {
        match self {
            Self::Port(port) => port.revision,
            Self::Network(network) => network.revision,
            Self::SecurityGroup(group) => group.revision,
            Self::Rule(rule) => rule.revision,
            Self::AddressGroup(group) => group.revision,
            Self::QosPolicy(policy) => policy.revision,
            Self::Subnet(subnet) => subnet.revision,
        }
    }

    pub(super) fn as_port(&self) -> Option<&Arc<Port>> {
        if let Self::Port(port) = self { Some(port) } else { None }
    }

    /// The queries whose answers include it.
    pub(super) fn answers(&self, profile: &Profile) -> Vec<Query> {
        let by_field = match self {
            Self::Port(port) => return port_answers(port, profile).collect(),
            Self::Rule(rule) => vec![Query(Ask::Rules, rule.security_group_id.0)],
            Self::Subnet(subnet) => vec![Query(Ask::Subnets, subnet.network_id.0)],
            _ => Vec::new(),
        };
        Query::only(self.id()).into_iter().chain(by_field).collect()
    }

    pub(super) fn is_answer_to(&self, query: Query, profile: &Profile) -> bool {
        match (self, query.0) {
            (Self::Port(port), Ask::Members) => port.security_groups.contains(&SecurityGroupId(query.1)),
            (_, Ask::Vips | Ask::Rules | Ask::Subnets) => self.answers(profile).contains(&query),
            _ => Query::only(self.id()) == Some(query),
        }
    }

    /// The queries that holding it makes necessary. A port that belongs here needs itself, so that it is at hand
    /// before it is plugged.
    pub(super) fn needs(&self, profile: &Profile) -> Vec<Query> {
        let policy = |id: Option<QosPolicyId>| id.filter(|_| profile.qos).map(|id| Query(Ask::QosPolicy, id.0));
        let network = |NetworkId(id)| {
            [Query(Ask::Network, id)]
                .into_iter()
                .chain(profile.firewall.then_some(Query(Ask::Subnets, id)))
                .chain((!profile.vip_owners.is_empty()).then_some(Query(Ask::Vips, id)))
        };
        match self {
            Self::Port(port) if !port_has_needs(port, profile) => Vec::new(),
            Self::Port(port) if port.belongs_on(&profile.host) => {
                let groups = port.security_groups.iter().filter(|_| profile.firewall);
                let groups = groups.flat_map(|group| [Query(Ask::SecurityGroup, group.0), Query(Ask::Rules, group.0)]);
                let own = [Query::port(port.id)].into_iter().chain(network(port.network_id));
                own.chain(groups).chain(policy(port.qos_policy_id)).collect()
            }
            // A standby must know where the rest of the network is before it is called upon.
            Self::Port(port) => network(port.network_id).collect(),
            Self::Network(network) => Vec::from_iter(policy(network.qos_policy_id)),
            Self::Rule(rule) => match rule.traffic.as_ref().map(|traffic| traffic.remote) {
                Ok(Remote::Group(group)) => vec![Query(Ask::Members, group.0)],
                Ok(Remote::AddressGroup(group)) => vec![Query(Ask::AddressGroup, group.0)],
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}

pub(super) fn port_answers<'a>(port: &'a Port, profile: &Profile) -> impl Iterator<Item = Query> + use<'a> {
    let vip = profile.vip_owners.contains(&port.device_owner).then_some(Query(Ask::Vips, port.network_id.0));
    let groups = port.security_groups.iter().map(|group| Query(Ask::Members, group.0));
    [Query::port(port.id)].into_iter().chain(groups).chain(vip)
}

pub(super) fn port_has_needs(port: &Port, profile: &Profile) -> bool {
    port.belongs_on(&profile.host) || port.is_replicated()
}

pub(super) type FixedIp = (NetworkId, IpAddr);
