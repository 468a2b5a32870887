//! Routers, floating IPs and port forwardings.

use std::{collections::BTreeMap, net::IpAddr, ops::RangeInclusive};

use chrono::{DateTime, Utc};
use isospin_model::{FloatingIpId, NetworkId, PortId, QosPolicyId, RouterId};
use isospin_store::{Document, Index, Key, Space, Upgrade};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{HostRoute, Network, Port, QosPolicy};
use crate::{
    msgs::l3::HaState,
    server::framework::{Meta, key_if_set, records},
};

records!(Router, FloatingIp);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Router {
    pub id: RouterId,
    pub meta: Meta,
    pub name: String,
    pub admin_state_up: bool,
    pub gateway: Option<Gateway>,
    /// Only these are its interfaces, whatever other ports name it as their device.
    pub interfaces: Vec<PortId>,
    pub routes: Vec<HostRoute>,
    pub availability_zone_hints: Vec<String>,
    #[serde(default)]
    pub distributed: bool,
    #[serde(default)]
    pub ha: Option<VirtualRouter>,
    /// While it is distributed and has a gateway: for each interface, the port of its source NAT on that network.
    #[serde(default)]
    pub snat_ports: BTreeMap<PortId, PortId>,
    /// Listed here, so that a router without any costs no query.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conntrack_helpers: Vec<Uuid>,
    #[serde(default)]
    pub enable_ndp_proxy: bool,
}

/// What a highly available router is to VRRP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VirtualRouter {
    pub network_id: NetworkId,
    pub vr_id: u8,
}

impl VirtualRouter {
    /// The space in which routers claim their ids.
    pub fn id_space(network: NetworkId) -> Space<Router> {
        Space::named(format!("vrid:{network}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gateway {
    pub network_id: NetworkId,
    pub port_id: PortId,
    pub enable_snat: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos_policy_id: Option<QosPolicyId>,
}

impl Router {
    pub const BY_NAME: Key<Self> = Key::new("name");
    pub const BY_GATEWAY_NETWORK_ID: Key<Self> = Key::new("gateway_network_id");
    pub const BY_DISTRIBUTED_GATEWAY_NETWORK_ID: Key<Self> = Key::new("distributed_gateway_network_id");
    pub const BY_HA_PROJECT_ID: Key<Self> = Key::new("ha_project_id");
    pub const BY_HA_NETWORK_ID: Key<Self> = Key::new("ha_network_id");
    pub const BY_QOS_POLICY_ID: Key<Self> = Key::new("qos_policy_id");

    pub fn port_ids(&self) -> impl Iterator<Item = PortId> {
        self.interfaces.iter().copied().chain(self.gateway.map(|gateway| gateway.port_id))
    }

    pub fn port_ids_with_snat(&self) -> impl Iterator<Item = PortId> {
        self.port_ids().chain(self.snat_ports.values().copied())
    }

    pub fn interface_owner(&self) -> &'static str {
        match (self.distributed, self.ha) {
            (true, _) => Port::DISTRIBUTED_INTERFACE,
            (false, Some(_)) => Port::REPLICATED_INTERFACE,
            (false, None) => Port::ROUTER_INTERFACE,
        }
    }
}

impl Document for Router {
    const KIND: &'static str = "router";
    const UPGRADES: &'static [Upgrade] = &[Upgrade::Reindex, Upgrade::Reindex, Upgrade::Reindex];

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        key_if_set(index, Self::BY_NAME, &self.name);
        if let Some(gateway) = self.gateway {
            index.key(Self::BY_GATEWAY_NETWORK_ID, gateway.network_id);
            QosPolicy::index_use(index, Self::BY_QOS_POLICY_ID, gateway.qos_policy_id);
            if self.distributed {
                index.key(Self::BY_DISTRIBUTED_GATEWAY_NETWORK_ID, gateway.network_id);
            }
        }
        if let Some(ha) = self.ha {
            index.key(Self::BY_HA_PROJECT_ID, &self.meta.project_id);
            index.key(Self::BY_HA_NETWORK_ID, ha.network_id);
            index.claim(&VirtualRouter::id_space(ha.network_id), ha.vr_id);
        }
    }
}

/// The id of a router's [`Replica`] or [`DvrHostBinding`].
pub(crate) fn id_on_host(router: RouterId, host: &str) -> String {
    format!("{router}/{host}")
}

/// A highly available router on one of its hosts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub router_id: RouterId,
    pub host: String,
    /// On the HA network.
    pub port_id: PortId,
    pub state: HaState,
    /// When it last reported that it is active.
    pub last_active: Option<DateTime<Utc>>,
}

impl Replica {
    pub const BY_ROUTER_ID: Key<Self> = Key::new("router_id");
    pub const BY_HOST: Key<Self> = Key::new("host");
    pub const BY_PORT_ID: Key<Self> = Key::new("port_id");
}

impl Document for Replica {
    const KIND: &'static str = "router_replica";

    fn id(&self) -> String {
        id_on_host(self.router_id, &self.host)
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_ROUTER_ID, self.router_id);
        index.key(Self::BY_HOST, &self.host);
        index.key(Self::BY_PORT_ID, self.port_id);
    }
}

/// A distributed router on one of its hosts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DvrHostBinding {
    pub router_id: RouterId,
    pub host: String,
}

impl DvrHostBinding {
    pub const BY_ROUTER_ID: Key<Self> = Key::new("router_id");
    pub const BY_HOST: Key<Self> = Key::new("host");
}

impl Document for DvrHostBinding {
    const KIND: &'static str = "dvr_host_binding";

    fn id(&self) -> String {
        id_on_host(self.router_id, &self.host)
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_ROUTER_ID, self.router_id);
        index.key(Self::BY_HOST, &self.host);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FloatingIp {
    pub id: FloatingIpId,
    pub meta: Meta,
    pub network_id: NetworkId,
    pub address: IpAddr,
    /// The port on the external network that reserves the address.
    pub holder: PortId,
    pub target: Option<Destination>,
    /// Set while it has a target or port forwardings.
    pub router_id: Option<RouterId>,
    pub status: FloatingIpStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos_policy_id: Option<QosPolicyId>,
}

/// One address of a guest's port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub port_id: PortId,
    pub address: IpAddr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum FloatingIpStatus {
    Active,
    Down,
    Error,
}

impl FloatingIp {
    pub const BY_FLOATING_IP_ADDRESS: Key<Self> = Key::new("floating_ip_address");
    pub const BY_FLOATING_NETWORK_ID: Key<Self> = Key::new("floating_network_id");
    pub const BY_ROUTER_ID: Key<Self> = Key::new("router_id");
    pub const BY_PORT_ID: Key<Self> = Key::new("port_id");
    pub const BY_QOS_POLICY_ID: Key<Self> = Key::new("qos_policy_id");

    /// The space in which an external network's floating IPs claim their targets.
    pub fn target_claim(network: NetworkId, target: Destination) -> (Space<Self>, String) {
        (Space::named(format!("floating:{network}")), format!("{}/{}", target.port_id, target.address))
    }

    /// On another router it is DOWN until that one's agent reports it.
    pub fn move_to(&mut self, router: Option<RouterId>) {
        if std::mem::replace(&mut self.router_id, router) != router {
            self.status = FloatingIpStatus::Down;
        }
    }
}

impl Document for FloatingIp {
    const KIND: &'static str = "floatingip";
    const UPGRADES: &'static [Upgrade] = &[Upgrade::Reindex];

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        index.key(Self::BY_FLOATING_IP_ADDRESS, self.address);
        index.key(Self::BY_FLOATING_NETWORK_ID, self.network_id);
        index.refer::<Network>(self.network_id);
        QosPolicy::index_use(index, Self::BY_QOS_POLICY_ID, self.qos_policy_id);
        if let Some(router) = self.router_id {
            index.key(Self::BY_ROUTER_ID, router);
            index.refer::<Router>(router);
        }
        if let Some(target) = self.target {
            index.key(Self::BY_PORT_ID, target.port_id);
            let (space, value) = Self::target_claim(self.network_id, target);
            index.claim(&space, value);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortForwarding {
    pub id: Uuid,
    pub floatingip_id: FloatingIpId,
    pub description: String,
    pub protocol: String,
    pub external_ports: RangeInclusive<u16>,
    pub target: Destination,
    /// One port, or as many as there are external ones.
    pub internal_ports: RangeInclusive<u16>,
}

impl PortForwarding {
    pub const BY_FLOATINGIP_ID: Key<Self> = Key::new("floatingip_id");
    pub const BY_INTERNAL_PORT_ID: Key<Self> = Key::new("internal_port_id");
}

impl Document for PortForwarding {
    const KIND: &'static str = "port_forwarding";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_FLOATINGIP_ID, self.floatingip_id);
        index.refer::<FloatingIp>(self.floatingip_id);
        index.key(Self::BY_INTERNAL_PORT_ID, self.target.port_id);
    }
}
