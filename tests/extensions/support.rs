//! What these tests share. Their guests have static addresses, so that they depend on no other agent.

use std::net::IpAddr;

use isospin_lab::{Api, Guest, Lab, Resource, Result, Value, eventually, json};

pub const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

/// One project's view of a lab, with a dual-stack network.
pub struct Site<'a> {
    pub lab: &'a Lab,
    pub api: Api,
    pub network: Resource,
}

impl<'a> Site<'a> {
    pub fn new(lab: &'a Lab, project: &str, network: Value) -> Result<Self> {
        let api = lab.api().with_header("X-Project-Id", project);
        let network = api.create("networks", network)?;
        for cidr in ["198.19.0.0/20", "fd19::/64"] {
            api.subnet(&network, cidr, json!({"enable_dhcp": false}))?;
        }
        Ok(Self { lab, api, network })
    }

    /// A group that allows all egress, as every new one does.
    pub fn group(&self) -> Result<Resource> {
        self.api.create("security-groups", json!({"name": "test"}))
    }

    /// An IPv4 ingress rule, unless `fields` say otherwise.
    pub fn allow(&self, group: &Resource, mut fields: Value) -> Result<Resource> {
        fields["security_group_id"] = group.id().into();
        fields["direction"] = fields["direction"].as_str().unwrap_or("ingress").into();
        self.api.create("security-group-rules", fields)
    }

    /// A guest on the first node at [`v4`] and [`v6`] of `host`, whose port is ACTIVE.
    pub fn guest(&self, host: u8, groups: &[&Resource]) -> Result<Guest> {
        self.guest_with(1, host, json!({"security_groups": groups.iter().map(|group| group.id()).collect::<Value>()}))
    }

    pub fn guest_with(&self, node: usize, host: u8, mut fields: Value) -> Result<Guest> {
        fields["fixed_ips"] = json!([{"ip_address": v4(host)}, {"ip_address": v6(host)}]);
        let guest = self.lab.plug(node, &self.api.port_with(&self.network, fields)?)?;
        guest.add_address(&format!("{}/20", v4(host)))?;
        guest.add_address(&format!("{}/64", v6(host)))?;
        self.api.wait_active(guest.port())?;
        Ok(guest)
    }
}

pub fn v4(host: u8) -> IpAddr {
    [198, 19, 0, host].into()
}

pub fn v6(host: u8) -> IpAddr {
    [0xfd19, 0, 0, 0, 0, 0, 0, host.into()].into()
}

pub fn ports(protocol: &str, first: u16, last: u16) -> Value {
    json!({"protocol": protocol, "port_range_min": first, "port_range_max": last})
}

/// The fields of a rule, with one more.
pub fn with(mut fields: Value, name: &str, value: impl Into<Value>) -> Value {
    fields[name] = value.into();
    fields
}

pub fn connects(from: &Guest, to: IpAddr, port: u16) -> Result<()> {
    eventually(&format!("a connection to port {port} of {to}"), || from.can_connect(to, port))
}

pub fn is_cut_off(from: &Guest, to: IpAddr, port: u16) -> Result<()> {
    eventually(&format!("port {port} of {to} to be closed"), || Ok(!from.can_connect(to, port)?))
}
