//! The hosts that have a part of a distributed router.
//!
//! A host needs the router if it has a guest on one of its subnets, or does its source NAT. It then also needs the
//! distributed routers that share a network with that one, because a route may lead through them.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use isospin_model::{RouterId, SubnetId};
use isospin_store::Change;

use super::{
    casts::{tell_removed, tell_updated},
    placement,
};
use crate::{
    api::Result,
    msgs::owners::SUBPORT_OWNER,
    server::{
        framework::Context,
        plugins::agents::scheduling,
        records::{DvrHostBinding, Network, Port, Router, id_on_host},
    },
};

/// Whether distributed routers come to the port's host.
pub(crate) fn is_served(cx: &Context, port: &Port) -> bool {
    match port.device_owner.as_str() {
        Port::DHCP => cx.settings.server.host_dvr_for_dhcp,
        "neutron:LOADBALANCER" | "neutron:LOADBALANCERV2" | SUBPORT_OWNER => true,
        owner => owner.starts_with("compute:"),
    }
}

/// Where the port is, and where it is moving to.
pub(super) fn hosts_of(port: &Port) -> BTreeSet<&str> {
    let prepared = port.bindings[1..].iter().filter(|it| it.level.is_some()).map(|it| it.host.as_str());
    let hosts = prepared.chain([port.binding().host.as_str()]).chain(port.binding().migrating_to());
    hosts.filter(|host| !host.is_empty()).collect()
}

/// Each subnet that the port needs routed, with the host on which it does.
fn needs<'a>(cx: &Context, port: &'a Port) -> BTreeSet<(SubnetId, &'a str)> {
    let hosts = if is_served(cx, port) { hosts_of(port) } else { BTreeSet::new() };
    hosts.into_iter().flat_map(|host| port.fixed_ips.iter().map(move |ip| (ip.subnet_id, host))).collect()
}

pub(crate) fn is_on(cx: &Context, router: RouterId, host: &str) -> Result<bool> {
    Ok(cx.get::<DvrHostBinding>(id_on_host(router, host))?.is_some())
}

pub(crate) fn routers_on_host(cx: &Context, host: &str) -> Result<Vec<RouterId>> {
    Ok(cx.find(DvrHostBinding::BY_HOST, host)?.iter().map(|host_binding| host_binding.router_id).collect())
}

/// The distributed routers with an interface on any of the subnets.
pub(super) fn routers_of(cx: &Context, subnets: impl IntoIterator<Item = SubnetId>) -> Result<Vec<Router>> {
    let ports = cx.shared_many::<Port>(cx.find_ids(Port::BY_DISTRIBUTES_SUBNET, subnets)?)?;
    let mut routers = cx.get_many::<Router>(ports.iter().map(|port| &port.device_id).collect::<BTreeSet<_>>())?;
    let ports: BTreeSet<_> = ports.iter().map(|port| port.id).collect();
    routers.retain(|router| router.interfaces.iter().any(|id| ports.contains(id)));
    Ok(routers)
}

/// The distributed routers with an interface on the network of any of the ports.
fn routers_beside<'a>(cx: &Context, ports: impl Iterator<Item = &'a Port>) -> Result<Vec<Router>> {
    let networks = cx.get_many::<Network>(ports.map(|port| port.network_id).collect::<BTreeSet<_>>())?;
    routers_of(cx, networks.into_iter().flat_map(|network| network.subnets))
}

/// The router and those that share a network with it.
fn circle(cx: &Context, router: &Router) -> Result<Vec<Router>> {
    let mut circle = routers_beside(cx, cx.shared_many::<Port>(&router.interfaces)?.iter().map(Rc::as_ref))?;
    circle.retain(|other| other.id != router.id);
    circle.push(router.clone());
    Ok(circle)
}

/// What brings one router to a host.
#[derive(Default)]
struct Reach {
    subnets: BTreeSet<SubnetId>,
    scheduled: BTreeSet<String>,
}

impl Reach {
    fn of(cx: &Context, router: &Router) -> Result<Self> {
        let mut reach = Self::default();
        for member in if router.distributed { circle(cx, router)? } else { Vec::new() } {
            let interfaces = cx.shared_many::<Port>(&member.interfaces)?;
            reach.subnets.extend(interfaces.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id));
            reach.scheduled.extend(scheduling::agents(cx, member.id.0)?.into_iter().map(|agent| agent.host));
        }
        Ok(reach)
    }

    fn hosts(&self, cx: &Context, among: &[Rc<Port>]) -> BTreeSet<String> {
        let needs = among.iter().flat_map(|port| needs(cx, port)).filter(|(subnet, _)| self.subnets.contains(subnet));
        needs.map(|(_, host)| host.to_owned()).chain(self.scheduled.iter().cloned()).collect()
    }
}

/// Puts the router on a host. The shared lock makes a removal wait until it can see what needs the router there.
fn establish(cx: &Context, router_id: RouterId, host: &str) -> Result<bool> {
    if cx.lock_shared::<DvrHostBinding>(id_on_host(router_id, host))?.is_some()
        || !cx.lock::<Router>(router_id)?.is_some_and(|router| router.distributed)
    {
        return Ok(false);
    }
    cx.put(&DvrHostBinding { router_id, host: host.to_owned() })?;
    tell_updated(cx, router_id, host).map(|()| true)
}

/// Takes the router off a host unless something there still needs it.
fn abandon(cx: &Context, router: RouterId, reach: &Reach, host: &str) -> Result<bool> {
    if reach.scheduled.contains(host) {
        return Ok(false);
    }
    let Some(host_binding) = cx.lock::<DvrHostBinding>(id_on_host(router, host))? else { return Ok(false) };
    let ports = [cx.find_shared(Port::BY_HOST, host)?, cx.find_shared(Port::BY_MIGRATING_TO, host)?].concat();
    if reach.hosts(cx, &ports).contains(host) {
        return Ok(false);
    }
    cx.delete(&host_binding)?;
    tell_removed(cx, router, host).map(|()| true)
}

/// Works out all of a router's hosts anew.
pub(super) fn survey(cx: &Context, router: &Router) -> Result<()> {
    let reach = Reach::of(cx, router)?;
    // Routers that share a network are surveyed together, and have the same ports to look at.
    let ports = cx.shared_many(cx.find_ids(Port::BY_SUBNET_ID, &reach.subnets)?)?;
    let (wanted, present) = (reach.hosts(cx, &ports), placement::bound_hosts(cx, router.id)?);
    for host in wanted.difference(&present) {
        establish(cx, router.id, host)?;
    }
    for host in present.difference(&wanted) {
        abandon(cx, router.id, &reach, host)?;
    }
    placement::place_ports(cx, router.id)
}

/// Follows a change of the agents that a router is scheduled to.
pub(crate) fn follow_schedule(cx: &Context, router: &Router) -> Result<()> {
    if !router.distributed {
        return Ok(());
    }
    circle(cx, router)?.iter().try_for_each(|member| survey(cx, member))
}

/// Follows the interfaces and the guests that came, went or moved.
pub(super) fn follow_ports(cx: &Context, changes: &[Change<Port>]) -> Result<()> {
    let mut interfaces = Vec::new();
    let mut moves = BTreeMap::<SubnetId, [BTreeSet<&str>; 2]>::new();
    for Change { before, after } in changes {
        let routed = [before, after].map(|port| port.as_ref().filter(|port| port.is_distributed()));
        if routed[0].map(|port| &port.fixed_ips) != routed[1].map(|port| &port.fixed_ips) {
            interfaces.extend(routed.into_iter().flatten().cloned());
        }
        let [old, new] = [before, after].map(|port| port.as_ref().map(|port| needs(cx, port)).unwrap_or_default());
        // A port and an interface that are made at the same moment miss each other, which the port's wiring corrects.
        let just_wired = after.as_ref().is_some_and(Port::is_wired) && !before.as_ref().is_some_and(Port::is_wired);
        for (subnet, host) in new.iter().filter(|need| just_wired || !old.contains(need)) {
            moves.entry(*subnet).or_default()[0].insert(host);
        }
        for (subnet, host) in old.difference(&new) {
            moves.entry(*subnet).or_default()[1].insert(host);
        }
    }
    if !interfaces.is_empty() {
        let owners = cx.get_many::<Router>(interfaces.iter().map(|port| &port.device_id).collect::<BTreeSet<_>>())?;
        let mut surveyed = BTreeMap::new();
        for owner in &owners {
            surveyed.extend(circle(cx, owner)?.into_iter().map(|router| (router.id, router)));
        }
        surveyed.extend(routers_beside(cx, interfaces.iter())?.into_iter().map(|router| (router.id, router)));
        surveyed.values().try_for_each(|router| survey(cx, router))?;
    }
    // One port makes the same move on all of its subnets.
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (subnet, hosts) in moves {
        alike.entry(hosts).or_default().push(subnet);
    }
    alike.into_iter().try_for_each(|([came, went], subnets)| follow_guests(cx, subnets, &came, &went))
}

fn follow_guests(cx: &Context, subnets: Vec<SubnetId>, came: &BTreeSet<&str>, went: &BTreeSet<&str>) -> Result<()> {
    let mut routers = BTreeMap::new();
    for router in routers_of(cx, subnets)? {
        routers.extend(circle(cx, &router)?.into_iter().map(|member| (member.id, member)));
    }
    for router in routers.values() {
        let mut changed = false;
        for host in came {
            changed |= establish(cx, router.id, host)?;
        }
        let reach = if went.is_empty() { Reach::default() } else { Reach::of(cx, router)? };
        for host in went {
            changed |= abandon(cx, router.id, &reach, host)?;
        }
        if changed {
            placement::place_ports(cx, router.id)?;
        }
    }
    Ok(())
}

/// Drops the host bindings of a router that was deleted.
pub(super) fn forget(cx: &Context, router: RouterId) -> Result<()> {
    Ok(cx.find(DvrHostBinding::BY_ROUTER_ID, router)?.iter().try_for_each(|host_binding| cx.delete(host_binding))?)
}
