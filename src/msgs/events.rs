//! Notifications for other services, such as Ceilometer. They are called events here, as agents' casts have that name.

use std::collections::BTreeSet;

use chrono::Utc;
pub(crate) use isospin_oslo::messaging::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::settings::{NotificationDriver, Settings};

/// An event for one destination, as a value that can be stored until it has been sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OutgoingEvent {
    /// `None` for the log.
    pub topic: Option<String>,
    pub event: Event,
}

impl OutgoingEvent {
    /// A new event of a `service` on this host, once for each destination that the settings name.
    pub(crate) fn for_each_destination(
        settings: &Settings,
        service: &str,
        event_type: &str,
        payload: Value,
        context: Map<String, Value>,
    ) -> Vec<Self> {
        let options = &settings.notifications;
        let mut destinations = BTreeSet::new();
        if options.has(NotificationDriver::Log) {
            destinations.insert(None);
        }
        if options.use_broker() {
            destinations.extend(options.topics.iter().cloned().map(Some));
        }
        let event = Event {
            message_id: Uuid::new_v4(),
            publisher_id: format!("{service}.{}", settings.common.host),
            event_type: event_type.to_owned(),
            timestamp: Utc::now().format(Event::TIME_FORMAT).to_string(),
            payload,
            context,
        };
        destinations.into_iter().map(|topic| Self { topic, event: event.clone() }).collect()
    }
}
