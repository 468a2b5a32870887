//! Whether a router is distributed and whether it is highly available, and changing either.

use serde_json::json;

use super::{ha, host_bindings};
use crate::{
    api::{Result, bad},
    server::{
        framework::{
            Context,
            policy::Who,
            rest::{self, Attribute, Body, Extension, Kind},
        },
        plugins::agents::scheduling,
        records::{Port, Router},
    },
};

const fn kind(name: &'static str) -> Attribute {
    Attribute::new(name, Kind::Nullable(&Kind::Bool)).writable().set_by(Who::ADMIN).seen_by(Who::ADMIN).filter()
}

pub(super) const DISTRIBUTED: Extension<Router> = Extension { attributes: &[kind("distributed")], ..Extension::EMPTY };
pub(super) const HA: Extension<Router> = Extension { attributes: &[kind("ha")], ..Extension::EMPTY };

/// Makes a router that is about to be created what the request says, or else what the options do.
pub(super) fn choose(cx: &Context, router: &mut Router, body: &Body) -> Result<()> {
    router.distributed = body.some("distributed")?.unwrap_or(cx.settings.server.router_distributed);
    if body.some("ha")?.unwrap_or(cx.settings.server.l3_ha) {
        ha::enrol(cx, router)?;
    }
    Ok(())
}

/// Turns a disabled router into the kind that the request asks for. It leaves its agents, and is scheduled anew.
pub(super) fn migrate(cx: &Context, router: &mut Router, body: &Body, was_enabled: bool) -> Result<()> {
    let distributed = body.some("distributed")?.unwrap_or(router.distributed);
    let ha = body.some("ha")?.unwrap_or(router.ha.is_some());
    let refusal = |attribute| {
        bad(
            "router",
            format_args!("Cannot change '{attribute}' of an active router; first set admin_state_up to false"),
        )
    };
    match (distributed != router.distributed, ha != router.ha.is_some()) {
        (false, false) => return Ok(()),
        (true, _) if router.admin_state_up || was_enabled => return Err(refusal("distributed")),
        (_, true) if router.admin_state_up => return Err(refusal("ha")),
        _ => {}
    }
    for agent in scheduling::agents(cx, router.id.0)? {
        scheduling::unassign(cx, router, &agent)?;
    }
    router.distributed = distributed;
    match (ha, router.ha) {
        (true, None) => ha::enrol(cx, router)?,
        (false, _) => router.ha = None,
        (true, Some(_)) => {}
    }
    cx.save(router)?;
    for port in &router.interfaces {
        rest::update::<Port>(&cx.elevated(), port, &json!({"device_owner": router.interface_owner()}))?;
    }
    // Before it is scheduled, so that no agent hears of a removal after the addition.
    host_bindings::survey(cx, router)
}
