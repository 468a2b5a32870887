//! L3 agents' calls.

use isospin_model::RouterId;
use serde_json::{Value, json};

use super::resources::view;
use crate::{
    msgs::{
        agent::L3_AGENT,
        l3::{GetRouterIds, GetServicePluginList, SyncRouters, UpdateFloatingipStatuses},
    },
    server::{
        Context, Error, Result,
        agents::Agent,
        extensions::Feature,
        records::{FloatingIp, Network, Port, Router, Subnet, SubnetPool},
        rest::{self, object},
        scheduling,
    },
};

fn enabled_agent(cx: &Context, host: &str) -> Result<Option<Agent>> {
    Ok(Agent::on(cx, L3_AGENT, host)?.filter(|agent| agent.admin_state_up))
}

fn all_routers(cx: &Context, host: &str) -> Result<Vec<Router>> {
    enabled_agent(cx, host)?.map_or(Ok(Vec::new()), |agent| scheduling::served_by(cx, agent.id))
}

pub(crate) fn get_router_ids(cx: &Context, call: &GetRouterIds) -> Result<Vec<RouterId>> {
    Ok(all_routers(cx, &call.host)?.iter().map(|router| router.id).collect())
}

pub(crate) fn sync_routers(cx: &Context, call: &SyncRouters) -> Result<Vec<Value>> {
    let Some(agent) = enabled_agent(cx, &call.host)? else { return Ok(Vec::new()) };
    let routers = match call.router_ids.as_deref() {
        None | Some([]) => all_routers(cx, &call.host)?,
        Some(ids) => cx.get_many(ids)?,
    };
    let mut described = Vec::new();
    for router in routers.iter().filter(|router| router.admin_state_up) {
        if scheduling::serves(cx, agent.id, router.id.0)? {
            described.push(describe(cx, router, &call.host)?);
        }
    }
    Ok(described)
}

fn describe(cx: &Context, router: &Router, host: &str) -> Result<Value> {
    let gateway_port = cx.get_many::<Port>(router.gateway.map(|gateway| gateway.port_id))?.pop();
    let interfaces = cx.get_many::<Port>(&router.interfaces)?;
    let (associated, forwarding): (Vec<_>, Vec<_>) =
        cx.find::<FloatingIp>("router_id", router.id)?.into_iter().partition(|it| it.target.is_some());
    let floating_ips =
        |list: &[FloatingIp]| list.iter().map(|it| describe_floating_ip(cx, it)).collect::<Result<Value>>();

    let mut described = rest::present(cx, router)?;
    described.append(&mut object! {
        "distributed": false,
        "ha": false,
        "enable_snat": router.gateway.is_none_or(|gateway| gateway.enable_snat),
        "gw_port_id": gateway_port.as_ref().map(|port| port.id),
        "gw_port_host": gateway_port.as_ref().map(|_| host),
        "_interfaces": interfaces.iter().map(|port| describe_port(cx, port)).collect::<Result<Value>>()?,
        "_floatingips": floating_ips(&associated)?,
    });
    if let Some(port) = &gateway_port {
        described.insert("gw_port".into(), describe_port(cx, port)?);
    }
    if !forwarding.is_empty() {
        described.append(&mut object! {
            "_pf_floatingips": floating_ips(&forwarding)?,
            "port_forwardings_fip_set": forwarding.iter().map(|it| format!("{}/32", it.address)).collect::<Vec<_>>(),
            "fip_managed_by_port_forwardings": forwarding.iter().map(|it| it.id).collect::<Vec<_>>(),
        });
    }
    Ok(described.into())
}

fn describe_port(cx: &Context, port: &Port) -> Result<Value> {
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
    described["extra_subnets"] = subnets.iter().filter(|subnet| !is_own(subnet)).map(brief).collect();
    described["address_scopes"] = json!({"4": scope(cx, &subnets, 4)?, "6": scope(cx, &subnets, 6)?});
    Ok(described)
}

/// The address scope of a network's subnets of one IP version, which all come from one pool.
fn scope(cx: &Context, subnets: &[Subnet], ip_version: u8) -> Result<Value> {
    let pool =
        subnets.iter().filter(|subnet| subnet.ip_version() == ip_version).find_map(|subnet| subnet.subnetpool_id);
    Ok(json!(cx.get_many::<SubnetPool>(pool)?.pop().and_then(|pool| pool.address_scope_id)))
}

fn describe_floating_ip(cx: &Context, floating_ip: &FloatingIp) -> Result<Value> {
    let port = cx.get_many::<Port>(floating_ip.target.map(|target| target.port_id))?;
    let subnets = cx.get_many::<Subnet>(port.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id))?;
    let mut described = view(cx, floating_ip)?;
    described["fixed_ip_address_scope"] = scope(cx, &subnets, 4)?;
    Ok(described)
}

/// A report on a floating IP that has left the router since is ignored.
pub(crate) fn update_floatingip_statuses(cx: &Context, call: &UpdateFloatingipStatuses) -> Result<()> {
    for (id, status) in &call.fip_statuses {
        if let Some(mut floating_ip) = cx.lock::<FloatingIp>(id)?.filter(|it| it.router_id == Some(call.router_id)) {
            floating_ip.status = serde_json::from_value(json!(status)).map_err(Error::invalid)?;
            cx.save(&mut floating_ip)?;
        }
    }
    Ok(())
}

pub(crate) fn get_service_plugin_list(cx: &Context, _: &GetServicePluginList) -> Result<Vec<String>> {
    let plugins = [
        (Feature::Core, "CORE"),
        (Feature::Router, "L3_ROUTER_NAT"),
        (Feature::Qos, "QOS"),
        (Feature::PortForwarding, "PORTFORWARDING"),
    ];
    Ok(plugins.into_iter().filter(|(feature, _)| feature.is_on(cx.settings)).map(|(_, name)| name.into()).collect())
}
