//! L3 agents' calls.

use isospin_model::RouterId;
use serde_json::{Value, json};

use super::{agent_gateways, ha, host_bindings, placement, replicas};
use crate::{
    api::{Error, Result},
    bus::Endpoint,
    msgs::{
        Version,
        agent::L3_AGENT,
        l3::{
            GetHostHaRouterCount, GetRouterIds, GetServicePluginList, SyncRouters, UpdateAllHaNetworkPortStatuses,
            UpdateFloatingipStatuses, UpdateHaRoutersStates,
        },
        topics,
    },
    server::{
        framework::{
            Context, ServiceType,
            rest::{self, Object, object},
            rpc::{RpcTopic, Topic, view},
        },
        plugins::{agents::scheduling, core::rpc::get_networks},
        records::{Agent, FloatingIp, Network, Port, Replica, Router, Subnet, SubnetPool},
    },
};

pub(super) const TOPIC: RpcTopic =
    RpcTopic(|_, workers| Endpoint::new(topics::L3_PLUGIN).without_fanout().workers(workers).version(Version(1, 13)));

pub(super) fn add_methods(topic: Topic) -> Topic {
    topic
        .read(get_router_ids)
        .read(sync_routers)
        .write(update_floatingip_statuses)
        .read(get_service_plugin_list)
        .read(get_networks)
        .read(get_host_ha_router_count)
        .write(update_all_ha_network_port_statuses)
        .write_list(update_ha_routers_states)
}

fn enabled_agent(cx: &Context, host: &str) -> Result<Option<Agent>> {
    Ok(Agent::on(cx, L3_AGENT, host)?.filter(|agent| agent.may_serve(cx)))
}

/// The routers that are scheduled to the agent, and the distributed ones that its host needs.
fn all_routers(cx: &Context, agent: &Agent) -> Result<Vec<Router>> {
    let mut routers: Vec<Router> = scheduling::served_by(cx, agent.id)?;
    if agent.distributes() {
        routers.extend(cx.get_many(host_bindings::routers_on_host(cx, &agent.host)?)?);
        routers.sort_by_key(|router| router.id);
        routers.dedup_by_key(|router| router.id);
    }
    Ok(routers)
}

fn get_router_ids(cx: &Context, call: &GetRouterIds) -> Result<Vec<RouterId>> {
    let Some(agent) = enabled_agent(cx, &call.host)? else { return Ok(Vec::new()) };
    Ok(all_routers(cx, &agent)?.iter().map(|router| router.id).collect())
}

fn sync_routers(cx: &Context, call: &SyncRouters) -> Result<Vec<Value>> {
    let Some(agent) = enabled_agent(cx, &call.host)? else { return Ok(Vec::new()) };
    let routers = match call.router_ids.as_deref() {
        None | Some([]) => all_routers(cx, &agent)?,
        Some(ids) => cx.get_many(ids)?,
    };
    let mut described = Vec::new();
    for router in routers.iter().filter(|router| router.admin_state_up) {
        let is_central = scheduling::serves(cx, agent.id, router.id.0)?;
        if is_central || (agent.distributes() && host_bindings::is_on(cx, router.id, &agent.host)?) {
            described.push(describe(cx, router, &agent, is_central)?);
        }
    }
    Ok(described)
}

fn describe(cx: &Context, router: &Router, agent: &Agent, is_central: bool) -> Result<Value> {
    let gateway_port = cx.get_many::<Port>(router.gateway.map(|gateway| gateway.port_id))?.pop();
    let ports = |ports: &[Port]| ports.iter().map(|port| describe_port(cx, port)).collect::<Result<Value>>();
    let (associated, forwarding): (Vec<_>, Vec<_>) =
        cx.find(FloatingIp::BY_ROUTER_ID, router.id)?.into_iter().partition(|it| it.target.is_some());
    let mut floating_ips = Vec::new();
    for floating_ip in &associated {
        let place = match router.distributed {
            true => place_on(cx, floating_ip, &agent.host, is_central)?,
            false => Some(Object::new()),
        };
        floating_ips.extend(place.map(|place| describe_floating_ip(cx, floating_ip, place)).transpose()?);
    }

    let mut described = rest::present(cx, router)?;
    described.append(&mut object! {
        "distributed": router.distributed,
        "ha_vr_id": router.ha.map_or(0, |ha| ha.vr_id),
        "enable_snat": router.gateway.is_none_or(|gateway| gateway.enable_snat),
        "gw_port_id": gateway_port.as_ref().map(|port| port.id),
        "gw_port_host": gateway_port.as_ref().and(placement::central_host(cx, router)?),
        "_interfaces": ports(&cx.get_many(&router.interfaces)?)?,
        "_floatingips": floating_ips,
    });
    if let Some(port) = &gateway_port {
        described.insert("gw_port".into(), describe_port(cx, port)?);
    }
    if router.distributed && gateway_port.is_some() {
        described.append(&mut object! {
            "_snat_router_interfaces": ports(&cx.get_many(router.snat_ports.values())?)?,
            "_floatingip_agent_interfaces": ports(&agent_gateways::of(cx, agent)?)?,
        });
    }
    if router.ha.is_some()
        && let Some(replica) = replicas::replica_on(cx, router.id, &agent.host)?
    {
        let port = describe_port(cx, &rest::fetch(cx, replica.port_id)?)?;
        described.append(&mut object! {"_ha_interface": port, "_ha_state": replica.state});
    }
    if !forwarding.is_empty() {
        let floating_ips = forwarding.iter().map(|it| describe_floating_ip(cx, it, Object::new()));
        described.append(&mut object! {
            "_pf_floatingips": floating_ips.collect::<Result<Value>>()?,
            "port_forwardings_fip_set": forwarding.iter().map(|it| format!("{}/32", it.address)).collect::<Vec<_>>(),
            "fip_managed_by_port_forwardings": forwarding.iter().map(|it| it.id).collect::<Vec<_>>(),
        });
    }
    Ok(described.into())
}

/// Where a distributed router's floating IP is, if that concerns `host`: on its port's host if that has a way out, and
/// otherwise beside the source NAT.
fn place_on(cx: &Context, floating_ip: &FloatingIp, host: &str, is_central: bool) -> Result<Option<Object>> {
    let Some(port) = cx.get_many::<Port>(floating_ip.target.map(|it| it.port_id))?.pop() else { return Ok(None) };
    let (home, destination) = (&port.binding().host, port.binding().migrating_to());
    if !Agent::on(cx, L3_AGENT, home)?.is_some_and(|agent| agent.serves_floating_ips()) {
        return Ok(is_central.then(|| object! {"host": "FLOATING_IP_HOST_NEEDS_BINDING", "dvr_snat_bound": true}));
    }
    Ok((home == host || destination == Some(host)).then(|| object! {"host": home, "dest_host": destination}))
}

pub(super) fn describe_port(cx: &Context, port: &Port) -> Result<Value> {
    let network: Network = rest::fetch(cx, port.network_id)?;
    let subnets = cx.get_many::<Subnet>(&network.subnets)?;
    let brief = |subnet: &Subnet| {
        json!({
            "id": subnet.id,
            "cidr": subnet.cidr,
            "gateway_ip": subnet.gateway_ip,
            "dns_nameservers": subnet.dns_nameservers,
            "ipv6_ra_mode": subnet.ipv6_ra_mode,
            "subnetpool_id": subnet.subnetpool_id,
        })
    };
    let addresses = port.fixed_ips.iter().map(|ip| {
        let length = subnets.iter().find(|subnet| subnet.id == ip.subnet_id).map(|subnet| subnet.cidr.prefix_len());
        json!({"subnet_id": ip.subnet_id, "ip_address": ip.ip_address, "prefixlen": length})
    });
    let is_own = |subnet: &&Subnet| port.fixed_ips.iter().any(|ip| ip.subnet_id == subnet.id);

    let mut described = view(cx, port)?;
    described["mtu"] = network.mtu.into();
    described["fixed_ips"] = addresses.collect();
    described["subnets"] = subnets.iter().filter(is_own).map(brief).collect();
    // The router reaches these without a gateway, so those of other segments are not among them.
    let segment = subnets.iter().find(is_own).and_then(|subnet| subnet.segment_id);
    let neighbours = subnets.iter().filter(|subnet| !is_own(subnet) && subnet.segment_id == segment);
    described["extra_subnets"] = neighbours.map(brief).collect();
    described["address_scopes"] = json!({"4": scope(cx, &subnets, 4)?, "6": scope(cx, &subnets, 6)?});
    Ok(described)
}

/// The address scope of a network's subnets of one IP version, which all come from one pool.
fn scope(cx: &Context, subnets: &[Subnet], ip_version: u8) -> Result<Value> {
    let pool =
        subnets.iter().filter(|subnet| subnet.ip_version() == ip_version).find_map(|subnet| subnet.subnetpool_id);
    Ok(json!(cx.get_many::<SubnetPool>(pool)?.pop().and_then(|pool| pool.address_scope_id)))
}

fn describe_floating_ip(cx: &Context, floating_ip: &FloatingIp, mut place: Object) -> Result<Value> {
    let port = cx.get_many::<Port>(floating_ip.target.map(|target| target.port_id))?;
    let subnets = cx.get_many::<Subnet>(port.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id))?;
    let mut described = rest::present(cx, floating_ip)?;
    described.append(&mut place);
    described.insert("fixed_ip_address_scope".into(), scope(cx, &subnets, 4)?);
    Ok(described.into())
}

/// A report on a floating IP that has left the router since is ignored.
fn update_floatingip_statuses(cx: &Context, call: &UpdateFloatingipStatuses) -> Result<()> {
    for (id, status) in &call.fip_statuses {
        if let Some(mut floating_ip) = cx.lock::<FloatingIp>(id)?.filter(|it| it.router_id == Some(call.router_id)) {
            floating_ip.status = serde_json::from_value(json!(status)).map_err(Error::invalid)?;
            cx.save(&mut floating_ip)?;
        }
    }
    Ok(())
}

fn get_host_ha_router_count(cx: &Context, call: &GetHostHaRouterCount) -> Result<u32> {
    Ok(cx.count(Replica::BY_HOST, &call.host)?.try_into().unwrap_or(u32::MAX))
}

fn update_all_ha_network_port_statuses(cx: &Context, call: &UpdateAllHaNetworkPortStatuses) -> Result<()> {
    ha::await_ports(cx, &call.host)
}

fn update_ha_routers_states(cx: &Context, call: &UpdateHaRoutersStates) -> Result<()> {
    call.states.iter().try_for_each(|(&router, &state)| ha::report(cx, router, &call.host, state))
}

fn get_service_plugin_list(cx: &Context, _: &GetServicePluginList) -> Result<Vec<String>> {
    Ok(cx.catalog.all().iter().map(|ServiceType(name)| (*name).to_owned()).collect())
}
