//! Binds a router's ports on the hosts where it runs.

use std::collections::BTreeSet;

use isospin_model::{PortId, RouterId};

use super::replicas;
use crate::{
    api::Result,
    server::{
        framework::Context,
        plugins::{agents::scheduling, ml2},
        records::{DvrHostBinding, Port, Router},
    },
};

/// The host that has the router's gateway: that of its agent, or that on which it is active.
pub(crate) fn central_host(cx: &Context, router: &Router) -> Result<Option<String>> {
    match router.ha {
        Some(_) => replicas::active_host(cx, router.id),
        None => Ok(scheduling::agents(cx, router.id.0)?.pop().map(|agent| agent.host)),
    }
}

/// The ports that are not where they belong, each with the host of its binding and those of its distributed bindings.
fn misplaced(cx: &Context, router: Option<Router>) -> Result<Vec<(PortId, String, BTreeSet<String>)>> {
    let Some(router) = router else { return Ok(Vec::new()) };
    let replicas = if router.ha.is_some() { replicas::replicas(cx, router.id)? } else { Vec::new() };
    let central = (central_host(cx, &router)?.unwrap_or_default(), replicas.into_iter().map(|it| it.host).collect());
    let spread = (String::new(), if router.distributed { bound_hosts(cx, router.id)? } else { BTreeSet::new() });
    let ports = cx.get_many::<Port>(router.port_ids_with_snat())?;
    let wrong = ports.iter().filter_map(|port| {
        let (host, hosts) = if port.is_distributed() { &spread } else { &central };
        (port.binding().host != *host || port.distributed_bindings.hosts().ne(hosts))
            .then(|| (port.id, host.clone(), hosts.clone()))
    });
    Ok(wrong.collect())
}

/// Binds the router's ports where it runs, or nowhere if it has no agent.
pub(crate) fn place_ports(cx: &Context, router: RouterId) -> Result<()> {
    // Most callers find nothing to do, and need not take turns.
    if misplaced(cx, cx.get(router)?)?.is_empty() {
        return Ok(());
    }
    misplaced(cx, cx.lock(router)?)?
        .iter()
        .try_for_each(|(port, host, hosts)| ml2::spread_port(cx, *port, host, hosts).map(drop))
}

/// The hosts that have a part of a distributed router.
pub(super) fn bound_hosts(cx: &Context, router: RouterId) -> Result<BTreeSet<String>> {
    Ok(cx.find(DvrHostBinding::BY_ROUTER_ID, router)?.into_iter().map(|host_binding| host_binding.host).collect())
}
