//! Floating IPs in the API.

use std::net::IpAddr;

use isospin_model::{FloatingIpId, NetworkId, PortId, RouterId};
use isospin_store::Key;
use serde_json::{Value, json};

use crate::{
    api::{Error, Result, bad},
    server::{
        framework::{
            Access, Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{
                self, Attribute, Attributes, Body, Extension, IDENTITY, Kind, Object, Resource, STANDARD, TAGS, object,
            },
        },
        plugins::ml2,
        records::{
            Destination, FixedIp, FloatingIp, FloatingIpStatus, Network, Port, PortForwarding, PortStatus, Router,
            Subnet,
        },
    },
};

const IP_OR_NULL: Kind = Kind::Nullable(&Kind::Ip);

/// An external network's floating IPs go with it, unless they are in use.
pub(super) const NETWORKS: Extension<Network> = Extension {
    before_delete: |cx, network| {
        for floating_ip in cx.find(FloatingIp::BY_FLOATING_NETWORK_ID, network.id)? {
            if floating_ip.router_id.is_none() {
                floating_ip.delete(cx)?;
            }
        }
        Ok(())
    },
    ..Extension::EMPTY
};

/// For a router that now runs nowhere. Its next agent reports them active again.
pub(crate) fn mark_down(cx: &Context, router: RouterId) -> Result<()> {
    for found in cx.find(FloatingIp::BY_ROUTER_ID, router)? {
        if let Some(mut floating_ip) = cx.lock::<FloatingIp>(found.id)?.filter(|it| it.router_id == Some(router)) {
            floating_ip.status = FloatingIpStatus::Down;
            cx.save(&mut floating_ip)?;
        }
    }
    Ok(())
}

impl Resource for FloatingIp {
    const COLLECTION: &'static str = "floatingips";
    const NOT_FOUND: (&'static str, &'static str) = ("FloatingIPNotFound", "Floating IP");
    const POLICY: Policy = Policy::PROJECT;
    const INDEXED: &'static [Key<Self>] = &[
        Self::BY_FLOATING_IP_ADDRESS,
        Self::BY_PORT_ID,
        Self::BY_ROUTER_ID,
        Meta::by_project(),
        Self::BY_FLOATING_NETWORK_ID,
    ];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        TAGS,
        &[
            Attribute::new("floating_network_id", Kind::Uuid).required().sort(),
            Attribute::new("subnet_id", Kind::ID_OR_NULL).initial(),
            Attribute::new("floating_ip_address", IP_OR_NULL)
                .initial()
                .set_by(Who::ADMIN.or(Who::MANAGER))
                .unless(|_, address| address.is_null())
                .sort(),
            Attribute::new("port_id", Kind::ID_OR_NULL).writable().sort(),
            Attribute::new("fixed_ip_address", IP_OR_NULL).writable().sort(),
            Attribute::new("router_id", Kind::ID_OR_NULL).sort(),
            Attribute::new("status", Kind::Text(16)).sort(),
            Attribute::new("port_details", Kind::Any),
        ],
    ];

    fn view(&self, cx: &Context) -> Result<Object> {
        let details = self.target.map_or(Ok(None), |target| cx.get::<Port>(target.port_id))?.map(|port| {
            object! {
                "name": port.name,
                "network_id": port.network_id,
                "mac_address": port.mac_address,
                "admin_state_up": port.admin_state_up,
                "status": port.status,
                "device_id": port.device_id,
                "device_owner": port.device_owner,
            }
        });
        Ok(self.meta.view(object! {
            "id": self.id,
            "floating_network_id": self.network_id,
            "floating_ip_address": self.address,
            "port_id": self.target.map(|target| target.port_id),
            "fixed_ip_address": self.target.map(|target| target.address),
            "router_id": self.router_id,
            "status": self.status,
            "port_details": details,
        }))
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let id = FloatingIpId::random();
        let network = external_network(cx, body.require("floating_network_id")?, "floatingip")?;
        let (holder, address) = reserve_address(cx, id, &network, body)?;
        let meta = Meta::requested(cx, body)?;
        let status = FloatingIpStatus::Down;
        let mut created = Self {
            id,
            meta,
            network_id: network.id,
            address,
            holder,
            target: None,
            router_id: None,
            status,
            qos_policy_id: None,
        };
        created.retarget(cx, body)?;
        rest::apply_extensions(cx, body, None, &mut created)?;
        cx.save(&mut created)?;
        Ok(created)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        let before = self.clone();
        self.meta.apply(body)?;
        self.retarget(cx, body)?;
        rest::apply_extensions(cx, body, Some(&before), &mut self)?;
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        self.require_no_forwardings(cx)?;
        cx.delete(&self)?;
        rest::delete::<Port>(&cx.elevated(), self.holder)
    }
}

impl FloatingIp {
    fn retarget(&mut self, cx: &Context, body: &Body) -> Result<()> {
        let address = body.some("fixed_ip_address")?;
        let port = match (body.get("port_id")?, address) {
            (Some(Some(port)), _) => port,
            (_, Some(_)) => return Err(bad("floatingip", "fixed_ip_address cannot be specified without a port_id")),
            (None, None) if body.has("description") || body.has("qos_policy_id") || self.target.is_none() => {
                return Ok(());
            }
            // As in Neutron, an update that names nothing at all takes the address off its port.
            (Some(None) | None, None) => {
                if self.target.take().is_some() {
                    self.move_to(None);
                }
                return Ok(());
            }
        };
        self.require_no_forwardings(cx)?;
        let (target, router) = self.way_to(cx, port, address, "floatingip")?;
        let (space, value) = Self::target_claim(self.network_id, target);
        if cx.holder(&space, value)?.is_some_and(|holder| holder != self.id.to_string()) {
            return Err(self.already_associated(target));
        }
        require_no_forwardings_to(cx, port)?;
        self.target = Some(target);
        self.move_to(Some(router));
        Ok(())
    }

    pub fn already_associated(&self, target: Destination) -> Error {
        let refusal = format!(
            "Cannot associate floating IP {} ({}) with port {} using fixed IP {}: one of them is already associated on \
             external network {}.",
            self.address, self.id, target.port_id, target.address, self.network_id
        );
        Error::conflict("FloatingIPPortAlreadyAssociated", refusal)
    }

    fn require_no_forwardings(&self, cx: &Context) -> Result<()> {
        if !has_forwardings(cx, self)? {
            return Ok(());
        }
        Err(Error::conflict(
            "FipInUseByPortForwarding",
            format!("Floating IP {} in use by Port Forwarding resources.", self.id),
        ))
    }

    /// One of a port's IPv4 addresses, and the router that joins its subnet to this external network.
    /// Both stay as they are until the transaction ends.
    pub fn way_to(
        &self,
        cx: &Context,
        port: PortId,
        address: Option<IpAddr>,
        resource: &str,
    ) -> Result<(Destination, RouterId)> {
        let port: Port = rest::fetch_locked(cx, port)?;
        if port.meta.project_id != self.meta.project_id && !cx.caller.is_admin() {
            return Err(bad(resource, format_args!("port {} is owned by a different project", port.id)));
        }
        if port.is_trusted() {
            return Err(bad(resource, format_args!("port {} belongs to a network service", port.id)));
        }
        let fits = |ip: &&FixedIp| ip.ip_address.is_ipv4() && address.is_none_or(|address| address == ip.ip_address);
        let fixed_ip = match (&port.fixed_ips.iter().filter(fits).collect::<Vec<_>>()[..], address) {
            ([only], _) => **only,
            ([], Some(address)) => {
                return Err(bad(resource, format_args!("port {} has no IPv4 address {address}", port.id)));
            }
            ([], None) => return Err(bad(resource, format_args!("port {} has no IPv4 address", port.id))),
            _ => return Err(bad(resource, format_args!("port {} has several IPv4 addresses; name one", port.id))),
        };
        let router = self.router_for(cx, fixed_ip)?.ok_or_else(|| {
            let refusal = format!(
                "External network {} is not reachable from subnet {}. Therefore, cannot associate Port {} with a \
                 Floating IP.",
                self.network_id, fixed_ip.subnet_id, port.id
            );
            Error::not_found("ExternalGatewayForFloatingIPNotFound", refusal)
        })?;
        Ok((Destination { port_id: port.id, address: fixed_ip.ip_address }, router))
    }

    /// Of several routers, the one that guests have as their default gateway.
    fn router_for(&self, cx: &Context, fixed_ip: FixedIp) -> Result<Option<RouterId>> {
        let gateway_ip = cx.get::<Subnet>(fixed_ip.subnet_id)?.and_then(|subnet| subnet.gateway_ip);
        let mut interfaces = cx.find(Port::BY_ROUTES_SUBNET, fixed_ip.subnet_id)?;
        interfaces.sort_by_key(|port| port.fixed_ips.iter().all(|ip| Some(ip.ip_address) != gateway_ip));
        for port in interfaces {
            if let Some(router) = cx.lock_shared::<Router>(&port.device_id)?
                && router.interfaces.contains(&port.id)
                && router.gateway.is_some_and(|gateway| gateway.network_id == self.network_id)
            {
                return Ok(Some(router.id));
            }
        }
        Ok(None)
    }
}

/// A network that is external for the caller, and stays so until the transaction ends.
pub(super) fn external_network(cx: &Context, id: NetworkId, resource: &str) -> Result<Network> {
    let network: Network = rest::fetch_in_use(cx, id)?;
    let trusted = cx.caller.is_global() || cx.caller.is_in(&network.meta.project_id);
    if network.meta.grants(Access::External, &cx.caller.project_id) || (trusted && network.is_external()) {
        return Ok(network);
    }
    Err(bad(resource, format_args!("Network {id} is not a valid external network")))
}

fn reserve_address(cx: &Context, id: FloatingIpId, network: &Network, body: &Body) -> Result<(PortId, IpAddr)> {
    let subnets = cx.get_many::<Subnet>(&network.subnets)?;
    if subnets.iter().all(|subnet| subnet.ip_version() != 4) {
        return Err(bad("floatingip", format_args!("Network {} does not contain any IPv4 subnet", network.id)));
    }
    let mut wanted = object! {
        "subnet_id": body.get::<Value>("subnet_id")?,
        "ip_address": body.get::<Value>("floating_ip_address")?,
    };
    wanted.retain(|_, value| !value.is_null());
    if wanted.is_empty() && subnets.iter().any(|subnet| subnet.segment_id.is_some()) {
        return Err(bad("floatingip", format_args!("network {} is a routed one, so name a subnet_id", network.id)));
    }
    let mut port =
        json!({"project_id": "", "network_id": network.id, "device_id": id, "device_owner": Port::FLOATING_IP});
    if !wanted.is_empty() {
        port["fixed_ips"] = json!([wanted]);
    }
    let port: Port = rest::create(&cx.elevated(), &port)?;
    let address = port.fixed_ips.iter().find(|ip| ip.ip_address.is_ipv4());
    let address = *address.ok_or_else(|| bad("floatingip", "a floating IP must be an IPv4 address"))?;
    ml2::edit_port(cx, port.id, |port| {
        (port.fixed_ips, port.status) = (vec![address], PortStatus::NotApplicable);
        Ok(())
    })?;
    Ok((port.id, address.ip_address))
}

pub(crate) fn has_forwardings(cx: &Context, floating_ip: &FloatingIp) -> Result<bool> {
    Ok(floating_ip.router_id.is_some() && cx.count(PortForwarding::BY_FLOATINGIP_ID, floating_ip.id)? > 0)
}

fn require_no_forwardings_to(cx: &Context, port: PortId) -> Result<()> {
    if cx.count(PortForwarding::BY_INTERNAL_PORT_ID, port)? == 0 {
        return Ok(());
    }
    Err(Error::conflict(
        "PortHasPortForwarding",
        format!("Cannot associate a floating IP with port {port}: ports are forwarded to it."),
    ))
}
