//! An HA router's replicas, and which of them is active.

use isospin_model::{PortId, RouterId};

use crate::{
    api::Result,
    msgs::{agent::L3_AGENT, l3::HaState},
    server::{
        framework::Context,
        records::{Agent, Replica, id_on_host},
    },
};

pub(crate) fn replicas(cx: &Context, router: RouterId) -> Result<Vec<Replica>> {
    Ok(cx.find(Replica::BY_ROUTER_ID, router)?)
}

pub(crate) fn replica_on(cx: &Context, router: RouterId, host: &str) -> Result<Option<Replica>> {
    Ok(cx.get(id_on_host(router, host))?)
}

pub(super) fn replica_with(cx: &Context, port: PortId) -> Result<Option<Replica>> {
    Ok(cx.find(Replica::BY_PORT_ID, port)?.pop())
}

pub(super) fn is_heard(cx: &Context, replica: &Replica) -> Result<bool> {
    Ok(Agent::on(cx, L3_AGENT, &replica.host)?.is_some_and(|agent| agent.is_serving(cx)))
}

/// The host on which the router is active. During an election, that on which it last was.
pub(crate) fn active_host(cx: &Context, router: RouterId) -> Result<Option<String>> {
    let mut claims = Vec::new();
    for replica in replicas(cx, router)? {
        let is_active = replica.state == HaState::Active && is_heard(cx, &replica)?;
        claims.extend(replica.last_active.map(|when| (is_active, when, replica.host)));
    }
    Ok(claims.into_iter().max().map(|(_, _, host)| host))
}

/// The state as the API shows it. A dead agent's claim to be active is not believed.
pub(crate) fn shown_state(cx: &Context, replica: &Replica) -> Result<HaState> {
    if replica.state != HaState::Active || is_heard(cx, replica)? {
        return Ok(replica.state);
    }
    for other in replicas(cx, replica.router_id)? {
        if is_heard(cx, &other)? {
            return Ok(HaState::Standby);
        }
    }
    Ok(HaState::Unknown)
}
