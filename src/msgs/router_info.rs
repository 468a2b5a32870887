//! A router as the L3 agent reads it.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use isospin_model::{FloatingIpId, Mac, NetworkId, PortId, QosPolicyId, RouterId};
use serde::{Deserialize, Deserializer, de};
use uuid::Uuid;

use super::{
    l3::HaState,
    lenient,
    network_info::{FixedIp, Ipv6Mode, Route},
    objects::QosRule,
};

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct RouterInfo {
    pub id: RouterId,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub distributed: bool,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub ha: bool,
    #[serde(default = "lenient::yes")]
    pub enable_snat: bool,
    pub gw_port: Option<RouterPort>,
    #[serde(default, rename = "_interfaces")]
    pub interfaces: Vec<RouterPort>,
    #[serde(default, rename = "_floatingips", deserialize_with = "lenient::list")]
    pub floating_ips: Vec<FloatingIp>,
    /// Floating IPs that lead to forwarded ports, not to one guest.
    #[serde(default, rename = "_pf_floatingips", deserialize_with = "lenient::list")]
    pub forwarding_ips: Vec<FloatingIp>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub routes: Vec<Route>,
    /// Pulled separately, as versioned objects.
    #[serde(skip)]
    pub forwardings: Vec<PortForwarding>,
    pub external_gateway_info: Option<GatewayInfo>,
    /// Pulled separately: the rules of the QoS policy of each floating IP, and of each of the gateway's addresses.
    #[serde(skip)]
    pub limits: BTreeMap<Ipv4Addr, Vec<QosRule>>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub conntrack_helpers: Vec<ConntrackHelper>,
    /// Those of the conntrack helpers that this host is to attach, and can.
    #[serde(skip)]
    pub attached_helpers: Vec<ConntrackHelper>,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub enable_ndp_proxy: bool,
    /// Pulled separately, if the router has them enabled and this host has a way out for it.
    #[serde(skip)]
    pub ndp_proxies: Option<Vec<NdpProxy>>,
    /// Those that cannot work as long as their ports stay as they are.
    #[serde(skip)]
    pub idle_ndp_proxies: Vec<NdpProxy>,
    /// What the agent's extensions have found that this host cannot serve.
    #[serde(skip)]
    pub left_out: Vec<String>,

    /// The host of a distributed router's `snat-` namespace.
    pub gw_port_host: Option<String>,
    #[serde(default, rename = "_snat_router_interfaces", deserialize_with = "lenient::or_default")]
    pub snat_interfaces: Vec<RouterPort>,
    /// The ports of this host's `fip-` namespaces.
    #[serde(default, rename = "_floatingip_agent_interfaces", deserialize_with = "lenient::or_default")]
    pub agent_gateways: Vec<RouterPort>,

    /// This host's port on the HA network.
    #[serde(rename = "_ha_interface")]
    pub ha_interface: Option<RouterPort>,
    pub ha_vr_id: Option<u8>,
    /// This host's priority in the election.
    pub priority: Option<u8>,
    /// What the server believes of this host.
    #[serde(rename = "_ha_state")]
    pub ha_state: Option<HaState>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct GatewayInfo {
    pub qos_policy_id: Option<QosPolicyId>,
}

/// A port on a router's subnet.
#[derive(Debug, Deserialize)]
pub(crate) struct Neighbour {
    pub id: PortId,
    #[serde(default)]
    pub revision_number: u64,
    pub mac_address: Mac,
    pub device_owner: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub allowed_address_pairs: Vec<AddressPair>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct AddressPair {
    /// An address or a prefix.
    pub ip_address: String,
    pub mac_address: Mac,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct RouterPort {
    pub id: PortId,
    pub network_id: NetworkId,
    pub mac_address: Mac,
    #[serde(default = "lenient::yes")]
    pub admin_state_up: bool,
    pub mtu: Option<u32>,
    pub status: Option<String>,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    pub subnets: Vec<RouterSubnet>,
    /// The network's other subnets.
    #[serde(default)]
    pub extra_subnets: Vec<RouterSubnet>,
    /// By IP version, `"4"` or `"6"`.
    #[serde(default)]
    pub address_scopes: BTreeMap<String, Option<Uuid>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct RouterSubnet {
    pub cidr: IpNet,
    pub gateway_ip: Option<IpAddr>,
    pub ipv6_ra_mode: Option<Ipv6Mode>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub dns_nameservers: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct FloatingIp {
    pub id: FloatingIpId,
    pub floating_ip_address: Ipv4Addr,
    pub fixed_ip_address: Option<Ipv4Addr>,
    pub port_id: Option<PortId>,
    pub status: Option<String>,
    pub revision_number: Option<u64>,
    pub qos_policy_id: Option<QosPolicyId>,
    /// On a distributed router: its guest's host, and the one that the guest is migrating to.
    pub host: Option<String>,
    pub dest_host: Option<String>,
    /// It is served by the `snat-` namespace, as its port is unbound or on a host with no way out.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub dvr_snat_bound: bool,
}

/// The data of a `PortForwarding` object, version 1.3.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct PortForwarding {
    pub id: Uuid,
    pub router_id: Option<RouterId>,
    pub floating_ip_address: Ipv4Addr,
    pub protocol: String,
    #[serde(deserialize_with = "port_range")]
    pub external_port_range: RangeInclusive<u16>,
    pub internal_port_id: Option<PortId>,
    pub internal_ip_address: Ipv4Addr,
    #[serde(deserialize_with = "port_range")]
    pub internal_port_range: RangeInclusive<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct ConntrackHelper {
    pub protocol: String,
    pub port: u16,
    pub helper: String,
}

impl fmt::Display for ConntrackHelper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "conntrack helper {:?} on {} port {}", self.helper, self.protocol.escape_debug(), self.port)
    }
}

/// The data of an `NDPProxy` object, and where the agent has found that it belongs.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct NdpProxy {
    pub port_id: PortId,
    pub ip_address: Ipv6Addr,
    /// Its port's.
    #[serde(skip)]
    pub host: String,
    /// The gateway answers for it, and not that host's `fip-` namespace.
    #[serde(skip)]
    pub is_at_gateway: bool,
    /// Whichever of the two answers is on this host.
    #[serde(skip)]
    pub is_here: bool,
}

/// Whether an NDP proxy may answer for it. A link-local address could be that of the upstream router.
pub(crate) fn may_be_published(address: Ipv6Addr) -> bool {
    !(address.is_unicast_link_local() || address.is_multicast() || address.is_loopback())
}

impl RouterInfo {
    /// The HA port and the virtual router's id, if this host takes part in the router's election.
    pub(crate) fn vrrp(&self) -> Option<(&RouterPort, u8)> {
        self.ha_interface.as_ref().zip(self.ha_vr_id).filter(|(_, id)| self.ha && *id > 0)
    }

    pub(crate) fn ndp_proxies_here(&self) -> impl Iterator<Item = &NdpProxy> {
        self.ndp_proxies.iter().flatten().filter(|proxy| proxy.is_here)
    }

    /// This host's port on the gateway's network.
    pub(crate) fn agent_gateway(&self) -> Option<&RouterPort> {
        let network = self.gw_port.as_ref()?.network_id;
        self.agent_gateways.iter().find(|port| port.network_id == network && !port.subnets.is_empty())
    }
}

impl RouterPort {
    pub(crate) fn scope(&self, version: &str) -> Option<Uuid> {
        self.address_scopes.get(version).copied().flatten()
    }
}

/// `first:last`, or one port.
fn port_range<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RangeInclusive<u16>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let (first, last) = text.split_once(':').unwrap_or((&text, &text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err(de::Error::custom(format_args!("{text:?} is not a range of ports"))),
    }
}
