//! Puts notifications for other services, such as Ceilometer, in the outbox.
//!
//! Each destination has a queue of its own there, so that none holds up another, or the casts to agents.

use serde_json::{Map, Value, json};

use super::queues::queue_name;
use crate::{
    api::{Caller, Error, Result},
    msgs::events::OutgoingEvent,
    server::framework::Context,
};

/// How the names of the queues start whose rows are [`OutgoingEvent`]s for a topic.
pub(crate) const TOPIC_QUEUES: &str = "events/topic";
pub(crate) const LOG_QUEUE: &str = "events/log";

/// The service in the `publisher_id` of nearly every event.
pub(crate) const NETWORK_SERVICE: &str = "network";

/// Announces something that the transaction does. Without a driver, `payload` is not called.
pub(crate) fn emit(cx: &Context, service: &str, event_type: &str, payload: impl FnOnce() -> Value) -> Result<()> {
    if !cx.settings.notifications.are_sent() {
        return Ok(());
    }
    for event in OutgoingEvent::for_each_destination(cx.settings, service, event_type, payload(), context(cx.caller)) {
        let queue = event.topic.as_ref().map_or(LOG_QUEUE.to_owned(), |topic| queue_name(TOPIC_QUEUES, topic));
        cx.outbox_push(&queue, &serde_json::to_string(&event).map_err(Error::internal)?)?;
    }
    Ok(())
}

/// As oslo.context names them.
fn context(caller: &Caller) -> Map<String, Value> {
    let known = |text: &String| if text.is_empty() { Value::Null } else { json!(text) };
    let entries = [
        ("request_id", known(&caller.request_id)),
        ("project_id", known(&caller.project_id)),
        ("project", known(&caller.project_id)),
        ("project_name", json!(caller.identity.project_name)),
        ("user_id", json!(caller.identity.user_id)),
        ("user", json!(caller.identity.user_id)),
        ("user_name", json!(caller.identity.user_name)),
        ("roles", json!(caller.roles)),
        ("is_admin", json!(caller.is_admin())),
    ];
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
