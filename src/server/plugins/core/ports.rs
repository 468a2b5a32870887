//! Ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, NetworkId, PortId};
use isospin_store::Key;
use serde_json::Value;

use super::{
    dhcp_options,
    ipam::{self, routed},
    port_steps::port_changing,
};
use crate::{
    api::{Error, Result},
    msgs::dhcp::RESERVED,
    server::{
        framework::{
            Access, Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{
                self, Attribute, Attributes, Body, Field, IDENTITY, Kind, NAME, Object, Query, Resource, STANDARD,
                TAGS, Test, Verb, object,
            },
        },
        records::{
            Binding, DistributedBindings, IpAllocation, Network, Port, PortStatus, ProvisioningBlocks, Router, VifType,
        },
    },
};

/// Those who may weaken what protects the other users of a network.
pub(crate) const NETWORK_OWNER: Who = Who::ADMIN_OR_SERVICE.or(Who::PARENT_OWNER);

const FIXED_IP: Kind =
    Kind::Record(&[Field::Optional("subnet_id", Kind::Uuid), Field::Optional("ip_address", Kind::Ip)]);

/// Each is looked for in every address.
const MOST_SUBSTRINGS: usize = 50;

impl Resource for Port {
    const COLLECTION: &'static str = "ports";
    const NOT_FOUND: (&'static str, &'static str) = ("PortNotFound", "Port");
    const POLICY: Policy = Policy {
        get: NETWORK_OWNER.or(Who::OWNER),
        create: NETWORK_OWNER.or(Who::GUEST),
        update: Who::ADMIN_OR_SERVICE.or(Who::OWNER),
        delete: NETWORK_OWNER.or(Who::OWNER),
    };
    const INDEXED: &'static [Key<Self>] = &[
        Self::BY_MAC_ADDRESS,
        Self::BY_DEVICE_ID,
        Self::BY_NAME,
        Self::BY_HOST,
        Self::BY_NETWORK_ID,
        Self::BY_SECURITY_GROUPS,
        Meta::by_project(),
        Self::BY_DEVICE_OWNER,
    ];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        TAGS,
        &[
            NAME,
            Attribute::new("network_id", Kind::Uuid).required().sort(),
            Attribute::new("admin_state_up", Kind::Bool).writable().sort(),
            Attribute::new("status", Kind::Any).sort(),
            Attribute::new("mac_address", Kind::Nullable(&Kind::Mac))
                .initial()
                .set_by(NETWORK_OWNER)
                .updated_by(Who::ADMIN_OR_SERVICE.or(Who::PARENT_MANAGER))
                .sort(),
            Attribute::new("fixed_ips", Kind::List(&FIXED_IP, 1000))
                .writable()
                .set_by(NETWORK_OWNER)
                .unless(|verb, ips| verb == Verb::Create && items(ips).all(|ip| ip.get("ip_address").is_none()))
                .filter_with(has_fixed_ip),
            Attribute::new("device_id", Kind::Text(255)).writable().sort(),
            // A port of `network:...` is not filtered.
            Attribute::new("device_owner", Kind::Text(255))
                .writable()
                .set_by(NETWORK_OWNER)
                .unless(|_, owner| !owner.as_str().is_some_and(|owner| owner.starts_with("network:")))
                .sort(),
            Attribute::new("extra_dhcp_opts", Kind::List(&dhcp_options::DHCP_OPTION, dhcp_options::MOST_DHCP_OPTIONS))
                .writable(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        let binding = &self.bindings[0];
        let view = object! {
            "id": self.id,
            "name": self.name,
            "network_id": self.network_id,
            "admin_state_up": self.admin_state_up,
            "status": self.status,
            "mac_address": self.mac_address,
            "fixed_ips": self.fixed_ips,
            "ip_allocation": self.ip_allocation,
            "device_id": self.device_id,
            "device_owner": self.device_owner,
            "binding:host_id": binding.host,
            "binding:profile": binding.profile,
            "binding:vif_type": if self.is_distributed() { VifType::Distributed } else { binding.vif_type },
            "binding:vif_details": binding.shown_vif_details(),
            "binding:vnic_type": binding.vnic_type,
            "extra_dhcp_opts": self.extra_dhcp_opts,
            "security_groups": self.security_groups,
            "port_security_enabled": self.port_security_enabled,
            "allowed_address_pairs": self.allowed_address_pairs,
            "qos_policy_id": self.qos_policy_id,
        };
        Ok(self.meta.view(view))
    }

    fn policy_target(&self, _: &Context) -> Result<PolicyTarget> {
        Ok(PolicyTarget {
            owner: self.meta.project_id.clone(),
            parent_owner: self.network_project_id.clone(),
            ..PolicyTarget::default()
        })
    }

    fn future_policy_target(cx: &Context, body: &Body) -> Result<PolicyTarget> {
        let network: Network = rest::fetch_in_use(cx, body.require::<NetworkId>("network_id")?)?;
        // The old default of `create_port` allows everyone, which must not open every network to whoever may look at it.
        let seen = network.meta.policy_target(cx.caller);
        let may_only_look = !(seen.shared || cx.caller.is_in(&seen.owner) || cx.caller.is_global());
        if may_only_look && cx.overriding("create_port").is_some_and(|rules| !rules.is_named("create_port")) {
            return Err(rest::not_found::<Network>(network.id));
        }
        // Seeing an external network is not enough to plug into it.
        let shared = network.meta.grants(Access::Shared, &cx.caller.project_id);
        Ok(PolicyTarget { owner: body.project(cx)?, parent_owner: network.meta.project_id, shared, attributes: None })
    }

    fn narrow(cx: &Context, query: &Query) -> Result<Option<Vec<String>>> {
        let terms = query.values("fixed_ips").unwrap_or_default();
        let addresses: Vec<String> = wanted(terms, "ip_address").map(canonical).collect();
        let subnets: Vec<&str> = wanted(terms, "subnet_id").collect();
        Ok(match (addresses.is_empty(), subnets.is_empty()) {
            (false, _) => Some(cx.find_ids(Self::BY_IP_ADDRESS, addresses)?),
            (_, false) if query.values("device_id").is_none() => Some(cx.find_ids(Self::BY_SUBNET_ID, subnets)?),
            _ => None,
        })
    }

    fn filter_value(&self, cx: &Context, attribute: &str) -> Option<Value> {
        // During a migration, Nova asks with its user's token for the ports on a host.
        let may_filter = || cx.caller.is_global() || cx.settings.authtoken.is_service(&cx.caller.service_roles);
        (attribute == "binding:host_id" && may_filter())
            .then(|| self.bindings.iter().map(|binding| binding.host.as_str()).collect())
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let network: Network = rest::fetch(cx, body.require::<NetworkId>("network_id")?)?;
        let mut port = Self {
            id: PortId::random(),
            meta: Meta::requested(cx, body)?,
            name: String::new(),
            network_id: network.id,
            network_project_id: network.meta.project_id.clone(),
            mac_address: Mac::ZERO,
            admin_state_up: true,
            status: PortStatus::Down,
            device_id: String::new(),
            device_owner: String::new(),
            fixed_ips: Vec::new(),
            ip_allocation: IpAllocation::Immediate,
            port_security_enabled: network.port_security_enabled,
            security_groups: BTreeSet::new(),
            allowed_address_pairs: Vec::new(),
            extra_dhcp_opts: Vec::new(),
            qos_policy_id: None,
            dns_name: String::new(),
            bindings: vec![Binding::default()],
            blocks: ProvisioningBlocks::default(),
            distributed_bindings: DistributedBindings::default(),
            trunk: None,
        };
        port.set_mac(cx, body.some("mac_address")?)?;
        port.apply(cx, body, None)?;
        ipam::assign(cx, &network, &mut port, body.get("fixed_ips")?)?;
        routed::check_host(cx, &port)?;
        port_changing(cx, None, &mut port)?;
        cx.insert(&port)?;
        Ok(port)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        let before = self.clone();
        self.meta.apply(body)?;
        if let Some(mac) = body.get("mac_address")?.filter(|&mac| mac != Some(self.mac_address)) {
            if self.is_trusted() {
                let refusal =
                    format!("The MAC of port {} cannot change: it is owned by {}.", self.id, self.device_owner);
                return Err(Error::conflict("UnsupportedPortDeviceOwner", refusal));
            }
            self.set_mac(cx, mac)?;
        }
        self.apply(cx, body, Some(&before))?;
        if body.has("fixed_ips") || self.mac_address != before.mac_address {
            let network = rest::fetch_in_use(&cx.elevated(), self.network_id)?;
            ipam::reassign(cx, &network, &mut self, body.get("fixed_ips")?)?;
            // Clients take the first address for the primary one.
            let places: BTreeMap<_, usize> = before.fixed_ips.iter().zip(0..).collect();
            self.fixed_ips.sort_by_cached_key(|ip| places.get(ip).copied().unwrap_or(usize::MAX));
        }
        if !body.has("fixed_ips") && before.binding().host.is_empty() {
            ipam::end_deferral(cx, &mut self)?;
        }
        if body.has("fixed_ips") || self.binding().host != before.binding().host {
            routed::check_host(cx, &self)?;
        }
        port_changing(cx, Some(&before), &mut self)?;
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        // The service that attached the port has to hear of it first, so its users go through that service.
        // Without that service's token, the port counts as no project's. Neutron's rule says all this itself.
        let attached = ["compute:", "baremetal:", "manila:"].iter().any(|owner| self.device_owner.starts_with(owner));
        if attached && !cx.caller.service_roles.contains("service") && !cx.is_overridden("delete_port") {
            cx.enforce("delete_port", &PolicyTarget::default())?;
        }
        Ok(cx.delete(&self)?)
    }
}

impl Port {
    fn apply(&mut self, cx: &Context, body: &Body, before: Option<&Self>) -> Result<()> {
        body.apply("name", &mut self.name)?;
        body.apply("admin_state_up", &mut self.admin_state_up)?;
        body.apply("device_id", &mut self.device_id)?;
        body.apply("device_owner", &mut self.device_owner)?;
        if body.has("device_id") || body.has("device_owner") {
            self.check_device(cx)?;
        }
        // Whoever owns the port of the network's DHCP server can switch that off.
        if body.has("device_id") && attracts_agents(&self.device_id, self.network_id) {
            let rule = if before.is_none() { "create_port:device_id" } else { "update_port:device_id" };
            cx.enforce_built_in(rule, &self.policy_target(cx)?)?;
        }
        if before.is_none() && self.is_trusted() {
            self.port_security_enabled = false;
        }
        dhcp_options::apply_dhcp_options(body, self)?;
        rest::apply_extensions(cx, body, before, self)
    }

    /// The metadata agent takes any port that names a router for one of that router's interfaces.
    fn check_device(&self, cx: &Context) -> Result<()> {
        if self.is_trusted()
            && !cx.caller.is_global()
            && cx.get::<Router>(&self.device_id)?.is_some_and(|router| !cx.caller.is_in(&router.meta.project_id))
        {
            let refusal = format!("The device_id {} is another project's router.", self.device_id);
            return Err(Error::conflict("DeviceIDNotOwnedByProject", refusal));
        }
        Ok(())
    }

    /// Takes the MAC that is `wanted`, or a new one.
    pub fn set_mac(&mut self, cx: &Context, wanted: Option<Mac>) -> Result<()> {
        self.mac_address = match wanted {
            Some(mac) if cx.holder(&Self::mac_space(self.network_id), mac)?.is_some() => {
                let refusal = format!(
                    "Unable to complete operation for network {}. The mac address {mac} is in use.",
                    self.network_id
                );
                return Err(Error::conflict("MacAddressInUse", refusal));
            }
            Some(mac) => mac,
            None => ipam::new_mac(cx)?,
        };
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The values that `fixed_ips=KEY=VALUE` filters give for one key.
fn wanted<'a>(terms: &'a [String], key: &'a str) -> impl Iterator<Item = &'a str> {
    terms.iter().filter_map(move |term| term.strip_prefix(key)?.strip_prefix('='))
}

fn canonical(address: &str) -> String {
    address.parse::<IpAddr>().map_or_else(|_| address.to_owned(), |address| address.to_string())
}

/// Whether one address meets a term of each key that has any.
fn has_fixed_ip(terms: &[String]) -> Result<Test> {
    let addresses: BTreeSet<String> = wanted(terms, "ip_address").map(canonical).collect();
    let [parts, subnets]: [BTreeSet<String>; 2] =
        ["ip_address_substr", "subnet_id"].map(|key| wanted(terms, key).map(str::to_owned).collect());
    if parts.len() > MOST_SUBSTRINGS {
        return Err(Error::invalid(format!("a filter can have at most {MOST_SUBSTRINGS} ip_address_substr terms")));
    }
    let meets = move |ip: &Value| {
        let [address, subnet] = ["ip_address", "subnet_id"].map(|key| ip[key].as_str().unwrap_or_default());
        (addresses.is_empty() || addresses.contains(address))
            && (subnets.is_empty() || subnets.contains(subnet))
            && (parts.is_empty() || parts.iter().any(|part| address.contains(part.as_str())))
    };
    Ok(Box::new(move |fixed_ips| items(fixed_ips).any(&meets)))
}

/// Whether some host's agent may take a port with that `device_id` for its own. A stock one asks nothing else.
fn attracts_agents(port_device: &str, network: NetworkId) -> bool {
    port_device == RESERVED || (port_device.starts_with("dhcp") && port_device.contains(&network.to_string()))
}
