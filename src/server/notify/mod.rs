//! What follows from a transaction's changes, and what agents are told of them.
//!
//! Messages go into the outbox inside the transaction, so they exist exactly if it commits. Each project has a queue there,
//! and only a queue's own messages keep their order, so all that is said of one resource must go through the same.

pub(crate) mod dhcp;
pub(crate) mod history;
mod l2;
pub(crate) mod late;
pub(crate) mod refused;
mod renew;
mod split;

use isospin_store::Change;
pub(crate) use split::split;
use uuid::Uuid;

use crate::{
    msgs::{Method, Notification, Target},
    server::{Caller, Context, Error, Result, agents, l3, ml2, nova, objects, records::Port, scheduling},
};

/// How the names of the outbox queues start whose rows are [`Notification`]s.
pub(crate) const BUS_QUEUE: &str = "bus";

/// For what concerns no project, and for what is short and comes only once a request.
pub(crate) fn cast<M: Method>(cx: &Context, target: Target, method: &M) -> Result<()> {
    cast_for(cx, "", target, method)
}

pub(crate) fn cast_for<M: Method>(cx: &Context, project: &str, target: Target, method: &M) -> Result<()> {
    let request_id = Some(cx.caller.request_id.clone()).filter(|id| !id.is_empty());
    enqueue(cx, &queue_name(BUS_QUEUE, project), Notification { request_id, ..Notification::new(target, method) })
}

fn enqueue(cx: &Context, queue: &str, notification: Notification) -> Result<()> {
    for piece in split(notification) {
        cx.outbox_push(queue, &serde_json::to_string(&piece).map_err(Error::internal)?)?;
    }
    Ok(())
}

/// A queue's name is short, whatever its `owner` is called.
fn queue_name(start: &str, owner: &str) -> String {
    format!("{start}/{}", Uuid::new_v5(&Uuid::NAMESPACE_OID, owner.as_bytes()).simple())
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
    refused::forget_deleted_agents(cx)?;
    Ok(ports)
}
