//! A router as the L3 agent reads it.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use isospin_model::{FloatingIpId, Mac, NetworkId, PortId, RouterId};
use serde::{Deserialize, Deserializer, de};
use uuid::Uuid;

use super::{
    lenient,
    network_info::{FixedIp, Ipv6Mode, Route},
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
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct RouterPort {
    pub id: PortId,
    pub network_id: NetworkId,
    pub mac_address: Mac,
    #[serde(default = "lenient::yes")]
    pub admin_state_up: bool,
    pub mtu: Option<u32>,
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
