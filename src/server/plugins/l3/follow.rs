//! Keeps routers and floating IPs true to the ports, subnets and agents that a transaction changed, and tells agents.

use std::collections::BTreeSet;

use isospin_model::{NetworkId, RouterId};
use isospin_store::{Change, Mark};

use super::{
    agent_gateways, casts::tell_updated, gateway, ha, host_bindings, placement, replicas, scheduler, snat_ports,
};
use crate::{
    api::{Error, Result, bad},
    msgs::{Method, Target, l3::RouterDeleted, topics::L3_AGENT},
    server::{
        framework::{
            Context,
            outbox::{
                self,
                renewal::{self, Renewer},
            },
        },
        plugins::agents::scheduling,
        records::{Agent, FloatingIp, Network, Port, PortStatus, Router, Subnet, SubnetPool},
    },
};

/// Follows the ports with what locks floating IPs. Those are locked before routers.
pub(crate) struct BeforeRouterLocks(pub fn(&Context, Mark) -> Result<()>);

/// Pushes objects that L3 agents are to get before they are told to fetch the routers concerned.
pub(crate) struct BeforeRouterUpdates(pub fn(&Context, Mark) -> Result<()>);

pub(super) fn follow_changes(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Subnet>(since)? {
        match (change.before, change.after) {
            (None, Some(subnet)) => gateway::adopt_subnet(cx, &subnet)?,
            (Some(subnet), None) => ha::check_subnet_unused(cx, &subnet)?,
            _ => {}
        }
    }
    let mut stale = BTreeSet::new();
    let ports = cx.changes_since::<Port>(since)?;
    for change in &ports {
        stale.extend(follow_port(cx, change)?);
        follow_guest(cx, change)?;
    }
    for BeforeRouterLocks(follow) in cx.catalog.all() {
        follow(cx, since)?;
    }
    host_bindings::follow_ports(cx, &ports)?;
    for network in changed_networks(cx, since)? {
        stale.extend(routers_on(cx, network)?);
    }
    stale.extend(follow_floating_ips(cx, since)?);
    for BeforeRouterUpdates(push) in cx.catalog.all() {
        push(cx, since)?;
    }
    for change in cx.changes_since::<Agent>(since)? {
        stale.extend(follow_agent(cx, &change)?);
    }

    for change in cx.changes_since::<Router>(since)? {
        agent_gateways::follow_router(cx, &change)?;
        ha::follow_router(cx, &change)?;
        match (change.before, change.after) {
            (Some(Router { id, .. }), None) => {
                scheduling::forget(cx, id.0)?;
                host_bindings::forget(cx, id)?;
                outbox::cast(cx, Target::fanout(L3_AGENT), &RouterDeleted { router_id: id })?;
            }
            (_, after) => stale.extend(after.map(|router| router.id)),
        }
    }
    for router in cx.get_many::<Router>(stale)? {
        snat_ports::reconcile(cx, &router)?;
        let everywhere = if router.distributed { placement::bound_hosts(cx, router.id)? } else { BTreeSet::new() };
        tell_agents_and(cx, router.id, everywhere)?;
        scheduling::schedule(cx, &router)?;
        placement::place_ports(cx, router.id)?;
        // Last, since placing may have given the gateway its address, and so its segment.
        scheduler::follow_segments(cx, &router)?;
    }
    scheduling::follow_agents::<Router>(cx, since)
}

pub(super) const RENEWER: Renewer = Renewer(&[RouterDeleted::NAME], renewal::repeat);

/// Tells the agents that the router is scheduled to, and those on `hosts`.
fn tell_agents_and(cx: &Context, router: RouterId, mut hosts: BTreeSet<String>) -> Result<()> {
    hosts.extend(scheduling::agents(cx, router.0)?.into_iter().map(|agent| agent.host));
    hosts.iter().try_for_each(|host| tell_updated(cx, router, host))
}

/// A distributed router's floating IP moves with its port.
fn follow_guest(cx: &Context, change: &Change<Port>) -> Result<()> {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return Ok(()) };
    let [from, to] = [before, after].map(host_bindings::hosts_of);
    let [was, is] = [before, after].map(|port| (&port.binding().host, port.binding().migrating_to()));
    if (&from, was) == (&to, is) {
        return Ok(());
    }
    let routers = cx.find(FloatingIp::BY_PORT_ID, after.id)?.into_iter().filter_map(|it| it.router_id);
    for router in cx.get_many::<Router>(routers)?.iter().filter(|router| router.distributed) {
        tell_agents_and(cx, router.id, from.union(&to).map(|&host| host.to_owned()).collect())?;
    }
    Ok(())
}

/// Frees what a deleted agent had. Answers with the routers whose floating IPs go another way in an agent's new mode.
fn follow_agent(cx: &Context, change: &Change<Agent>) -> Result<Vec<RouterId>> {
    if let (Some(deleted), None) = (&change.before, &change.after) {
        agent_gateways::forget_agent(cx, deleted)?;
    }
    let [before, after] = [&change.before, &change.after].map(|it| it.as_ref().filter(|it| it.serves_floating_ips()));
    before.xor(after).map_or(Ok(Vec::new()), |agent| host_bindings::routers_on_host(cx, &agent.host))
}

/// Answers with the port's router, if that has to hear of the change.
fn follow_port(cx: &Context, change: &Change<Port>) -> Result<Option<RouterId>> {
    let (Some(before), after) = (&change.before, change.after.as_ref()) else { return Ok(None) };
    let same_addresses = after.is_some_and(|after| after.fixed_ips == before.fixed_ips);
    let same_device =
        after.is_some_and(|it| (&it.device_id, &it.device_owner) == (&before.device_id, &before.device_owner));
    let in_use = |what| {
        let refusal = format!(
            "Port {} cannot be {what} directly via the port API: has device owner {}.",
            before.id, before.device_owner
        );
        Error::conflict("ServicePortInUse", refusal)
    };
    let misuse = if after.is_some() { "changed so" } else { "deleted" };
    match before.device_owner.as_str() {
        Port::HA_INTERFACE => {
            let Some(replica) = replicas::replica_with(cx, before.id)? else { return Ok(None) };
            let Some(after) = after.filter(|it| same_device && same_addresses && it.binding().host == replica.host)
            else {
                return Err(in_use(misuse));
            };
            // The agent starts keepalived only then.
            if after.status == PortStatus::Active && before.status != PortStatus::Active {
                tell_updated(cx, replica.router_id, &replica.host)?;
            }
            Ok(None)
        }
        owner if before.is_router_interface() || [Port::ROUTER_GATEWAY, Port::ROUTER_SNAT].contains(&owner) => {
            let router = cx.get::<Router>(&before.device_id)?;
            let router = router.filter(|it| it.port_ids_with_snat().any(|id| id == before.id));
            let migrated = |router: &Router| {
                let is_its =
                    |it: &Port| it.device_id == before.device_id && it.device_owner == router.interface_owner();
                before.is_router_interface() && after.is_some_and(is_its)
            };
            if router.as_ref().is_some_and(|router| !same_device && !migrated(router)) {
                return Err(in_use(misuse));
            }
            let same_link = after
                .is_some_and(|it| (it.mac_address, it.admin_state_up) == (before.mac_address, before.admin_state_up));
            Ok(router.filter(|_| !(same_addresses && same_link)).map(|router| router.id))
        }
        Port::FLOATING_IP if !(same_device && same_addresses) => {
            let holds = cx.get::<FloatingIp>(&before.device_id)?.filter(|it| it.holder == before.id);
            let kept =
                |it: &FloatingIp| after.is_some_and(|port| port.fixed_ips.iter().any(|ip| ip.ip_address == it.address));
            if holds.is_some_and(|it| !(same_device && kept(&it))) { Err(in_use(misuse)) } else { Ok(None) }
        }
        _ if !same_addresses => release_lost_addresses(cx, before, after).map(|()| None),
        _ => Ok(None),
    }
}

/// A deleted port loses its floating IPs. One that stays must keep an address that has a floating IP.
fn release_lost_addresses(cx: &Context, before: &Port, after: Option<&Port>) -> Result<()> {
    let is_lost = |address| after.is_none_or(|port| port.fixed_ips.iter().all(|ip| ip.ip_address != address));
    for mut floating_ip in cx.find(FloatingIp::BY_PORT_ID, before.id)? {
        match floating_ip.target.take().filter(|target| is_lost(target.address)) {
            Some(target) if after.is_some() => {
                return Err(bad("port", format_args!("{} has floating IP {}", target.address, floating_ip.address)));
            }
            Some(_) => {
                floating_ip.move_to(None);
                cx.save(&mut floating_ip)?;
            }
            None => {}
        }
    }
    Ok(())
}

/// The networks of which something changed that their routers go by.
fn changed_networks(cx: &Context, since: Mark) -> Result<BTreeSet<NetworkId>> {
    let mut networks = BTreeSet::new();
    for Change { before, after } in cx.changes_since::<Subnet>(since)? {
        networks.extend(before.or(after).map(|subnet| subnet.network_id));
    }
    for change in cx.changes_since::<Network>(since)? {
        let (Some(before), Some(after)) = (change.before, change.after) else { continue };
        if before.is_external() && !after.is_external() && is_a_way_out(cx, after.id)? {
            let refusal =
                format!("External network {} cannot be made non-external: routers or floating IPs use it.", after.id);
            return Err(Error::conflict("ExternalNetworkInUse", refusal));
        }
        networks.extend((before.mtu != after.mtu).then_some(after.id));
    }
    for change in cx.changes_since::<SubnetPool>(since)? {
        if let (Some(before), Some(after)) = (change.before, change.after)
            && before.address_scope_id != after.address_scope_id
        {
            networks.extend(cx.find(Subnet::BY_SUBNETPOOL_ID, after.id)?.iter().map(|subnet| subnet.network_id));
        }
    }
    Ok(networks)
}

fn is_a_way_out(cx: &Context, network: NetworkId) -> Result<bool> {
    Ok(cx.count(Router::BY_GATEWAY_NETWORK_ID, network)? + cx.count(FloatingIp::BY_FLOATING_NETWORK_ID, network)? > 0)
}

fn routers_on(cx: &Context, network: NetworkId) -> Result<Vec<RouterId>> {
    let subnets = cx.get::<Network>(network)?.map(|network| network.subnets).unwrap_or_default();
    let inside = cx.find_any(Port::BY_ROUTES_SUBNET, subnets)?.into_iter().map(|port| port.device_id);
    let routers = inside.chain(cx.find_ids(Router::BY_GATEWAY_NETWORK_ID, [network])?);
    Ok(routers.filter_map(|id| id.parse().ok()).collect())
}

/// Answers with the centralized routers whose floating IPs changed. Of a distributed
/// router's hosts, only those that a floating IP concerns are told.
fn follow_floating_ips(cx: &Context, since: Mark) -> Result<Vec<RouterId>> {
    let mut routers = Vec::new();
    for change in cx.changes_since::<FloatingIp>(since)? {
        let [before, after] = [change.before, change.after]
            .map(|it| it.and_then(|it| Some((it.router_id?, it.target, it.qos_policy_id))));
        for (router, target, _) in before.into_iter().chain(after).filter(|_| before != after) {
            if !cx.get::<Router>(router)?.is_some_and(|router| router.distributed) {
                routers.push(router);
                continue;
            }
            let port = match target {
                Some(target) => cx.original::<Port>(target.port_id)?,
                None => None,
            };
            tell_agents_and(cx, router, port.iter().flat_map(host_bindings::hosts_of).map(str::to_owned).collect())?;
        }
    }
    Ok(routers)
}
