//! A network as the DHCP agent reads it. Text that users wrote stays text here; `plan::dnsmasq` judges it.

use std::{collections::BTreeMap, net::IpAddr, ops::Deref, sync::Arc};

use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId, SegmentId, SubnetId};
use serde::{Deserialize, Deserializer};

use super::{lenient, owners};

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct NetworkInfo {
    pub id: NetworkId,
    pub project_id: Option<String>,
    #[serde(default = "lenient::yes")]
    pub admin_state_up: bool,
    pub mtu: Option<u32>,
    /// The subnets with DHCP that reach this host, by id.
    #[serde(deserialize_with = "with_dhcp")]
    pub subnets: Vec<Subnet>,
    /// Those on other segments, whose requests may be relayed here.
    #[serde(default, deserialize_with = "with_dhcp")]
    pub non_local_subnets: Vec<Subnet>,
    /// Given for a routed network.
    #[serde(default, deserialize_with = "lenient::list")]
    pub segments: Vec<Segment>,
    #[serde(deserialize_with = "by_id")]
    pub ports: Ports,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct Segment {
    pub id: SegmentId,
    pub segmentation_id: Option<u32>,
}

/// A network's ports. A change costs the same however many there are, and a copy shares them.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Ports {
    by_id: BTreeMap<PortId, Arc<Port>>,
    by_address: BTreeMap<IpAddr, PortId>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct Subnet {
    pub id: SubnetId,
    pub cidr: IpNet,
    pub gateway_ip: Option<IpAddr>,
    pub enable_dhcp: bool,
    pub segment_id: Option<SegmentId>,
    pub ipv6_address_mode: Option<Ipv6Mode>,
    pub ipv6_ra_mode: Option<Ipv6Mode>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub dns_nameservers: Vec<IpAddr>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub host_routes: Vec<Route>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) enum Ipv6Mode {
    #[serde(rename = "slaac")]
    Slaac,
    #[serde(rename = "dhcpv6-stateless")]
    Stateless,
    #[serde(rename = "dhcpv6-stateful")]
    Stateful,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct Route {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct Port {
    pub id: PortId,
    pub network_id: NetworkId,
    pub mac_address: Mac,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub revision_number: u64,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub device_id: String,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub device_owner: String,
    #[serde(default, deserialize_with = "lenient::list")]
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub extra_dhcp_opts: Vec<ExtraOption>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub dns_assignment: Vec<DnsAssignment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct FixedIp {
    pub subnet_id: SubnetId,
    pub ip_address: IpAddr,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct ExtraOption {
    pub opt_name: String,
    pub opt_value: String,
    pub ip_version: Option<u8>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct DnsAssignment {
    pub ip_address: IpAddr,
    pub hostname: String,
    pub fqdn: String,
}

impl NetworkInfo {
    /// Whether there is anything for a DHCP server to do.
    pub(crate) fn needs_dhcp(&self) -> bool {
        self.admin_state_up && !self.subnets.is_empty()
    }

    pub(crate) fn is_routed(&self) -> bool {
        self.all_subnets().any(|subnet| subnet.segment_id.is_some())
    }

    pub(crate) fn all_subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.subnets.iter().chain(&self.non_local_subnets)
    }

    pub(crate) fn subnet(&self, id: SubnetId) -> Option<&Subnet> {
        self.all_subnets().find(|subnet| subnet.id == id)
    }
}

impl Ports {
    /// Adds or replaces the port, and says whether that took an address from another.
    pub(crate) fn insert(&mut self, port: Port) -> bool {
        self.remove(port.id);
        let mut took = false;
        for address in port.fixed_ips.iter().map(|fixed| fixed.ip_address) {
            if let Some(other) = self.by_address.insert(address, port.id).and_then(|id| self.by_id.get_mut(&id)) {
                Arc::make_mut(other).fixed_ips.retain(|fixed| fixed.ip_address != address);
                took = true;
            }
        }
        self.by_id.insert(port.id, Arc::new(port));
        took
    }

    /// Says whether the port was there.
    pub(crate) fn remove(&mut self, id: PortId) -> bool {
        let Some(port) = self.by_id.remove(&id) else { return false };
        for fixed in &port.fixed_ips {
            self.by_address.remove(&fixed.ip_address);
        }
        true
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Port> + Clone {
        self.by_id.values().map(Arc::as_ref)
    }

    pub(crate) fn with_address(&self, address: IpAddr) -> Option<&Port> {
        self.by_id.get(self.by_address.get(&address)?).map(Arc::as_ref)
    }
}

impl Deref for Ports {
    type Target = BTreeMap<PortId, Arc<Port>>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl Port {
    pub(crate) const DHCP_OWNER: &str = "network:dhcp";

    pub(crate) fn address_in(&self, subnet: SubnetId) -> Option<IpAddr> {
        self.fixed_ips.iter().find(|fixed| fixed.subnet_id == subnet).map(|fixed| fixed.ip_address)
    }

    pub(crate) fn is_router_interface(&self) -> bool {
        owners::is_router_interface(&self.device_owner)
    }
}

/// The server's two ways of describing a network disagree on whether the other subnets are included.
fn with_dhcp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Subnet>, D::Error> {
    let mut subnets = Vec::<Subnet>::deserialize(deserializer)?;
    subnets.retain(|subnet| subnet.enable_dhcp);
    subnets.sort_by_key(|subnet| subnet.id);
    Ok(subnets)
}

fn by_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Ports, D::Error> {
    let mut ports = Ports::default();
    for port in lenient::list::<_, Port>(deserializer)? {
        ports.insert(port);
    }
    Ok(ports)
}
