//! What follows from a transaction's changes, and what agents are told of them.
//!
//! Messages go into the outbox inside the transaction, so they exist exactly if it commits.

pub(crate) mod dhcp;
pub(crate) mod history;
mod l2;

use isospin_store::Change;

use crate::{
    msgs::{Method, Notification, Target},
    server::{Caller, Context, Error, Result, agents, l3, ml2, nova, objects, records::Port, scheduling},
};

/// The outbox queue whose rows are [`Notification`]s.
pub(crate) const BUS_QUEUE: &str = "bus";

pub(crate) fn cast<M: Method>(cx: &Context, target: Target, method: &M) -> Result<()> {
    let request_id = Some(cx.caller.request_id.clone()).filter(|id| !id.is_empty());
    let notification = Notification { request_id, ..Notification::new(target, method) };
    Ok(cx.outbox_push(BUS_QUEUE, &serde_json::to_string(&notification).map_err(Error::internal)?)?)
}

/// The last step of every write. Answers with what became of ports, for [`ml2::postcommit`].
pub(crate) fn record(cx: &Context) -> Result<Vec<Change<Port>>> {
    let authority = Caller { request_id: cx.caller.request_id.clone(), ..Caller::system() };
    let mut cx = *cx;
    cx.caller = &authority;
    let cx = &cx;
    agents::precommit(cx)?;
    objects::follow_agents(cx)?;
    scheduling::dhcp::precommit(cx)?;
    l3::precommit(cx)?;
    ml2::precommit(cx)?;

    // From here on no resource changes.
    let ports = cx.changes::<Port>()?;
    l2::record(cx, &ports)?;
    dhcp::record(cx, &ports)?;
    l3::neighbours::follow_ports(cx, &ports)?;
    nova::record(cx)?;
    Ok(ports)
}
