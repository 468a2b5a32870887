//! What Ironic is told about its nodes' ports. Events wait in the outbox, so none is lost with a server.

use isospin_store::Change;
use uuid::Uuid;

use crate::{
    api::Result,
    msgs::agent::BAREMETAL_AGENT,
    server::{
        framework::{Catalog, Changes, Context, Notifier, Plugin, rest::object},
        records::{Port, PortStatus},
    },
    settings::Settings,
};

/// The outbox queue. Each row is one event, as Ironic's API takes it.
pub(crate) const QUEUE: &str = "ironic";

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[], register };

fn register(catalog: &mut Catalog, settings: &Settings) {
    if settings.ironic.enable_notifications {
        catalog.add(Notifier(notify));
    }
}

fn notify(cx: &Context, changes: &Changes) -> Result<()> {
    for Change { before, after } in changes.of::<Port>()?.iter() {
        let is_active = |port: &Option<Port>| port.as_ref().is_some_and(|port| port.status == PortStatus::Active);
        match (before, after) {
            (Some(port), None) => push(cx, port, "network.delete_port", "DELETED")?,
            (_, Some(port)) if is_active(after) && !is_active(before) => push(cx, port, "network.bind_port", "ACTIVE")?,
            (_, Some(port)) if is_active(before) && !is_active(after) => push(cx, port, "network.unbind_port", "DOWN")?,
            _ => {}
        }
    }
    Ok(())
}

fn push(cx: &Context, port: &Port, event: &str, status: &str) -> Result<()> {
    let binding = port.binding();
    if binding.agent_type() != BAREMETAL_AGENT {
        return Ok(());
    }
    let mut body = object! {
        "event": event,
        "port_id": port.id,
        "mac_address": port.mac_address,
        "status": status,
        "binding:vnic_type": binding.vnic_type,
    };
    // Ironic fails a whole batch for one of these that is no UUID, and any project can set a device_id.
    for (name, text) in [("device_id", &port.device_id), ("binding:host_id", &binding.host)] {
        body.extend(Uuid::try_parse(text).ok().map(|id| (name.to_owned(), id.to_string().into())));
    }
    Ok(cx.outbox_push(QUEUE, &serde_json::Value::from(body).to_string())?)
}
