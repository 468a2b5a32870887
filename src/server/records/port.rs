//! Ports.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{Mac, NetworkId, PortId, QosPolicyId, SecurityGroupId, SubnetId};
use isospin_store::{Document, Index, Upgrade};
use serde::{Deserialize, Serialize};

use super::{Amount, Meta, Network, QosPolicy, SecurityGroup, Subnet, key_if_set, records};
use crate::{
    msgs::{l3::single_address, owners},
    server::ml2::{Binding, Blocks, Copies, PortStatus},
};

records!(Port);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Port {
    pub id: PortId,
    pub meta: Meta,
    pub name: String,
    pub network_id: NetworkId,
    /// The network's owner, who sees the port too.
    pub network_project_id: String,
    pub mac_address: Mac,
    pub admin_state_up: bool,
    pub status: PortStatus,
    pub device_id: String,
    pub device_owner: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    pub ip_allocation: IpAllocation,
    pub port_security_enabled: bool,
    pub security_groups: BTreeSet<SecurityGroupId>,
    pub allowed_address_pairs: Vec<AddressPair>,
    pub extra_dhcp_opts: Vec<DhcpOption>,
    pub qos_policy_id: Option<QosPolicyId>,
    pub dns_name: String,
    /// Never empty; the first is the active one.
    pub bindings: Vec<Binding>,
    pub blocks: Blocks,
    #[serde(default, skip_serializing_if = "Copies::is_empty")]
    pub copies: Copies,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FixedIp {
    pub ip_address: IpAddr,
    pub subnet_id: SubnetId,
}

/// When a port was to get its addresses, as decided at its creation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum IpAllocation {
    #[default]
    Immediate,
    /// Once its host, and so its segment, is known.
    Deferred,
    None,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AddressPair {
    pub mac_address: Mac,
    /// An address, with a prefix length only if the user gave one.
    pub ip_address: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DhcpOption {
    pub opt_name: String,
    pub opt_value: String,
    pub ip_version: u8,
}

impl Port {
    pub const DHCP: &str = "network:dhcp";
    pub const ROUTER_INTERFACE: &str = owners::ROUTER_INTERFACE;
    pub const DISTRIBUTED_INTERFACE: &str = owners::DISTRIBUTED_INTERFACE;
    pub const REPLICATED_INTERFACE: &str = owners::REPLICATED_INTERFACE;
    pub const ROUTER_SNAT: &str = owners::ROUTER_SNAT;

    /// Its addresses beyond the first of each IP version.
    pub const SECONDARY_IPS: Amount<Self> = Amount {
        key: "secondary_ips",
        of: |port| {
            let ipv4 = port.fixed_ips.iter().filter(|ip| ip.ip_address.is_ipv4()).count();
            ipv4.saturating_sub(1) + (port.fixed_ips.len() - ipv4).saturating_sub(1)
        },
    };
    pub const DHCP_OPTIONS: Amount<Self> = Amount { key: "extra_dhcp_opts", of: |port| port.extra_dhcp_opts.len() };

    pub fn is_router_interface(&self) -> bool {
        owners::is_router_interface(&self.device_owner)
    }

    pub fn is_distributed(&self) -> bool {
        self.device_owner == Self::DISTRIBUTED_INTERFACE
    }

    /// Whether it belongs to the network's own services, whose traffic is not filtered.
    pub fn is_trusted(&self) -> bool {
        self.device_owner.starts_with("network:")
    }

    /// The space in which ports claim their MAC.
    pub fn mac_space(network: NetworkId) -> String {
        format!("mac:{network}")
    }

    /// The space in which ports claim their addresses, as numbers.
    pub fn address_space(subnet: SubnetId) -> String {
        format!("ip:{subnet}")
    }

    /// The value of the key `pair`, which a port has for each allowed pair that is a single address.
    pub fn pair_key(network: NetworkId, address: IpAddr) -> String {
        format!("{network}/{address}")
    }
}

pub(crate) fn address_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Document for Port {
    const KIND: &'static str = "port";
    const UPGRADES: &'static [Upgrade] = &[Upgrade::Reindex, Upgrade::Reindex];

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index) {
        self.meta.index(index);
        Self::SECONDARY_IPS.index(index, self);
        Self::DHCP_OPTIONS.index(index, self);
        if self.network_project_id != self.meta.project_id {
            index.key("viewer", &self.network_project_id);
        }
        key_if_set(index, "name", &self.name);
        key_if_set(index, "device_id", &self.device_id);
        key_if_set(index, "device_owner", &self.device_owner);
        index.key("network_id", self.network_id);
        index.refer::<Network>(self.network_id);
        index.key("mac_address", self.mac_address);
        index.claim(Self::mac_space(self.network_id), self.mac_address);
        for ip in &self.fixed_ips {
            index.key("ip_address", ip.ip_address);
            index.key("subnet_id", ip.subnet_id);
            if self.is_router_interface() {
                index.key("routes_subnet", ip.subnet_id);
            }
            if self.is_distributed() {
                index.key("distributes_subnet", ip.subnet_id);
            }
            index.claim(Self::address_space(ip.subnet_id), address_number(ip.ip_address));
            index.refer::<Subnet>(ip.subnet_id);
        }
        for address in self.allowed_address_pairs.iter().filter_map(|pair| single_address(&pair.ip_address)) {
            index.key("pair", Self::pair_key(self.network_id, address));
        }
        for group in &self.security_groups {
            index.key("security_groups", group);
            index.refer::<SecurityGroup>(group);
        }
        for binding in &self.bindings {
            key_if_set(index, "binding:host_id", &binding.host);
        }
        for (name, value) in self.ml2_keys() {
            index.key(name, value);
        }
        QosPolicy::index_use(index, self.qos_policy_id);
    }
}
