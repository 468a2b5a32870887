//! Publishing with confirms.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use lapin::{
    BasicProperties, Channel, Confirmation, Connection, PublisherConfirm,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use tokio::sync::Mutex;

use super::layout::Layout;
use crate::{
    bus::link::{Delivery, LinkError, Parcel, Route},
    msgs::Target,
};

/// AMQP's limit on names and routing keys.
const LONGEST_NAME: usize = 255;
const PERSISTENT: u8 = 2;
const REMEMBERED_RETURNS: usize = 1024;

pub(super) struct Publisher {
    connection: Arc<Connection>,
    layout: Arc<Layout>,
    /// The lock is fair, which keeps parcels in order. It is not held while a confirm is awaited.
    outlet: Mutex<Outlet>,
    /// The ids of messages that found no queue.
    returned: std::sync::Mutex<VecDeque<String>>,
}

#[derive(Default)]
struct Outlet {
    channel: Option<Channel>,
    /// The exchanges declared since the channel was opened.
    declared: BTreeSet<String>,
    sent: u64,
}

impl Publisher {
    pub(super) fn new(connection: Arc<Connection>, layout: Arc<Layout>) -> Self {
        Self { connection, layout, outlet: Mutex::default(), returned: std::sync::Mutex::default() }
    }

    pub(super) async fn publish(&self, parcel: Parcel<'_>) -> Result<Delivery, LinkError> {
        // A fanout exchange goes with its last listener, and publishing to it then closes the channel.
        match self.attempt(parcel).await {
            Err(_) if self.connection.status().connected() => self.attempt(parcel).await,
            outcome => outcome,
        }
    }

    async fn attempt(&self, parcel: Parcel<'_>) -> Result<Delivery, LinkError> {
        let Some((id, confirm)) = self.hand_over(parcel).await? else { return Ok(Delivery::NoQueue) };
        let Confirmation::Ack(returned) = confirm.await? else {
            return Err(LinkError("the broker refused the message".to_owned()));
        };
        // lapin hands a returned message to the oldest of the confirms that arrive with it, which may not be its own.
        let mut ids = self.returned.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(id) = returned.as_ref().and_then(|message| message.properties.message_id().as_ref()) {
            ids.truncate(REMEMBERED_RETURNS - 1);
            ids.push_front(id.to_string());
        }
        Ok(if ids.contains(&id) { Delivery::NoQueue } else { Delivery::Taken })
    }

    /// Gives `None` for a name that no queue can have; a host name or a reply queue may come from anyone.
    async fn hand_over(&self, Parcel { route, body }: Parcel<'_>) -> lapin::Result<Option<(String, PublisherConfirm)>> {
        let (exchange, routing_key) = match route {
            Route::Cast(target @ Target::Fanout { .. }) => (Some(self.layout.exchange(target)), String::new()),
            Route::Cast(target) | Route::Call(target, _) => (Some(self.layout.exchange(target)), target.to_string()),
            Route::Reply(queue) => (None, queue.to_owned()),
        };
        if routing_key.len() > LONGEST_NAME {
            return Ok(None);
        }
        let mut outlet = self.outlet.lock().await;
        let channel = match outlet.channel.as_ref().filter(|channel| channel.status().connected()) {
            Some(channel) => channel.clone(),
            None => {
                let channel = self.connection.create_channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                outlet.declared.clear();
                outlet.channel.insert(channel).clone()
            }
        };
        if let Some(exchange) = exchange.as_ref().filter(|exchange| !outlet.declared.contains(&exchange.name)) {
            // A refusal must not close the channel on which other messages await their confirms.
            exchange.declare(&self.connection, &self.connection.create_channel().await?).await?;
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
        Ok(Some((id, confirm)))
    }
}
