//! RabbitMQ, used as oslo.messaging uses it.

mod consume;
mod layout;
mod limit;
mod publish;
mod tls;

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use isospin_oslo::messaging::{BrokerAddress, TransportUrl};
use lapin::{
    Connection, ConnectionProperties, Event,
    options::{QueueDeclareOptions, QueueDeleteOptions},
    tcp::{AsyncTcpStream, RustlsConnector},
    types::FieldTable,
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism},
};
use layout::{Layout, Queue};
use publish::Publisher;
use tracing::{debug, info, warn};

use super::link::{Broker, Connected, Delivery, Identity, Inbox, Link, LinkError, Parcel, Route};
use crate::{
    msgs::Target,
    settings::{LoginMethod, Settings},
};

/// For one broker to accept, authenticate and declare the reply queue.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Rabbit {
    brokers: Vec<BrokerAddress>,
    vhost: String,
    /// Counts attempts; the next goes to the broker after the last one tried.
    turn: AtomicUsize,
    tls: Option<RustlsConnector>,
    login: SASLMechanism,
    heartbeat: u16,
    layout: Arc<Layout>,
}

impl Rabbit {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        let TransportUrl { mut brokers, vhost, .. } = settings.common.transport_url.expose().parse()?;
        fastrand::shuffle(&mut brokers);
        let options = &settings.rabbit;
        Ok(Self {
            brokers,
            vhost,
            turn: AtomicUsize::new(0),
            tls: options.ssl.then(|| tls::connector(options)).transpose()?,
            login: match options.rabbit_login_method {
                LoginMethod::AmqPlain => SASLMechanism::AMQPlain,
                LoginMethod::Plain => SASLMechanism::Plain,
                LoginMethod::External => SASLMechanism::External,
            },
            heartbeat: options.heartbeat_timeout_threshold.as_secs().try_into().unwrap_or(u16::MAX),
            layout: Arc::new(Layout::new(settings)),
        })
    }

    async fn dial(&self, broker: &BrokerAddress, identity: &Identity) -> lapin::Result<Connection> {
        let BrokerAddress { host, port, user, password } = broker.clone();
        let uri = AMQPUri {
            scheme: AMQPScheme::AMQP,
            authority: AMQPAuthority { userinfo: AMQPUserInfo { username: user, password }, host, port },
            vhost: self.vhost.clone(),
            query: AMQPQueryString {
                heartbeat: Some(self.heartbeat),
                auth_mechanism: Some(self.login),
                ..AMQPQueryString::default()
            },
        };
        let properties = ConnectionProperties::default().with_connection_name(identity.0.as_str().into());
        let (runtime, tls) = (lapin::runtime::default_runtime()?, self.tls.clone());
        let reactor = runtime.clone();
        let open = move |AMQPUri { authority: AMQPAuthority { host, port, .. }, .. }, _| {
            let (reactor, tls) = (reactor.clone(), tls.clone());
            async move {
                let plain = AsyncTcpStream::connect(&reactor, reactor.to_socket_addrs((host.clone(), port))).await?;
                Ok(match tls {
                    Some(tls) => plain.into_rustls(&tls, &host).await?,
                    None => plain,
                })
            }
        };
        Connection::connector(uri, runtime, open, properties).await
    }

    async fn connect_to(&self, broker: &BrokerAddress, identity: &Identity) -> Result<Connected, LinkError> {
        let connection = Arc::new(self.dial(broker, identity).await?);
        let alarms = connection.events_listener().filter_map(|event| async move {
            match event {
                Event::ConnectionBlocked(reason) => warn!("the broker has stopped taking messages: {reason}"),
                Event::ConnectionUnblocked => info!("the broker takes messages again"),
                _ => {}
            }
            None
        });
        let replies = self.layout.reply_queue(identity);
        let limit = Arc::new(limit::SizeLimit::default());
        let publisher = || Publisher::new(connection.clone(), self.layout.clone(), limit.clone());
        let link = Arc::new(RabbitLink {
            address: broker.to_string(),
            identity: Identity(identity.0.clone()),
            reply_queue: replies.name.clone(),
            calls: publisher(),
            casts: publisher(),
            layout: self.layout.clone(),
            private_queues: Mutex::default(),
            connection: connection.clone(),
        });
        let replies = link.consume(vec![replies], 1).await?;
        Ok(Connected { link, replies: stream::select(replies, alarms).boxed() })
    }
}

impl Broker for Rabbit {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>> {
        async move {
            let mut refusals = BTreeSet::new();
            let first = self.turn.load(Ordering::Relaxed);
            for (index, broker) in self.brokers.iter().enumerate().cycle().skip(first).take(self.brokers.len()) {
                self.turn.store(index + 1, Ordering::Relaxed);
                refusals.insert(match tokio::time::timeout(CONNECT_TIMEOUT, self.connect_to(broker, identity)).await {
                    Ok(Ok(connected)) => return Ok(connected),
                    Ok(Err(error)) => format!("{broker}: {error}"),
                    Err(_) => format!("{broker}: no answer within {} s", CONNECT_TIMEOUT.as_secs()),
                });
            }
            Err(LinkError(Vec::from_iter(refusals).join("; ")))
        }
        .boxed()
    }
}

struct RabbitLink {
    address: String,
    identity: Identity,
    connection: Arc<Connection>,
    layout: Arc<Layout>,
    reply_queue: String,
    /// Calls and replies have a channel of their own, because a cast to a vanished exchange closes its channel.
    calls: Publisher,
    casts: Publisher,
    /// Ours alone, yet not removed by the broker when we go.
    private_queues: Mutex<BTreeSet<String>>,
}

impl RabbitLink {
    async fn consume(&self, queues: Vec<Queue>, workers: u16) -> Result<Inbox, LinkError> {
        let lasting = queues.iter().filter(|queue| queue.is_private_and_lasting()).map(|queue| queue.name.clone());
        self.private_queues.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).extend(lasting);
        consume::consume(&self.connection, &self.layout, queues, workers).await
    }

    fn publisher(&self, route: Route<'_>) -> &Publisher {
        if matches!(route, Route::Cast(_)) { &self.casts } else { &self.calls }
    }

    async fn ready_messages(&self, target: &Target) -> lapin::Result<u32> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let channel = self.connection.create_channel().await?;
        Ok(channel.queue_declare(target.to_string().into(), passive, FieldTable::default()).await?.message_count())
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

    fn send<'a>(&'a self, parcel: Parcel<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>> {
        self.publisher(parcel.route).publish(parcel).boxed()
    }

    fn send_all<'a>(&'a self, parcels: &'a [Parcel<'a>]) -> BoxFuture<'a, Result<Vec<Delivery>, LinkError>> {
        match parcels.first() {
            Some(first) => self.publisher(first.route).publish_all(parcels).boxed(),
            None => async { Ok(Vec::new()) }.boxed(),
        }
    }

    fn is_drained<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, bool> {
        self.ready_messages(target).map(|ready| matches!(ready, Ok(0))).boxed()
    }

    fn listen<'a>(&'a self, targets: &'a [Target], workers: u16) -> BoxFuture<'a, Result<Inbox, LinkError>> {
        self.consume(targets.iter().map(|target| self.layout.queue(target, &self.identity)).collect(), workers).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.say_goodbye().map(|outcome| debug!("closed the connection: {outcome:?}")).boxed()
    }
}

impl fmt::Display for RabbitLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMQ at {}", self.address)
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
