//! Publishing with confirms, and telling which message the broker refused when it closes a channel.

use std::{collections::BTreeSet, sync::Arc};

use hashlink::LruCache;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, PublisherConfirm,
    options::{BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions},
};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use super::{layout::Layout, limit::SizeLimit};
use crate::{
    bus::link::{Delivery, LinkError, OutgoingMessage, Refusal, Route},
    msgs::Target,
};

/// AMQP's limit on names and routing keys.
const LONGEST_NAME: usize = 255;
const PERSISTENT: u8 = 2;
const REMEMBERED_RETURNS: usize = 1024;
/// A larger message may exceed the broker's limit, and so does not share a channel with other calls and replies.
const LARGE: usize = 1 << 20;
/// A channel may be closed over another message, or over a fanout exchange that went with its last listener.
const ATTEMPTS: usize = 4;

pub(super) struct Publisher {
    connection: Arc<Connection>,
    layout: Arc<Layout>,
    limit: Arc<SizeLimit>,
    /// When the broker last took a message on this connection.
    confirmed: watch::Sender<Instant>,
    /// Not held while a confirm is awaited.
    outlet: Mutex<Outlet>,
    /// The ids of messages that found no queue.
    returned: std::sync::Mutex<LruCache<String, ()>>,
}

#[derive(Default)]
struct Outlet {
    channel: Option<Channel>,
    /// The exchanges declared since the channel was opened.
    declared: BTreeSet<String>,
    sent: u64,
}

enum Sent {
    /// With the message's id.
    Unconfirmed(String, PublisherConfirm),
    /// It was not sent, since its fate is known.
    Settled(Delivery),
}

impl Publisher {
    pub(super) fn new(connection: Arc<Connection>, layout: Arc<Layout>) -> Self {
        Self {
            connection,
            layout,
            limit: Arc::default(),
            confirmed: watch::Sender::new(Instant::now()),
            outlet: Mutex::default(),
            returned: std::sync::Mutex::new(LruCache::new(REMEMBERED_RETURNS)),
        }
    }

    pub(super) fn on_another_channel(&self) -> Self {
        let (limit, confirmed) = (self.limit.clone(), self.confirmed.clone());
        Self { limit, confirmed, ..Self::new(self.connection.clone(), self.layout.clone()) }
    }

    pub(super) fn confirms(&self) -> watch::Receiver<Instant> {
        self.confirmed.subscribe()
    }

    /// A request that changes nothing, and that the node answers without the rest of its cluster.
    pub(super) async fn ping(&self) -> lapin::Result<()> {
        let channel = self.channel(&mut *self.outlet.lock().await).await?;
        channel.basic_qos(0, BasicQosOptions::default()).await
    }

    pub(super) async fn publish(&self, outgoing: OutgoingMessage<'_>) -> Result<Delivery, LinkError> {
        if outgoing.body.len() > LARGE {
            return self.on_another_channel().insist(outgoing).await;
        }
        self.insist(outgoing).await
    }

    /// If the broker closes the channel, the unconfirmed messages go again one by one, which keeps their order and shows
    /// which one is at fault.
    pub(super) async fn publish_all(&self, messages: &[OutgoingMessage<'_>]) -> Result<Vec<Delivery>, LinkError> {
        let mut deliveries = Vec::with_capacity(messages.len());
        if let Err(error) = self.attempt(messages, &mut deliveries).await {
            self.limit.learn(&error.into());
        }
        for &outgoing in &messages[deliveries.len()..] {
            deliveries.push(self.insist(outgoing).await?);
        }
        Ok(deliveries)
    }

    async fn insist(&self, outgoing: OutgoingMessage<'_>) -> Result<Delivery, LinkError> {
        let (mut deliveries, mut attempts) = (Vec::new(), 0);
        while let Err(error) = self.attempt(&[outgoing], &mut deliveries).await {
            attempts += 1;
            let (is_refusal, error) = (error.is_amqp_soft_error(), LinkError::from(error));
            self.limit.learn(&error);
            if attempts == ATTEMPTS && is_refusal {
                return Ok(Delivery::Refused(Refusal::Forbidden(error)));
            }
            if attempts == ATTEMPTS || !self.connection.status().connected() {
                return Err(error);
            }
        }
        Ok(deliveries.remove(0))
    }

    /// Publishes on one channel, and notes what became of each message before the first that failed.
    async fn attempt(&self, messages: &[OutgoingMessage<'_>], deliveries: &mut Vec<Delivery>) -> lapin::Result<()> {
        let mut outlet = self.outlet.lock().await;
        let channel = self.channel(&mut outlet).await?;
        let mut sent = Vec::with_capacity(messages.len());
        for &outgoing in messages {
            sent.push(self.hand_over(&mut outlet, &channel, outgoing).await);
            if sent.last().is_some_and(Result::is_err) {
                break;
            }
        }
        drop(outlet);
        for sent in sent {
            deliveries.push(match sent? {
                Sent::Unconfirmed(id, confirm) => self.delivery(&id, confirm.await?),
                Sent::Settled(delivery) => delivery,
            });
        }
        Ok(())
    }

    fn delivery(&self, id: &String, confirmation: Confirmation) -> Delivery {
        let Confirmation::Ack(returned) = confirmation else { return Delivery::Refused(Refusal::Rejected) };
        // lapin hands a returned message to the oldest of the confirms that arrive with it, which may not be its own.
        let mut ids = self.returned.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(id) = returned.as_ref().and_then(|message| message.properties.message_id().as_ref()) {
            ids.insert(id.to_string(), ());
        }
        if ids.contains_key(id) {
            return Delivery::NoQueue;
        }
        self.confirmed.send_replace(Instant::now());
        Delivery::Taken
    }

    async fn channel(&self, outlet: &mut Outlet) -> lapin::Result<Channel> {
        if let Some(channel) = outlet.channel.as_ref().filter(|channel| channel.status().connected()) {
            return Ok(channel.clone());
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        outlet.declared.clear();
        Ok(outlet.channel.insert(channel).clone())
    }

    async fn hand_over(
        &self,
        outlet: &mut Outlet,
        channel: &Channel,
        outgoing: OutgoingMessage<'_>,
    ) -> lapin::Result<Sent> {
        let OutgoingMessage { route, body } = outgoing;
        let (exchange, routing_key) = match route {
            Route::Cast(target @ Target::Fanout { .. }) => (Some(self.layout.exchange(target)), String::new()),
            Route::Cast(target) | Route::Call(target, _) => (Some(self.layout.exchange(target)), target.to_string()),
            Route::Reply(queue) => (None, queue.to_owned()),
        };
        // A host name or a reply queue may come from anyone.
        if routing_key.len() > LONGEST_NAME {
            return Ok(Sent::Settled(Delivery::NoQueue));
        }
        if let Some(refusal) = self.limit.refusal(body.len()) {
            return Ok(Sent::Settled(Delivery::Refused(refusal)));
        }
        if let Some(exchange) = exchange.as_ref().filter(|exchange| !outlet.declared.contains(&exchange.name)) {
            exchange.declare(&self.connection, self.connection.create_channel().await?).await?;
            outlet.declared.insert(exchange.name.clone());
        }
        outlet.sent += 1;
        let id = outlet.sent.to_string();
        let mut properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_content_encoding("utf-8".into())
            .with_delivery_mode(PERSISTENT)
            .with_message_id(id.as_str().into());
        if let Route::Call(_, patience) = route {
            properties = properties.with_expiration(patience.as_millis().to_string().into());
        }
        let options = BasicPublishOptions { mandatory: !matches!(route, Route::Cast(_)), immediate: false };
        let exchange = exchange.map(|exchange| exchange.name).unwrap_or_default();
        let confirm = channel.basic_publish(exchange.into(), routing_key.into(), options, body, properties).await?;
        Ok(Sent::Unconfirmed(id, confirm))
    }
}
