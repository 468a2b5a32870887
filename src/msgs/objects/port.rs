//! Ports with their bindings, and networks with their segments.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::Not,
};

use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId, QosPolicyId, SecurityGroupId, Segment, SegmentId, SubnetId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Object, Versioned, children, data, prefix};
use crate::msgs::owners::{DISTRIBUTED_INTERFACE, REPLICATED_INTERFACE, ROUTER_SNAT};

/// The disk copy leaves out what most ports lack, since it is written whole with every member of a group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Port {
    pub id: PortId,
    pub revision: u64,
    pub network_id: NetworkId,
    /// Empty for the cloud's own ports.
    #[serde(default)]
    pub project_id: String,
    pub mac: Mac,
    #[serde(default = "yes", skip_serializing_if = "bool::clone")]
    pub admin_state_up: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub device_owner: String,
    /// `ACTIVE`, `DOWN`, `BUILD` or `ERROR`.
    pub status: String,
    pub fixed_ips: Vec<IpAddr>,
    /// The subnet of each of `fixed_ips`.
    #[serde(default)]
    pub subnets: Vec<(IpAddr, SubnetId)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_address_pairs: Vec<Address>,
    #[serde(default = "yes", skip_serializing_if = "bool::clone")]
    pub port_security: bool,
    pub security_groups: BTreeSet<SecurityGroupId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos_policy_id: Option<QosPolicyId>,
    pub bindings: Vec<Binding>,
}

fn yes() -> bool {
    true
}

/// Addresses that a port may send from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address {
    pub mac: Mac,
    pub ip: IpNet,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub host: String,
    #[serde(default = "yes", skip_serializing_if = "bool::clone")]
    pub active: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub failed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrating_to: Option<String>,
    /// The segment at the binding's last level, if it is of a type that we know.
    pub segment: Option<(SegmentId, Segment)>,
}

/// Where a port is bound, seen from one host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Placement {
    Here(Segment),
    /// This host is the target of a migration.
    Arriving(Segment),
    /// This host is the source of a migration.
    Leaving(Segment),
    Elsewhere(String),
    Unbound,
    Failed,
}

impl Placement {
    /// The segment, if the port belongs on this host.
    pub(crate) fn segment(&self) -> Option<&Segment> {
        match self {
            Self::Here(segment) | Self::Arriving(segment) | Self::Leaving(segment) => Some(segment),
            Self::Elsewhere(_) | Self::Unbound | Self::Failed => None,
        }
    }
}

const FAILING_OVER_OWNERS: [&str; 2] = [REPLICATED_INTERFACE, ROUTER_SNAT];

impl Port {
    /// Whether the two differ in nothing but status and revision.
    pub(crate) fn is_wired_like(&self, other: &Self) -> bool {
        *self == Self { status: self.status.clone(), revision: self.revision, ..other.clone() }
    }

    /// Whether it is a router's, a DHCP server's or the like, which no firewall filters.
    pub(crate) fn is_trusted(&self) -> bool {
        self.device_owner.starts_with("network:")
    }

    /// Whether it is a distributed router's, and so bound and active on many hosts at once.
    pub(crate) fn is_distributed(&self) -> bool {
        self.device_owner == DISTRIBUTED_INTERFACE
    }

    /// Whether it is on a tenant's side of a router that may have standbys.
    pub(crate) fn may_fail_over(&self) -> bool {
        FAILING_OVER_OWNERS.contains(&self.device_owner.as_str())
    }

    /// Whether it may be on hosts that its bindings do not name.
    pub(crate) fn is_replicated(&self) -> bool {
        self.is_distributed() || self.may_fail_over() || self.device_owner == "network:router_gateway"
    }

    /// The segment for a host that it is not bound to. A standby router's ports are bound to the active one's host.
    pub(crate) fn standby_segment(&self) -> Option<&Segment> {
        self.active_segment().filter(|_| self.is_trusted())
    }

    /// The segment on the host that it is bound to.
    pub(crate) fn active_segment(&self) -> Option<&Segment> {
        let active = self.bindings.iter().find(|binding| binding.active)?;
        active.segment.as_ref().map(|(_, segment)| segment)
    }

    /// The hosts that its bindings name, some more than once.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &String> {
        self.bindings.iter().flat_map(|binding| [Some(&binding.host), binding.migrating_to.as_ref()]).flatten()
    }

    /// Whether its [placement](Self::placement) has a segment. Quick for the many ports that are elsewhere.
    pub(crate) fn belongs_on(&self, host: &str) -> bool {
        self.hosts().any(|named| named == host) && self.placement(host, None).segment().is_some()
    }

    /// Fixed addresses and allowed pairs.
    pub(crate) fn addresses(&self) -> Vec<Address> {
        let fixed = self.fixed_ips.iter().map(|&ip| Address { mac: self.mac, ip: ip.into() });
        fixed.chain(self.allowed_address_pairs.iter().copied()).collect()
    }

    /// `network` has the newer word on a segment, because renumbering one does not touch its ports.
    pub(crate) fn placement(&self, host: &str, network: Option<&Network>) -> Placement {
        let segment = |binding: &Binding| {
            let (id, own) = binding.segment.as_ref()?;
            Some(network.and_then(|network| network.segments.get(id)).unwrap_or(own).clone())
        };
        let ours = self.bindings.iter().filter(|binding| binding.host == host).max_by_key(|binding| binding.active);
        let active = self.bindings.iter().find(|binding| binding.active && !binding.host.is_empty());
        // A stock server unbinds a migration's source for a moment whenever Nova changes its profile.
        let source_segment = |ours: &Binding| segment(ours).or_else(|| self.bindings.iter().find_map(segment));
        let placed = match (ours, active) {
            (Some(ours), _) if ours.failed => Some(Placement::Failed),
            (Some(ours), _) if !ours.active => match active {
                // The source keeps an inactive binding after a migration, with no levels.
                Some(active) if ours.segment.is_none() && active.migrating_to.as_deref() != Some(host) => {
                    Some(Placement::Elsewhere(active.host.clone()))
                }
                _ => segment(ours).or_else(|| segment(active?)).map(Placement::Arriving),
            },
            (Some(ours), _) if ours.migrating_to.as_deref().is_some_and(|target| target != host) => {
                source_segment(ours).map(Placement::Leaving)
            }
            (Some(ours), _) if self.is_distributed() => segment(ours).map(Placement::Here),
            (Some(ours), _) => source_segment(ours).map(Placement::Here),
            (None, Some(active)) if active.migrating_to.as_deref() == Some(host) => {
                segment(active).map(Placement::Arriving)
            }
            (None, active) => active.map(|active| Placement::Elsewhere(active.host.clone())),
        };
        placed.unwrap_or(Placement::Unbound)
    }
}

#[derive(Deserialize)]
struct WirePort {
    project_id: Option<String>,
    id: PortId,
    revision_number: Option<u64>,
    network_id: NetworkId,
    mac_address: Mac,
    admin_state_up: bool,
    device_owner: Option<String>,
    status: Option<String>,
    #[serde(default, deserialize_with = "children")]
    fixed_ips: Vec<WireAllocation>,
    #[serde(default, deserialize_with = "children")]
    allowed_address_pairs: Vec<WirePair>,
    security: Option<Versioned<WireSecurity>>,
    security_group_ids: Option<BTreeSet<SecurityGroupId>>,
    qos_policy_id: Option<QosPolicyId>,
    #[serde(default, deserialize_with = "children")]
    bindings: Vec<WireBinding>,
    #[serde(default, deserialize_with = "children")]
    binding_levels: Vec<WireLevel>,
}

#[derive(Deserialize)]
struct WireAllocation {
    ip_address: IpAddr,
    subnet_id: Option<SubnetId>,
}

#[derive(Deserialize)]
struct WirePair {
    mac_address: String,
    ip_address: String,
}

#[derive(Deserialize)]
struct WireSecurity {
    port_security_enabled: bool,
}

#[derive(Deserialize)]
struct WireBinding {
    host: Option<String>,
    status: Option<String>,
    vif_type: Option<String>,
    /// JSON text.
    profile: Option<String>,
}

#[derive(Deserialize)]
struct WireProfile {
    migrating_to: Option<String>,
}

#[derive(Deserialize)]
struct WireLevel {
    host: String,
    level: u32,
    segment: Option<Versioned<WireSegment>>,
}

#[derive(Deserialize)]
struct WireSegment {
    id: SegmentId,
    network_type: String,
    physical_network: Option<String>,
    segmentation_id: Option<u32>,
}

impl WireSegment {
    fn read(&self) -> Option<(SegmentId, Segment)> {
        let kind = self.network_type.parse().ok()?;
        Some((self.id, Segment::new(kind, self.physical_network.as_deref(), self.segmentation_id).ok()?))
    }
}

impl WireBinding {
    /// A distributed port's own binding names no host, and stock sends just one of its distributed bindings. Only the
    /// levels tell of every host.
    fn distributed(levels: &[WireLevel]) -> Vec<Binding> {
        let last: BTreeMap<_, _> = levels.iter().map(|level| ((&level.host, level.level), level)).collect();
        let by_host: BTreeMap<_, _> = last.into_iter().map(|((host, _), level)| (host, level)).collect();
        let binding = |level: &WireLevel| Binding {
            host: level.host.clone(),
            active: true,
            failed: false,
            migrating_to: None,
            segment: level.segment.as_ref().and_then(|segment| segment.data.read()),
        };
        by_host.into_values().map(binding).collect()
    }

    fn read(self, levels: &[WireLevel]) -> Binding {
        let host = self.host.unwrap_or_default();
        let last = levels.iter().filter(|level| level.host == host).max_by_key(|level| level.level);
        let profile = self.profile.and_then(|text| serde_json::from_str::<WireProfile>(&text).ok());
        Binding {
            active: self.status.as_deref() != Some("INACTIVE"),
            failed: self.vif_type.as_deref() == Some("binding_failed"),
            migrating_to: profile.and_then(|profile| profile.migrating_to).filter(|target| !target.is_empty()),
            segment: last.and_then(|level| level.segment.as_ref()?.data.read()),
            host,
        }
    }
}

impl Object for Port {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let wire: WirePort = data(primitive)?;
        // A pair that cannot be read allows nothing.
        let pair =
            |pair: &WirePair| Some(Address { mac: pair.mac_address.parse().ok()?, ip: prefix(&pair.ip_address)? });
        let fixed_ips: BTreeSet<_> = wire.fixed_ips.iter().map(|allocation| allocation.ip_address).collect();
        let pairs: BTreeSet<_> = wire.allowed_address_pairs.iter().filter_map(pair).collect();
        let subnets: BTreeSet<_> = wire
            .fixed_ips
            .iter()
            .filter_map(|allocation| Some((allocation.ip_address, allocation.subnet_id?)))
            .collect();
        let bindings = match wire.device_owner.as_deref() {
            Some(DISTRIBUTED_INTERFACE) => WireBinding::distributed(&wire.binding_levels),
            _ => wire.bindings.into_iter().map(|binding| binding.read(&wire.binding_levels)).collect(),
        };
        Ok(Self {
            id: wire.id,
            revision: wire.revision_number.unwrap_or(0),
            network_id: wire.network_id,
            project_id: wire.project_id.unwrap_or_default(),
            mac: wire.mac_address,
            admin_state_up: wire.admin_state_up,
            device_owner: wire.device_owner.unwrap_or_default(),
            status: wire.status.unwrap_or_default(),
            fixed_ips: fixed_ips.into_iter().collect(),
            subnets: subnets.into_iter().collect(),
            allowed_address_pairs: pairs.into_iter().collect(),
            port_security: wire.security.is_none_or(|security| security.data.port_security_enabled),
            security_groups: wire.security_group_ids.unwrap_or_default(),
            qos_policy_id: wire.qos_policy_id,
            bindings,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Network {
    pub id: NetworkId,
    pub revision: u64,
    pub qos_policy_id: Option<QosPolicyId>,
    pub segments: BTreeMap<SegmentId, Segment>,
}

#[derive(Deserialize)]
struct WireNetwork {
    id: NetworkId,
    revision_number: Option<u64>,
    qos_policy_id: Option<QosPolicyId>,
    #[serde(default, deserialize_with = "children")]
    segments: Vec<WireSegment>,
}

impl Object for Network {
    fn read(primitive: &RawValue) -> serde_json::Result<Self> {
        let WireNetwork { id, revision_number, qos_policy_id, segments } = data(primitive)?;
        let segments = segments.iter().filter_map(WireSegment::read).collect();
        Ok(Self { id, revision: revision_number.unwrap_or(0), qos_policy_id, segments })
    }
}
