//! The Port object and its children.

use isospin_store::Key;
use serde_json::Value;
use uuid::Uuid;

use super::network_objects::segment;
use crate::{
    api::Result,
    msgs::Version,
    server::{
        framework::{
            Context,
            objects::{Versioned, as_text, child, with_meta, wrap},
            rest::{Object, object},
        },
        records::{Network, Port, VifType},
    },
};

impl Versioned for Port {
    const TYPE: &'static str = "Port";
    const ADDED: &'static [(Version, &'static str)] = &[
        (Version(1, 8), "hints"),
        (Version(1, 9), "hardware_offload_type"),
        (Version(1, 10), "trusted"),
        (Version(1, 11), "pvlan_type"),
        (Version(1, 11), "pvlan_community"),
    ];
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[
        ("mac_address", Self::BY_MAC_ADDRESS),
        ("network_id", Self::BY_NETWORK_ID),
        ("security_group_ids", Self::BY_SECURITY_GROUPS),
    ];

    fn fields(&self, cx: &Context, _: Version) -> Result<Object> {
        let network = cx.shared::<Network>(self.network_id)?;
        let mut fields = object! {
            "id": self.id,
            "name": self.name,
            "network_id": self.network_id,
            "mac_address": self.mac_address,
            "admin_state_up": self.admin_state_up,
            "device_id": self.device_id,
            "device_owner": self.device_owner,
            "status": self.status,
            "security_group_ids": self.security_groups,
            "qos_policy_id": self.qos_policy_id,
            "qos_network_policy_id": network.as_ref().and_then(|network| network.qos_policy_id),
        };
        let unset = ["dns", "data_plane_status", "numa_affinity_policy", "device_profile"];
        let unset = unset.into_iter().chain(Self::ADDED.iter().map(|(_, name)| *name));
        fields.extend(unset.map(|name| (name.to_owned(), Value::Null)));

        let security = object! {"id": self.id, "port_security_enabled": self.port_security_enabled};
        let children = [
            ("security", child("PortSecurity", security)),
            ("fixed_ips", fixed_ips(self).collect()),
            ("allowed_address_pairs", address_pairs(self).collect()),
            ("dhcp_options", dhcp_options(self).collect()),
            ("bindings", bindings(self).collect()),
            ("distributed_bindings", distributed_bindings(self).collect()),
            ("binding_levels", network.iter().flat_map(|network| levels(self, network)).collect()),
        ];
        fields.extend(children.map(|(name, value)| (name.to_owned(), value)));
        Ok(with_meta(&self.meta, fields))
    }
}

fn fixed_ips(port: &Port) -> impl Iterator<Item = Value> {
    port.fixed_ips.iter().map(|ip| {
        let fields = object! {
            "port_id": port.id, "network_id": port.network_id, "subnet_id": ip.subnet_id, "ip_address": ip.ip_address,
        };
        child("IPAllocation", fields)
    })
}

fn address_pairs(port: &Port) -> impl Iterator<Item = Value> {
    port.allowed_address_pairs.iter().map(|pair| {
        let fields = object! {"port_id": port.id, "mac_address": pair.mac_address, "ip_address": pair.ip_address};
        child("AllowedAddressPair", fields)
    })
}

fn dhcp_options(port: &Port) -> impl Iterator<Item = Value> {
    port.extra_dhcp_opts.iter().map(|option| {
        let fields = object! {
            "id": Uuid::new_v5(&port.id.0, format!("{}/{}", option.ip_version, option.opt_name).as_bytes()),
            "port_id": port.id,
            "opt_name": option.opt_name,
            "opt_value": option.opt_value,
            "ip_version": option.ip_version,
        };
        wrap("ExtraDhcpOpt", Version(1, 1), fields)
    })
}

fn bindings(port: &Port) -> impl Iterator<Item = Value> {
    port.bindings.iter().enumerate().map(|(place, binding)| {
        let fields = object! {
            "port_id": port.id,
            "host": binding.host,
            "profile": as_text(&binding.profile),
            "vif_type": binding.vif_type,
            "vif_details": as_text(&binding.vif_details),
            "vnic_type": binding.vnic_type,
            "status": if place == 0 { "ACTIVE" } else { "INACTIVE" },
        };
        child("PortBinding", fields)
    })
}

fn distributed_bindings(port: &Port) -> impl Iterator<Item = Value> {
    port.distributed_bindings.bound().filter(|_| port.is_distributed()).map(|(host, _)| {
        let fields = object! {
            "port_id": port.id,
            "host": host,
            "router_id": port.device_id,
            "profile": as_text(&Object::new()),
            "vif_type": VifType::Ovs,
            "vif_details": as_text(&Object::new()),
            "vnic_type": "normal",
            "status": if port.distributed_bindings.is_wired_on(host) { "ACTIVE" } else { "DOWN" },
        };
        child("DistributedPortBinding", fields)
    })
}

/// The active binding's level comes last, because stock agents go by the last whatever its host.
fn levels(port: &Port, network: &Network) -> impl Iterator<Item = Value> {
    port.levels().map(|(host, level)| {
        let fields = object! {
            "port_id": port.id,
            "host": host,
            "level": 0,
            "driver": level.driver,
            "segment": segment(network, &level.segment),
            "segment_id": level.segment.id,
        };
        wrap("PortBindingLevel", Version(1, 1), fields)
    })
}
