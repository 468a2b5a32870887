//! Routers, floating IPs and port forwardings.

use std::{net::IpAddr, ops::RangeInclusive};

use isospin_model::{FloatingIpId, NetworkId, PortId, RouterId};
use isospin_store::{Document, Index};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{HostRoute, Meta, Network, key_if_set, records};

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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gateway {
    pub network_id: NetworkId,
    pub port_id: PortId,
    pub enable_snat: bool,
}

impl Router {
    pub fn port_ids(&self) -> impl Iterator<Item = PortId> {
        self.interfaces.iter().copied().chain(self.gateway.map(|gateway| gateway.port_id))
    }
}

impl Document for Router {
    const KIND: &'static str = "router";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index) {
        self.meta.index(index);
        key_if_set(index, "name", &self.name);
        if let Some(gateway) = self.gateway {
            index.key("gateway_network_id", gateway.network_id);
        }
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
    /// The space in which an external network's floating IPs claim their targets.
    pub fn target_claim(network: NetworkId, target: Destination) -> (String, String) {
        (format!("floating:{network}"), format!("{}/{}", target.port_id, target.address))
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

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index) {
        self.meta.index(index);
        index.key("floating_ip_address", self.address);
        index.key("floating_network_id", self.network_id);
        index.refer::<Network>(self.network_id);
        if let Some(router) = self.router_id {
            index.key("router_id", router);
            index.refer::<Router>(router);
        }
        if let Some(target) = self.target {
            index.key("port_id", target.port_id);
            let (space, value) = Self::target_claim(self.network_id, target);
            index.claim(space, value);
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

impl Document for PortForwarding {
    const KIND: &'static str = "port_forwarding";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index) {
        index.key("floatingip_id", self.floatingip_id);
        index.refer::<FloatingIp>(self.floatingip_id);
        index.key("internal_port_id", self.target.port_id);
    }
}
