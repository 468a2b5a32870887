//! Sends events as `[oslo_messaging_notifications]` says.

use std::collections::BTreeSet;

use anyhow::Context;
use chrono::Utc;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tracing::info;
use uuid::Uuid;

use super::{
    client::Bus,
    error::RpcError,
    link::{Delivery, OutgoingMessage, Refusal, Route},
    transport::Transport,
};
use crate::{
    msgs::{
        Target,
        events::{Event, OutgoingEvent},
    },
    settings::{NotificationDriver, Settings},
};

/// One service's sender. It keeps nothing: its caller stores what it has made, until [`send`](Self::send) has sent that.
#[derive(Clone)]
pub(crate) struct EventSender {
    publisher_id: String,
    /// The topics, and `None` for the log.
    destinations: BTreeSet<Option<String>>,
    in_envelope: bool,
    bus: Option<Bus>,
}

impl EventSender {
    pub(crate) fn new(service: &str, settings: &Settings) -> anyhow::Result<Self> {
        let options = &settings.notifications;
        let (mut destinations, mut bus) = (BTreeSet::new(), None);
        if options.has(NotificationDriver::Log) {
            destinations.insert(None);
        }
        if options.use_broker() {
            destinations.extend(options.topics.iter().cloned().map(Some));
            let mut own = settings.clone();
            own.common.transport_url = options.transport_url.clone().unwrap_or(own.common.transport_url);
            let transport = Transport::from_settings(&own).context("cannot send notifications")?;
            bus = Some(transport.agent_bus(&format!("{service}-notifications")));
        }
        Ok(Self {
            publisher_id: format!("{service}.{}", settings.common.host),
            destinations,
            in_envelope: options.has(NotificationDriver::MessagingV2),
            bus,
        })
    }

    /// Its own bus, if it sends to a broker. The role's tree must keep that connected.
    pub(crate) fn bus(&self) -> Option<&Bus> {
        self.bus.as_ref()
    }

    /// A new event, once for each destination.
    pub(crate) fn make(&self, event_type: String, payload: Value) -> Vec<OutgoingEvent> {
        let (message_id, timestamp) = (Uuid::new_v4(), Utc::now().format(Event::TIME_FORMAT).to_string());
        let event = Event { message_id, publisher_id: self.publisher_id.clone(), event_type, timestamp, payload };
        self.destinations.iter().map(|topic| OutgoingEvent { topic: topic.clone(), event: event.clone() }).collect()
    }

    /// Says of each why the broker refused it, if it did. After an error, any of them may have been sent. Those for a
    /// topic are dropped if the settings no longer name a driver for a broker.
    pub(crate) async fn send(&self, events: &[OutgoingEvent]) -> Result<Vec<Option<Refusal>>, RpcError> {
        let encode = |OutgoingEvent { topic, event }: &OutgoingEvent| {
            let topic = topic.as_ref()?;
            Some((Target::any(Event::queue(topic)), event.encode(topic, self.in_envelope)))
        };
        let mut deliveries = match &self.bus {
            Some(bus) => publish(bus, &Vec::from_iter(events.iter().filter_map(encode))).await?.into_iter(),
            None => Vec::new().into_iter(),
        };
        let mut refusals = Vec::new();
        for OutgoingEvent { topic, event } in events {
            if topic.is_none() {
                info!("notification: {}", json!(event));
            }
            refusals.push(match topic.as_ref().and_then(|_| deliveries.next()) {
                Some(Delivery::Refused(refusal)) => Some(refusal),
                _ => None,
            });
        }
        Ok(refusals)
    }
}

/// The sender declares the queues, so that events wait for a listener that has not yet started.
async fn publish(bus: &Bus, bodies: &[(Target, Vec<u8>)]) -> Result<Vec<Delivery>, RpcError> {
    let after = bus.0.transport.first_timeout;
    let deadline = Instant::now() + after;
    let connection = bus.connection(deadline).await?;
    let messages = bodies.iter().map(|(target, body)| OutgoingMessage { route: Route::Cast(target), body });
    let messages = Vec::from_iter(messages);
    let sending = async {
        for target in BTreeSet::from_iter(bodies.iter().map(|(target, _)| target)) {
            connection.link.declare(target).await?;
        }
        connection.send_all(&messages).await
    };
    let sent = timeout_at(deadline, sending).await;
    sent.map_err(|_| RpcError::Timeout { method: "a notification".to_owned(), after })?.map_err(RpcError::Disconnected)
}
