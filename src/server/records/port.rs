//! Ports.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{Mac, NetworkId, PortId, QosPolicyId, SecurityGroupId, Segment, SubnetId, TrunkId};
use isospin_store::{Document, Index, Key, Space, Upgrade};
use serde::{Deserialize, Serialize};

use super::{
    Amount, Binding, BindingLevel, DistributedBindings, Network, PortStatus, ProvisioningBlocks, QosPolicy,
    SecurityGroup, Subnet, VifType, network::address_number,
};
use crate::{
    msgs::{l3::single_address, owners},
    server::framework::{Meta, key_if_set, records},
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
    pub blocks: ProvisioningBlocks,
    #[serde(default, skip_serializing_if = "DistributedBindings::is_empty")]
    pub distributed_bindings: DistributedBindings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trunk: Option<TrunkRole>,
}

/// What a port is in a trunk. It is kept here so that binding and showing other ports cost no look-up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TrunkRole {
    Parent(TrunkId),
    SubPort(TrunkId),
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
    pub const BY_NAME: Key<Self> = Key::new("name");
    pub const BY_DEVICE_ID: Key<Self> = Key::new("device_id");
    pub const BY_DEVICE_OWNER: Key<Self> = Key::new("device_owner");
    pub const BY_NETWORK_ID: Key<Self> = Key::new("network_id");
    pub const BY_MAC_ADDRESS: Key<Self> = Key::new("mac_address");
    pub const BY_IP_ADDRESS: Key<Self> = Key::new("ip_address");
    pub const BY_SUBNET_ID: Key<Self> = Key::new("subnet_id");
    pub const BY_ROUTES_SUBNET: Key<Self> = Key::new("routes_subnet");
    pub const BY_DISTRIBUTES_SUBNET: Key<Self> = Key::new("distributes_subnet");
    pub const BY_PAIR: Key<Self> = Key::new("pair");
    pub const BY_SECURITY_GROUPS: Key<Self> = Key::new("security_groups");
    pub const BY_HOST: Key<Self> = Key::new("binding:host_id");
    pub const BY_QOS_POLICY_ID: Key<Self> = Key::new("qos_policy_id");
    pub const BY_FAILED_ON: Key<Self> = Key::new("failed_on");
    pub const BY_AWAITS_DHCP: Key<Self> = Key::new("awaits_dhcp");
    pub const BY_WIRED: Key<Self> = Key::new("wired");
    pub const BY_DISTRIBUTED_HOST: Key<Self> = Key::new("distributed_host");
    pub const BY_MIGRATING_TO: Key<Self> = Key::new("migrating_to");

    pub const DHCP: &str = "network:dhcp";
    pub const ROUTER_INTERFACE: &str = owners::ROUTER_INTERFACE;
    pub const DISTRIBUTED_INTERFACE: &str = owners::DISTRIBUTED_INTERFACE;
    pub const REPLICATED_INTERFACE: &str = owners::REPLICATED_INTERFACE;
    pub const ROUTER_SNAT: &str = owners::ROUTER_SNAT;
    pub const ROUTER_GATEWAY: &str = "network:router_gateway";
    pub const HA_INTERFACE: &str = "network:router_ha_interface";
    pub const FLOATING_IP: &str = "network:floatingip";

    /// Its addresses beyond the first of each IP version.
    pub const SECONDARY_IPS: Amount<Self> = Amount {
        key: Key::new("secondary_ips"),
        of: |port| {
            let ipv4 = port.fixed_ips.iter().filter(|ip| ip.ip_address.is_ipv4()).count();
            ipv4.saturating_sub(1) + (port.fixed_ips.len() - ipv4).saturating_sub(1)
        },
    };
    pub const DHCP_OPTIONS: Amount<Self> =
        Amount { key: Key::new("extra_dhcp_opts"), of: |port| port.extra_dhcp_opts.len() };

    pub fn is_router_interface(&self) -> bool {
        owners::is_router_interface(&self.device_owner)
    }

    /// Whether it is any port of a router, or holds the address of a floating IP.
    pub fn belongs_to_l3(&self) -> bool {
        let owners = [Self::ROUTER_GATEWAY, Self::ROUTER_SNAT, Self::HA_INTERFACE, Self::FLOATING_IP];
        self.is_router_interface() || owners.contains(&self.device_owner.as_str())
    }

    pub fn is_distributed(&self) -> bool {
        self.device_owner == Self::DISTRIBUTED_INTERFACE
    }

    /// Whether it belongs to the network's own services, whose traffic is not filtered.
    pub fn is_trusted(&self) -> bool {
        self.device_owner.starts_with("network:")
    }

    /// The active binding.
    pub fn binding(&self) -> &Binding {
        &self.bindings[0]
    }

    /// Declares what ML2 looks ports up by.
    fn index_bindings(&self, index: &mut Index<Self>) {
        let binding = self.binding();
        if binding.vif_type == VifType::BindingFailed {
            index.key(Self::BY_FAILED_ON, &binding.host);
        }
        for host in self.distributed_bindings.failed() {
            index.key(Self::BY_FAILED_ON, host);
        }
        if self.blocks.dhcp {
            index.key(Self::BY_AWAITS_DHCP, self.network_id);
        }
        for (host, _) in self.wirings() {
            index.key(Self::BY_WIRED, Self::wired_key(self.network_id, host));
        }
        for host in self.distributed_bindings.hosts() {
            index.key(Self::BY_DISTRIBUTED_HOST, host);
        }
        if let Some(host) = binding.migrating_to() {
            index.key(Self::BY_MIGRATING_TO, host);
        }
    }

    /// Whether the agent of the active binding has the port on its switch.
    pub fn is_wired(&self) -> bool {
        self.binding().level.is_some() && !self.blocks.l2
    }

    /// The hosts whose agents have the port on their switch, each with its segment there.
    pub fn wirings(&self) -> Vec<(&String, &Segment)> {
        if self.distributed_bindings.is_empty() {
            let segment = self.binding().segment().filter(|_| self.is_wired());
            return segment.map(|segment| (&self.binding().host, segment)).into_iter().collect();
        }
        let wired = self.distributed_bindings.bound().filter(|(host, _)| self.distributed_bindings.is_wired_on(host));
        wired.map(|(host, level)| (host, &level.segment.segment)).collect()
    }

    /// How the port is bound on each host that agents are told of. The active binding comes last.
    pub fn levels(&self) -> impl Iterator<Item = (&String, &BindingLevel)> {
        let bindings = self.bindings.iter().rev().filter_map(|it| Some((&it.host, it.level.as_ref()?)));
        self.distributed_bindings.bound().filter(|_| self.is_distributed()).chain(bindings)
    }

    /// The segment that the agent on `host` is to wire the port to.
    pub fn segment_on(&self, host: &str) -> Option<&Segment> {
        match self.distributed_bindings.levels.get(host) {
            Some(level) if self.may_wire_distributed() => level.as_ref().map(|level| &level.segment.segment),
            _ => self.binding().segment(),
        }
    }

    /// Agents leave an HA router's ports alone until it is active somewhere.
    pub fn may_wire_distributed(&self) -> bool {
        self.is_distributed() || self.binding().level.is_some()
    }

    /// The value of the key `wired`, which a port has for each host that has wired it.
    pub fn wired_key(network: NetworkId, host: &str) -> String {
        format!("{network}/{host}")
    }

    /// Equal for ports whose filters let the same sources through.
    pub fn sources(&self) -> impl PartialEq {
        (self.mac_address, &self.fixed_ips, &self.allowed_address_pairs)
    }

    /// The space in which ports claim their MAC.
    pub fn mac_space(network: NetworkId) -> Space<Self> {
        Space::named(format!("mac:{network}"))
    }

    /// The space in which ports claim their addresses, as numbers.
    pub fn address_space(subnet: SubnetId) -> Space<Self> {
        Space::named(format!("ip:{subnet}"))
    }

    /// The value of the key `pair`, which a port has for each allowed pair that is a single address.
    pub fn pair_key(network: NetworkId, address: IpAddr) -> String {
        format!("{network}/{address}")
    }
}

impl Document for Port {
    const KIND: &'static str = "port";
    const UPGRADES: &'static [Upgrade] = &[
        Upgrade::Reindex,
        Upgrade::Reindex,
        Upgrade::Rewrite(|port| {
            if let Some(bindings) = port.as_object_mut().and_then(|port| port.remove("copies")) {
                port["distributed_bindings"] = bindings;
            }
        }),
        Upgrade::Reindex,
    ];

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        Self::SECONDARY_IPS.index(index, self);
        Self::DHCP_OPTIONS.index(index, self);
        if self.network_project_id != self.meta.project_id {
            index.key(Meta::by_viewer(), &self.network_project_id);
        }
        key_if_set(index, Self::BY_NAME, &self.name);
        key_if_set(index, Self::BY_DEVICE_ID, &self.device_id);
        key_if_set(index, Self::BY_DEVICE_OWNER, &self.device_owner);
        index.key(Self::BY_NETWORK_ID, self.network_id);
        index.refer::<Network>(self.network_id);
        index.key(Self::BY_MAC_ADDRESS, self.mac_address);
        index.claim(&Self::mac_space(self.network_id), self.mac_address);
        for ip in &self.fixed_ips {
            index.key(Self::BY_IP_ADDRESS, ip.ip_address);
            index.key(Self::BY_SUBNET_ID, ip.subnet_id);
            if self.is_router_interface() {
                index.key(Self::BY_ROUTES_SUBNET, ip.subnet_id);
            }
            if self.is_distributed() {
                index.key(Self::BY_DISTRIBUTES_SUBNET, ip.subnet_id);
            }
            index.claim(&Self::address_space(ip.subnet_id), address_number(ip.ip_address));
            index.refer::<Subnet>(ip.subnet_id);
        }
        for address in self.allowed_address_pairs.iter().filter_map(|pair| single_address(&pair.ip_address)) {
            index.key(Self::BY_PAIR, Self::pair_key(self.network_id, address));
        }
        for group in &self.security_groups {
            index.key(Self::BY_SECURITY_GROUPS, group);
            index.refer::<SecurityGroup>(group);
        }
        for binding in &self.bindings {
            key_if_set(index, Self::BY_HOST, &binding.host);
        }
        self.index_bindings(index);
        QosPolicy::index_use(index, Self::BY_QOS_POLICY_ID, self.qos_policy_id);
    }
}
