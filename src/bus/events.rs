//! Sends events as `[oslo_messaging_notifications]` says.

use std::collections::BTreeSet;

use anyhow::Context;
use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::{
    client::Bus,
    connection::SharedConnection,
    error::RpcError,
    link::{Delivery, LinkError, OutgoingMessage, Refusal, Route},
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
    in_envelope: bool,
    bus: Option<Bus>,
}

impl EventSender {
    /// No other sender on this host has the same `name`.
    pub(crate) fn new(name: &str, settings: &Settings) -> anyhow::Result<Self> {
        let mut bus = None;
        if settings.notifications.use_broker() {
            let transport = Transport::from_settings(&settings.for_notifications());
            bus = Some(transport.context("cannot send notifications")?.agent_bus(&format!("{name}-notifications")));
        }
        Ok(Self { in_envelope: settings.notifications.has(NotificationDriver::MessagingV2), bus })
    }

    /// Its own bus, if it sends to a broker. The role's tree must keep that connected.
    pub(crate) fn bus(&self) -> Option<&Bus> {
        self.bus.as_ref()
    }

    /// How many events wait in the broker for a topic's listeners.
    pub(crate) async fn unread(&self, topic: &str) -> Result<u32, RpcError> {
        let Some(bus) = &self.bus else { return Ok(0) };
        let target = Target::any(Event::queue(topic));
        in_time(bus, async |connection| connection.link.queue_length(&target).await).await
    }

    /// Says of each why the broker refused it, if it did. After an error, any of them may have been sent. Those for a
    /// topic are dropped if the settings no longer name a driver for a broker.
    pub(crate) async fn send(&self, events: &[OutgoingEvent]) -> Result<Vec<Option<Refusal>>, RpcError> {
        let encode = |OutgoingEvent { topic, event }: &OutgoingEvent| {
            let topic = topic.as_ref()?;
            Some((Target::any(Event::queue(topic)), event.encode(topic, self.in_envelope)))
        };
        let bodies = Vec::from_iter(events.iter().filter_map(encode));
        let mut deliveries = match &self.bus {
            Some(bus) if !bodies.is_empty() => publish(bus, &bodies).await?.into_iter(),
            _ => Vec::new().into_iter(),
        };
        let mut refusals = Vec::new();
        for OutgoingEvent { topic, event } in events {
            if topic.is_none() {
                info!("notification: {}", event.log_line());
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
    let messages = bodies.iter().map(|(target, body)| OutgoingMessage { route: Route::Cast(target), body });
    let messages = Vec::from_iter(messages);
    let sending = async |connection: &SharedConnection| {
        for target in BTreeSet::from_iter(bodies.iter().map(|(target, _)| target)) {
            connection.link.declare(target).await?;
        }
        connection.send_all(&messages).await
    };
    in_time(bus, sending).await
}

async fn in_time<T>(
    bus: &Bus,
    work: impl AsyncFnOnce(&SharedConnection) -> Result<T, LinkError>,
) -> Result<T, RpcError> {
    let after = bus.0.transport.first_timeout;
    let deadline = Instant::now() + after;
    let connection = bus.connection(deadline).await?;
    let done = timeout_at(deadline, work(&connection)).await;
    done.map_err(|_| RpcError::Timeout { method: "a notification".to_owned(), after })?.map_err(RpcError::Disconnected)
}
