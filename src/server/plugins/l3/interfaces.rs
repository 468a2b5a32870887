//! A router's ports on projects' subnets.

use isospin_model::{PortId, SubnetId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{attachments::check_distinct, snat_ports};
use crate::{
    api::{Error, Result, bad},
    server::{
        framework::{
            Access, Context,
            outbox::events,
            rest::{self, Body, Kind, Object, object},
        },
        records::{FloatingIp, Network, Port, PortForwarding, Router, Subnet},
    },
};

/// What a request names the interface by.
#[derive(Deserialize)]
struct Named {
    subnet_id: Option<SubnetId>,
    port_id: Option<PortId>,
}

impl Named {
    fn read(body: &Value) -> Result<Self> {
        let id = |name| Body::read(name, Kind::ID_OR_NULL, &body[name]);
        let named = json!({"subnet_id": id("subnet_id")?, "port_id": id("port_id")?});
        serde_json::from_value(named).map_err(Error::malformed)
    }
}

fn neither() -> Error {
    bad("router", "Either subnet_id or port_id must be specified")
}

pub(crate) fn add(cx: &Context, router: &str, body: &Value) -> Result<Object> {
    let named = Named::read(body)?;
    let mut router: Router = rest::fetch_to_change(cx, router, "add_router_interface")?;
    let (port, subnets) = match (named.subnet_id, named.port_id) {
        (Some(subnet), None) => (on_subnet(cx, &router, subnet)?, vec![subnet]),
        (None, Some(port)) => {
            let port = take_port(cx, &router, port)?;
            let subnets = port.fixed_ips.iter().map(|ip| ip.subnet_id).collect();
            (port, subnets)
        }
        (Some(_), Some(_)) => return Err(bad("router", "Cannot specify both subnet-id and port-id")),
        (None, None) => return Err(neither()),
    };
    if !router.interfaces.contains(&port.id) {
        router.interfaces.push(port.id);
    }
    cx.touch(&mut router)?;
    announce(cx, "router.interface.create", describe(&router, &port, &subnets))
}

fn on_subnet(cx: &Context, router: &Router, id: SubnetId) -> Result<Port> {
    let subnet: Subnet = rest::fetch(cx, id)?;
    let network: Network = rest::fetch_in_use(cx, subnet.network_id)?;
    let address =
        subnet.gateway_ip.ok_or_else(|| bad("router", "Subnet for router interface must have a gateway IP"))?;
    // Sharing with everyone lets them plug in guests, but not take the subnet's gateway address.
    let mut grants = network.meta.grants.iter();
    let invited = grants.any(|grant| grant.action == Access::Shared && cx.caller.is_in(&grant.target));
    if !(cx.caller.is_admin() || cx.caller.is_in(&subnet.meta.project_id) || invited) {
        return Err(bad("router", format_args!("subnet {id} is not owned by the project making the request")));
    }
    check_subnets(cx, router, std::slice::from_ref(&subnet))?;

    let address = json!({"subnet_id": id, "ip_address": address});
    if let Some(port) = ipv6_interface(cx, router, &network)?.filter(|_| subnet.ip_version() == 6) {
        let addresses: Vec<_> = port.fixed_ips.iter().map(|ip| json!(ip)).chain([address]).collect();
        return rest::update(&cx.elevated(), port.id, &json!({"fixed_ips": addresses}));
    }
    let port = json!({
        "project_id": router.meta.project_id,
        "network_id": network.id,
        "fixed_ips": [address],
        "device_id": router.id,
        "device_owner": router.interface_owner(),
    });
    rest::create(&cx.elevated(), &port)
}

fn take_port(cx: &Context, router: &Router, id: PortId) -> Result<Port> {
    let port: Port = rest::fetch_to_change(cx, id, "update_port")?;
    if !port.device_id.is_empty() {
        let refusal = format!(
            "Unable to complete operation on port {id} for network {}. Port already has an attached device {}.",
            port.network_id, port.device_id
        );
        return Err(Error::conflict("PortInUse", refusal));
    }
    if port.fixed_ips.is_empty() {
        return Err(bad("router", "Router port must have at least one fixed IP"));
    }
    if port.fixed_ips.iter().filter(|ip| ip.ip_address.is_ipv4()).count() > 1 {
        return Err(bad("router", "Cannot have multiple IPv4 subnets on router port"));
    }
    let network: Network = rest::fetch(&cx.elevated(), port.network_id)?;
    if let Some(other) = ipv6_interface(cx, router, &network)?.filter(|_| has_ipv6(&port)) {
        return Err(bad("router", format_args!("Router already has IPv6 port {} on network {}", other.id, network.id)));
    }
    let subnets = cx.get_many::<Subnet>(port.fixed_ips.iter().map(|ip| ip.subnet_id))?;
    check_subnets(cx, router, &subnets)?;
    for subnet in subnets.iter().filter(|subnet| !cx.caller.is_admin() && !cx.caller.is_in(&subnet.meta.project_id)) {
        let pooled = |address| subnet.allocation_pools.iter().any(|pool| (pool.start..=pool.end).contains(address));
        if port.fixed_ips.iter().any(|ip| ip.subnet_id == subnet.id && !pooled(&ip.ip_address)) {
            return Err(bad(
                "router",
                format_args!("port {id} is outside the allocation pools of another project's subnet"),
            ));
        }
    }
    rest::update(&cx.elevated(), id, &json!({"device_id": router.id, "device_owner": router.interface_owner()}))
}

fn check_subnets(cx: &Context, router: &Router, subnets: &[Subnet]) -> Result<()> {
    if let Some(subnet) = subnets.iter().find(|it| it.ipv6_ra_mode.is_none() && it.ipv6_address_mode.is_some()) {
        return Err(bad(
            "router",
            format_args!("IPv6 subnet {} gets its advertisements from an external router", subnet.id),
        ));
    }
    check_distinct(cx, router, subnets)
}

fn has_ipv6(port: &Port) -> bool {
    port.fixed_ips.iter().any(|ip| ip.ip_address.is_ipv6())
}

/// A network's IPv6 subnets share one interface, so that guests hear of one router.
fn ipv6_interface(cx: &Context, router: &Router, network: &Network) -> Result<Option<Port>> {
    Ok(cx.get_many::<Port>(&router.interfaces)?.into_iter().find(|it| it.network_id == network.id && has_ipv6(it)))
}

pub(crate) fn remove(cx: &Context, router: &str, body: &Value) -> Result<Object> {
    let named = Named::read(body)?;
    let mut router: Router = rest::fetch_to_change(cx, router, "remove_router_interface")?;
    let is_on = |port: &Port, subnet| port.fixed_ips.iter().any(|ip| ip.subnet_id == subnet);
    let mut ports = cx.get_many::<Port>(&router.interfaces)?.into_iter();
    let (port, leaving): (_, Vec<_>) = match (named.port_id, named.subnet_id) {
        (Some(id), subnet) => {
            let missing = format!("Router {} does not have an interface with id {id}", router.id);
            let port =
                ports.find(|it| it.id == id).ok_or_else(|| Error::not_found("RouterInterfaceNotFound", missing))?;
            if let Some(subnet) = subnet.filter(|&subnet| !is_on(&port, subnet)) {
                let refusal = format!("Subnet on port {id} does not match the requested subnet {subnet}.");
                return Err(Error::bad_request("SubnetMismatchForPort", refusal));
            }
            let subnets = port.fixed_ips.iter().map(|ip| ip.subnet_id).collect();
            (port, subnets)
        }
        (None, Some(subnet)) => {
            let missing = format!("Router {} has no interface on subnet {subnet}", router.id);
            let port = ports.find(|port| is_on(port, subnet));
            (port.ok_or_else(|| Error::not_found("RouterInterfaceNotFoundForSubnet", missing))?, vec![subnet])
        }
        (None, None) => return Err(neither()),
    };
    cx.get_many::<Subnet>(&leaving)?.iter().try_for_each(|subnet| check_unused(cx, &router, subnet))?;

    let staying: Vec<_> = port.fixed_ips.iter().filter(|ip| !leaving.contains(&ip.subnet_id)).collect();
    router.interfaces.retain(|&id| id != port.id || !staying.is_empty());
    cx.touch(&mut router)?;
    if staying.is_empty() {
        rest::delete::<Port>(&cx.elevated(), port.id)?;
    } else {
        rest::update::<Port>(&cx.elevated(), port.id, &json!({"fixed_ips": staying}))?;
    }
    // At once, because the same request may go on to delete the network.
    snat_ports::reconcile(&cx.elevated(), &router)?;
    announce(cx, "router.interface.delete", describe(&router, &port, &leaving))
}

fn check_unused(cx: &Context, router: &Router, subnet: &Subnet) -> Result<()> {
    let floating_ips = cx.find(FloatingIp::BY_ROUTER_ID, router.id)?;
    let forwardings = cx.find_any(PortForwarding::BY_FLOATINGIP_ID, floating_ips.iter().map(|it| it.id))?;
    let mut targets = floating_ips.iter().filter_map(|it| it.target).chain(forwardings.iter().map(|it| it.target));
    let (kind, user) = if targets.any(|target| subnet.cidr.contains(&target.address)) {
        ("RouterInterfaceInUseByFloatingIP", "floating IPs")
    } else if router.routes.iter().any(|route| subnet.cidr.contains(&route.nexthop)) {
        ("RouterInterfaceInUseByRoute", "routes")
    } else {
        return Ok(());
    };
    let refusal = format!(
        "Router interface for subnet {} on router {} cannot be deleted, as it is required by one or more {user}.",
        subnet.id, router.id
    );
    Err(Error::conflict(kind, refusal))
}

fn announce(cx: &Context, event_type: &str, interface: Object) -> Result<Object> {
    events::emit(cx, events::NETWORK_SERVICE, event_type, || json!({"router_interface": interface}))?;
    Ok(interface)
}

fn describe(router: &Router, port: &Port, subnets: &[SubnetId]) -> Object {
    object! {
        "id": router.id,
        "project_id": port.meta.project_id,
        "tenant_id": port.meta.project_id,
        "port_id": port.id,
        "network_id": port.network_id,
        "subnet_id": subnets.last(),
        "subnet_ids": subnets,
    }
}
