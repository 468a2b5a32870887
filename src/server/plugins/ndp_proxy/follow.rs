//! Keeps NDP proxies true to their ports and their routers' interfaces, and tells agents.

use isospin_store::Mark;

use super::{documents::NdpProxy, routers::attached_subnets};
use crate::{
    api::{Error, Result},
    server::{
        framework::{Context, objects},
        records::{Port, Router},
    },
};

pub(super) fn follow_changes(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Port>(since)? {
        let Some(before) = change.before else { continue };
        let kept = change.after.map(|port| port.fixed_ips).unwrap_or_default();
        if before.fixed_ips.iter().all(|ip| ip.ip_address.is_ipv4() || kept.contains(ip)) {
            continue;
        }
        for proxy in cx.find(NdpProxy::BY_PORT_ID, before.id)? {
            if kept.iter().all(|ip| ip.ip_address != proxy.ip_address) {
                cx.delete(&proxy)?;
            }
        }
        if before.is_router_interface() {
            check_still_attached(cx, &before)?;
        }
    }
    objects::push_each::<NdpProxy>(cx, since)
}

/// Refuses if the router has left a subnet of this interface on which it has a proxy.
fn check_still_attached(cx: &Context, interface: &Port) -> Result<()> {
    let Some(router) = cx.lock::<Router>(&interface.device_id)? else { return Ok(()) };
    let attached = attached_subnets(cx, &router)?;
    let has_left = |subnet| !attached.contains(&subnet) && interface.fixed_ips.iter().any(|ip| ip.subnet_id == subnet);
    match cx.find(NdpProxy::BY_ROUTER_ID, router.id)?.iter().find(|proxy| has_left(proxy.subnet_id)) {
        Some(NdpProxy { id, subnet_id, .. }) => {
            let refusal = format!("Router {} needs its interface on subnet {subnet_id} for NDP proxy {id}.", router.id);
            Err(Error::conflict("RouterInterfaceInUseByNDPProxy", refusal))
        }
        None => Ok(()),
    }
}
