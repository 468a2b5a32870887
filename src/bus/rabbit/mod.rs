//! RabbitMQ, used as oslo.messaging uses it.

mod consume;
mod declare;
mod dial;
mod failover;
mod layout;
mod limit;
mod publish;
mod tls;

use std::{
    collections::BTreeSet,
    fmt,
    future::ready,
    sync::{Arc, Mutex},
};

use failover::{Brokers, Candidate, Probe};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use lapin::{
    Connection, Event,
    options::{QueueDeclareOptions, QueueDeleteOptions},
    types::FieldTable,
};
use layout::Queue;
use publish::Publisher;
use tracing::{debug, info, warn};

use super::link::{Broker, Connected, Delivery, Identity, Inbox, Link, LinkError, OutgoingMessage, Route};
use crate::{msgs::Target, settings::Settings};

pub(super) struct Rabbit(Arc<Brokers>);

impl Rabbit {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Brokers::new(settings)?)))
    }

    async fn open(&self, identity: &Identity) -> Result<Connected, LinkError> {
        let Candidate { index, connection, guard, replies, probe } = self.0.choose(identity).await?;
        let alarms = connection.events_listener().filter_map(move |event| {
            // The socket lasts as long as the stream of replies, whoever still holds the link.
            let _held = &guard;
            match event {
                Event::ConnectionBlocked(reason) => warn!("the broker has stopped taking messages: {reason}"),
                Event::ConnectionUnblocked => info!("the broker takes messages again"),
                _ => {}
            }
            ready(None)
        });
        let link = Arc::new(RabbitLink {
            brokers: self.0.clone(),
            index,
            identity: Identity(identity.0.clone()),
            reply_queue: replies.name.clone(),
            calls: probe.publisher.on_another_channel(),
            casts: probe.publisher.on_another_channel(),
            probe,
            private_queues: Mutex::default(),
            connection,
        });
        let layout = self.0.layout.clone();
        let replies = self.0.in_time(index, link.consume(vec![replies], 1)).await?;
        // The empty ones are probes.
        let replies = replies.try_filter(|reply| ready(!reply.body.is_empty()));
        let replies = replies.inspect_err(move |error| layout.learn(error));
        Ok(Connected { link, replies: stream::select(replies, alarms).boxed() })
    }
}

impl Broker for Rabbit {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>> {
        self.open(identity).boxed()
    }
}

struct RabbitLink {
    brokers: Arc<Brokers>,
    /// Which of them this leads to.
    index: usize,
    identity: Identity,
    connection: Arc<Connection>,
    reply_queue: String,
    /// Calls and replies have a channel of their own, because a cast to a vanished exchange closes its channel.
    calls: Publisher,
    casts: Publisher,
    probe: Probe,
    /// Ours alone, yet not removed by the broker when we go.
    private_queues: Mutex<BTreeSet<String>>,
}

impl RabbitLink {
    async fn consume(&self, queues: Vec<Queue>, workers: u16) -> Result<Inbox, LinkError> {
        let lasting = queues.iter().filter(|queue| queue.is_private_and_lasting()).map(|queue| queue.name.clone());
        self.private_queues.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).extend(lasting);
        let layout = &self.brokers.layout;
        consume::consume(&self.connection, layout, queues, workers).await.inspect_err(|error| layout.learn(error))
    }

    fn publisher(&self, route: Route<'_>) -> &Publisher {
        if matches!(route, Route::Cast(_)) { &self.casts } else { &self.calls }
    }

    async fn look_at(&self, target: &Target) -> lapin::Result<lapin::Queue> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let channel = self.connection.create_channel().await?;
        channel.queue_declare(target.to_string().into(), passive, FieldTable::default()).await
    }

    async fn count(&self, target: &Target, what: fn(&lapin::Queue) -> u32) -> Result<u32, LinkError> {
        match self.look_at(target).await {
            Ok(queue) => Ok(what(&queue)),
            // There is no such queue, or it is on a node that is down.
            Err(_) if self.connection.status().connected() => Ok(0),
            Err(error) => Err(error.into()),
        }
    }

    async fn say_goodbye(&self) -> lapin::Result<()> {
        let queues = self.private_queues.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clone();
        if !queues.is_empty() {
            let channel = self.connection.create_channel().await?;
            for queue in queues {
                channel.queue_delete(queue.into(), QueueDeleteOptions { nowait: true, ..Default::default() }).await?;
            }
            channel.close(200, "done".into()).await?;
        }
        self.connection.close(200, "stopping".into()).await
    }
}

impl Link for RabbitLink {
    fn reply_queue(&self) -> &str {
        &self.reply_queue
    }

    fn send<'a>(&'a self, outgoing: OutgoingMessage<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>> {
        self.publisher(outgoing.route).publish(outgoing).boxed()
    }

    fn send_all<'a>(&'a self, messages: &'a [OutgoingMessage<'a>]) -> BoxFuture<'a, Result<Vec<Delivery>, LinkError>> {
        match messages.first() {
            Some(first) => self.publisher(first.route).publish_all(messages).boxed(),
            None => async { Ok(Vec::new()) }.boxed(),
        }
    }

    fn is_drained<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, bool> {
        self.look_at(target).map(|queue| queue.is_ok_and(|queue| queue.message_count() == 0)).boxed()
    }

    fn has_listener<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<bool, LinkError>> {
        self.count(target, lapin::Queue::consumer_count).map(|count| Ok(count? > 0)).boxed()
    }

    fn queue_length<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<u32, LinkError>> {
        self.count(target, lapin::Queue::message_count).boxed()
    }

    fn declare<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<(), LinkError>> {
        async move {
            let layout = &self.brokers.layout;
            let declared = consume::declare(&self.connection, &[layout.queue(target, &self.identity)]).await;
            declared.map(drop).map_err(LinkError::from).inspect_err(|error| layout.learn(error))
        }
        .boxed()
    }

    fn listen<'a>(&'a self, targets: &'a [Target], workers: u16) -> BoxFuture<'a, Result<Inbox, LinkError>> {
        let queues = targets.iter().map(|target| self.brokers.layout.queue(target, &self.identity));
        self.consume(queues.collect(), workers).boxed()
    }

    fn watch<'a>(&'a self, is_urgent: &'a (dyn Fn() -> bool + Sync)) -> BoxFuture<'a, LinkError> {
        self.brokers.watch(self.index, &self.identity, &self.probe, is_urgent).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.say_goodbye().map(|outcome| debug!("closed the connection: {outcome:?}")).boxed()
    }
}

impl fmt::Display for RabbitLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMQ at {}", self.brokers.address(self.index))
    }
}

impl From<lapin::Error> for LinkError {
    fn from(error: lapin::Error) -> Self {
        Self(match error.kind() {
            lapin::ErrorKind::ProtocolError(refusal) => refusal.get_message().to_string(),
            lapin::ErrorKind::IOError(error) => error.to_string(),
            _ => error.to_string(),
        })
    }
}
