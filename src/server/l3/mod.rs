//! Routers and floating IPs: the `router` and `port_forwarding` service plugins.

pub(crate) mod agent_gateways;
pub(crate) mod floating_ips;
mod follow;
pub(crate) mod forwarding;
mod gateway;
pub(crate) mod ha;
pub(crate) mod interfaces;
mod kinds;
pub(crate) mod neighbours;
pub(crate) mod outposts;
pub(crate) mod routers;
mod snat_ports;
pub(crate) mod topology;

pub(crate) use follow::precommit;

use std::{collections::BTreeMap, rc::Rc};

use isospin_model::RouterId;

use super::{
    Context, Error, Result,
    ipam::prefixes,
    notify,
    records::{FixedIp, Port, Router, Subnet},
};
use crate::msgs::{
    Target,
    l3::{RouterDeleted, RouterRemovedFromAgent, RoutersUpdated},
    topics::L3_AGENT,
};

const GATEWAY_OWNER: &str = "network:router_gateway";
const FLOATING_IP_OWNER: &str = "network:floatingip";
const HA_OWNER: &str = "network:router_ha_interface";

pub(crate) fn tell_updated(cx: &Context, router: RouterId, host: &str) -> Result<()> {
    notify::cast(cx, Target::host(L3_AGENT, host), &RoutersUpdated { routers: vec![router] })
}

pub(crate) fn tell_removed(cx: &Context, router_id: RouterId, host: &str) -> Result<()> {
    notify::cast(cx, Target::host(L3_AGENT, host), &RouterRemovedFromAgent { payload: RouterDeleted { router_id } })
}

/// A 400 about `resource`. The reason has no full stop.
fn bad(resource: &str, reason: impl std::fmt::Display) -> Error {
    Error::bad_request("BadRequest", format!("Bad {resource} request: {reason}."))
}

/// The subnets that a router has addresses on, each with its address there.
fn attachments(cx: &Context, router: &Router) -> Result<Vec<(FixedIp, Rc<Subnet>)>> {
    let mut found = Vec::new();
    for fixed_ip in cx.get_many::<Port>(router.port_ids())?.into_iter().flat_map(|port| port.fixed_ips) {
        found.extend(cx.shared::<Subnet>(fixed_ip.subnet_id)?.map(|subnet| (fixed_ip, subnet)));
    }
    Ok(found)
}

/// Refuses subnets that the router is on already, or could not tell from those that it is on.
fn check_distinct(cx: &Context, router: &Router, new: &[Subnet]) -> Result<()> {
    let mut present: BTreeMap<_, _> = attachments(cx, router)?.iter().map(|(_, it)| (it.id, it.cidr)).collect();
    if let Some(repeated) = new.iter().find(|new| present.contains_key(&new.id)) {
        return Err(bad("router", format_args!("Router already has a port on subnet {}", repeated.id)));
    }
    // Every subnet of the external network is on the gateway's link.
    let outside = cx.find_any::<Subnet>("network_id", router.gateway.map(|gateway| gateway.network_id))?;
    present.extend(outside.iter().map(|subnet| (subnet.id, subnet.cidr)));
    for (new, (old_id, old_cidr)) in new.iter().flat_map(|new| present.iter().map(move |old| (new, old))) {
        if new.id != *old_id && prefixes::overlap(&new.cidr, old_cidr) {
            let (cidr, id) = (new.cidr, new.id);
            return Err(bad(
                "router",
                format_args!("Cidr {cidr} of subnet {id} overlaps with cidr {old_cidr} of subnet {old_id}"),
            ));
        }
    }
    Ok(())
}
