//! Keeps routers and floating IPs true to the ports, subnets and agents that a transaction changed, and tells agents.

use std::collections::BTreeSet;

use isospin_model::{NetworkId, RouterId};
use isospin_store::Change;

use super::{FLOATING_IP_OWNER, GATEWAY_OWNER, bad, forwarding, gateway};
use crate::{
    msgs::{
        Target,
        l3::{RouterDeleted, RoutersUpdated},
        resources::Event,
        topics::L3_AGENT,
    },
    server::{
        Context, Error, Result,
        extensions::Feature,
        notify, objects,
        records::{FloatingIp, Network, Port, PortForwarding, Router, Subnet, SubnetPool},
        scheduling,
    },
};

pub(crate) fn precommit(cx: &Context) -> Result<()> {
    if !Feature::Router.is_on(cx.settings) {
        return Ok(());
    }
    for change in cx.changes::<Subnet>()? {
        if let (None, Some(subnet)) = (change.before, change.after) {
            gateway::adopt_subnet(cx, &subnet)?;
        }
    }
    let mut stale = BTreeSet::new();
    for change in cx.changes::<Port>()? {
        stale.extend(follow_port(cx, &change)?);
    }
    for network in changed_networks(cx)? {
        stale.extend(routers_on(cx, network)?);
    }
    stale.extend(follow_floating_ips(cx)?);

    for change in cx.changes::<Router>()? {
        match (change.before, change.after) {
            (Some(Router { id, .. }), None) => {
                scheduling::forget(cx, id.0)?;
                notify::cast(cx, Target::fanout(L3_AGENT), &RouterDeleted { router_id: id })?;
            }
            (_, after) => stale.extend(after.map(|router| router.id)),
        }
    }
    for router in cx.get_many::<Router>(stale)? {
        for agent in scheduling::agents(cx, router.id.0)? {
            notify::cast(cx, Target::host(L3_AGENT, agent.host), &RoutersUpdated { routers: vec![router.id] })?;
        }
        scheduling::schedule(cx, &router)?;
        scheduling::l3::place_ports(cx, &router)?;
    }
    scheduling::follow_agents::<Router>(cx)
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
        Port::ROUTER_INTERFACE | GATEWAY_OWNER => {
            let router = cx.get::<Router>(&before.device_id)?.filter(|it| it.port_ids().any(|id| id == before.id));
            if router.is_some() && !same_device {
                return Err(in_use(misuse));
            }
            let same_link = after
                .is_some_and(|it| (it.mac_address, it.admin_state_up) == (before.mac_address, before.admin_state_up));
            Ok(router.filter(|_| !(same_addresses && same_link)).map(|router| router.id))
        }
        FLOATING_IP_OWNER if !(same_device && same_addresses) => {
            let holds = cx.get::<FloatingIp>(&before.device_id)?.filter(|it| it.holder == before.id);
            let kept =
                |it: &FloatingIp| after.is_some_and(|port| port.fixed_ips.iter().any(|ip| ip.ip_address == it.address));
            if holds.is_some_and(|it| !(same_device && kept(&it))) { Err(in_use(misuse)) } else { Ok(None) }
        }
        _ if !same_addresses => release_lost_addresses(cx, before, after).map(|()| None),
        _ => Ok(None),
    }
}

/// A deleted port loses its floating IPs and forwardings. One that stays must keep an address that has a floating IP.
fn release_lost_addresses(cx: &Context, before: &Port, after: Option<&Port>) -> Result<()> {
    let is_lost = |address| after.is_none_or(|port| port.fixed_ips.iter().all(|ip| ip.ip_address != address));
    for mut floating_ip in cx.find::<FloatingIp>("port_id", before.id)? {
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
    for forwarding in cx.find::<PortForwarding>("internal_port_id", before.id)? {
        if is_lost(forwarding.target.address)
            && let Some(floating_ip) = cx.lock(forwarding.floatingip_id)?
        {
            forwarding::delete(cx, floating_ip, &forwarding)?;
        }
    }
    Ok(())
}

/// The networks of which something changed that their routers go by.
fn changed_networks(cx: &Context) -> Result<BTreeSet<NetworkId>> {
    let mut networks = BTreeSet::new();
    for Change { before, after } in cx.changes::<Subnet>()? {
        networks.extend(before.or(after).map(|subnet| subnet.network_id));
    }
    for change in cx.changes::<Network>()? {
        let (Some(before), Some(after)) = (change.before, change.after) else { continue };
        if before.is_external() && !after.is_external() && is_a_way_out(cx, after.id)? {
            let refusal =
                format!("External network {} cannot be made non-external: routers or floating IPs use it.", after.id);
            return Err(Error::conflict("ExternalNetworkInUse", refusal));
        }
        networks.extend((before.mtu != after.mtu).then_some(after.id));
    }
    for change in cx.changes::<SubnetPool>()? {
        if let (Some(before), Some(after)) = (change.before, change.after)
            && before.address_scope_id != after.address_scope_id
        {
            networks.extend(cx.find::<Subnet>("subnetpool_id", after.id)?.iter().map(|subnet| subnet.network_id));
        }
    }
    Ok(networks)
}

fn is_a_way_out(cx: &Context, network: NetworkId) -> Result<bool> {
    Ok(cx.count::<Router>("gateway_network_id", network)? + cx.count::<FloatingIp>("floating_network_id", network)? > 0)
}

fn routers_on(cx: &Context, network: NetworkId) -> Result<Vec<RouterId>> {
    let subnets = cx.get::<Network>(network)?.map(|network| network.subnets).unwrap_or_default();
    let inside = cx.find_any::<Port>("routes_subnet", subnets)?.into_iter().map(|port| port.device_id);
    let routers = inside.chain(cx.find_ids::<Router>("gateway_network_id", [network])?);
    Ok(routers.filter_map(|id| id.parse().ok()).collect())
}

/// Pushes the forwardings, and answers with the routers whose floating IPs changed.
fn follow_floating_ips(cx: &Context) -> Result<Vec<RouterId>> {
    let mut routers = Vec::new();
    for change in cx.changes::<FloatingIp>()? {
        let [before, after] =
            [change.before, change.after].map(|it| it.and_then(|it| Some((it.router_id?, it.target))));
        if before != after {
            routers.extend(before.into_iter().chain(after).map(|(router, _)| router));
        }
    }
    for change in cx.changes::<PortForwarding>()? {
        match (&change.before, &change.after) {
            (None, Some(new)) => objects::push(cx, Event::Created, &[new])?,
            (Some(_), Some(new)) => objects::push(cx, Event::Updated, &[new])?,
            (Some(old), None) => objects::push(cx, Event::Deleted, &[old])?,
            (None, None) => {}
        }
    }
    Ok(routers)
}
