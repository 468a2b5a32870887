//! The exchanges and queues that the options call for.
//!
//! Shared ones must be declared exactly as stock Neutron declares them. Reply and fanout queues are private: where
//! stock lets them linger, ours go with their connection, since everything is pulled again after a reconnect.

use std::time::Duration;

use lapin::{
    Channel, Connection, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use uuid::Uuid;

use crate::{
    bus::link::Identity,
    msgs::Target,
    settings::{self, Settings},
};

/// The longest time for which a removed binding goes unrepaired.
const REBIND_PERIOD: Duration = Duration::from_secs(30);
/// Messages taken ahead from a queue that no other listener could relieve.
const PRIVATE_PREFETCH: u16 = 256;

pub(super) struct Layout {
    control_exchange: String,
    options: settings::Rabbit,
    pub rebind_period: Duration,
}

#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub name: String,
    kind: ExchangeKind,
    flags: ExchangeDeclareOptions,
}

#[derive(Debug, Clone)]
pub(super) struct Queue {
    pub name: String,
    /// The exchange and routing key; a reply queue has none.
    pub binding: Option<(Exchange, String)>,
    pub consumer_arguments: FieldTable,
    /// Whether each message goes to only one of several listeners.
    pub contended: bool,
    private: bool,
    flags: QueueDeclareOptions,
    arguments: FieldTable,
}

impl Layout {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            control_exchange: settings.common.control_exchange.clone(),
            options: settings.rabbit.clone(),
            rebind_period: REBIND_PERIOD.min(settings.isospin.pull_interval / 2),
        }
    }

    pub(super) fn exchange(&self, target: &Target) -> Exchange {
        let (name, kind, durable, auto_delete) = match target {
            Target::Fanout { .. } => {
                (target.to_string(), ExchangeKind::Fanout, self.options.rabbit_transient_quorum_queue, true)
            }
            _ => (self.control_exchange.clone(), ExchangeKind::Topic, self.durable(), self.options.amqp_auto_delete),
        };
        Exchange { name, kind, flags: ExchangeDeclareOptions { durable, auto_delete, ..Default::default() } }
    }

    pub(super) fn queue(&self, target: &Target, identity: &Identity) -> Queue {
        let (queue, routing_key) = match target {
            Target::Fanout { topic } if self.options.rabbit_stream_fanout => (self.stream(target), topic.clone()),
            Target::Fanout { topic } => (self.private(&target.to_string(), identity), topic.clone()),
            _ => (self.shared(target), target.to_string()),
        };
        Queue { binding: Some((self.exchange(target), routing_key)), ..queue }
    }

    pub(super) fn reply_queue(&self, identity: &Identity) -> Queue {
        self.private("reply", identity)
    }

    pub(super) fn prefetch(&self, queue: &Queue, workers: u16) -> u16 {
        match self.options.rabbit_qos_prefetch_count {
            // Those that are being handled are not acknowledged yet, so they count too.
            configured if queue.contended => workers.saturating_add(configured.max(workers)),
            0 => PRIVATE_PREFETCH,
            configured => configured,
        }
    }

    fn durable(&self) -> bool {
        self.options.amqp_durable_queues || self.options.rabbit_quorum_queue
    }

    fn shared(&self, target: &Target) -> Queue {
        let auto_delete = self.options.amqp_auto_delete;
        let flags = QueueDeclareOptions { durable: self.durable(), auto_delete, ..Default::default() };
        let queue = self.plain(target.to_string(), flags, self.replication(self.options.rabbit_quorum_queue));
        Queue { contended: matches!(target, Target::Any { .. }), ..queue }
    }

    fn private(&self, prefix: &str, identity: &Identity) -> Queue {
        if !self.options.rabbit_transient_quorum_queue {
            // A new name each time: the broker may not have noticed yet that the last connection is dead.
            let name = format!("{prefix}_{}", Uuid::new_v4().simple());
            let flags = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
            return Queue { private: true, ..self.plain(name, flags, FieldTable::default()) };
        }
        // A quorum queue cannot be exclusive. The name lets the next start take it over, so that none pile up.
        let mut arguments = self.replication(true);
        if !self.options.rabbit_transient_queues_ttl.is_zero() {
            let expires = self.options.rabbit_transient_queues_ttl.as_millis().try_into().unwrap_or(i64::MAX);
            arguments.insert("x-expires".into(), AMQPValue::LongLongInt(expires));
        }
        let flags = QueueDeclareOptions { durable: true, ..Default::default() };
        let mut queue = self.plain(format!("{prefix}_{}", identity.0), flags, arguments);
        queue.private = true;
        queue
    }

    fn stream(&self, target: &Target) -> Queue {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), text("stream"));
        if !self.options.rabbit_transient_queues_ttl.is_zero() {
            arguments
                .insert("x-max-age".into(), text(&format!("{}s", self.options.rabbit_transient_queues_ttl.as_secs())));
        }
        let flags = QueueDeclareOptions { durable: true, ..Default::default() };
        let mut queue = self.plain(target.to_string(), flags, arguments);
        queue.consumer_arguments = FieldTable::default();
        queue.consumer_arguments.insert("x-stream-offset".into(), text("next"));
        queue
    }

    fn plain(&self, name: String, flags: QueueDeclareOptions, arguments: FieldTable) -> Queue {
        let mut consumer_arguments = FieldTable::default();
        if self.options.enable_cancel_on_failover {
            consumer_arguments.insert("x-cancel-on-ha-failover".into(), AMQPValue::Boolean(true));
        }
        Queue { name, binding: None, consumer_arguments, contended: false, private: false, flags, arguments }
    }

    fn replication(&self, quorum: bool) -> FieldTable {
        let mut arguments = FieldTable::default();
        if self.options.rabbit_ha_queues {
            arguments.insert("x-ha-policy".into(), text("all"));
        }
        if quorum {
            arguments.insert("x-queue-type".into(), text("quorum"));
            let limits = [
                ("x-delivery-limit", self.options.rabbit_quorum_delivery_limit.into()),
                ("x-max-in-memory-length", self.options.rabbit_quorum_max_memory_length.into()),
                ("x-max-in-memory-bytes", self.options.rabbit_quorum_max_memory_bytes),
            ];
            for (name, limit) in limits.into_iter().filter(|&(_, limit)| limit != 0) {
                arguments.insert(name.into(), AMQPValue::LongLongInt(limit.try_into().unwrap_or(i64::MAX)));
            }
        }
        arguments
    }
}

impl Exchange {
    pub(super) async fn declare(&self, connection: &Connection, channel: &Channel) -> lapin::Result<()> {
        declare_as_found(connection, channel, self.flags.durable, |channel, durable| async move {
            let flags = ExchangeDeclareOptions { durable, ..self.flags };
            channel.exchange_declare(self.name.as_str().into(), self.kind.clone(), flags, FieldTable::default()).await
        })
        .await
    }
}

impl Queue {
    pub(super) fn is_private_and_lasting(&self) -> bool {
        self.private && !self.flags.exclusive
    }

    pub(super) async fn declare(&self, connection: &Connection, channel: &Channel) -> lapin::Result<()> {
        declare_as_found(connection, channel, self.flags.durable, |channel, durable| async move {
            let flags = QueueDeclareOptions { durable, ..self.flags };
            channel.queue_declare(self.name.as_str().into(), flags, self.arguments.clone()).await.map(drop)
        })
        .await
    }
}

/// A cloud that has turned durability on still has its old transient exchanges and queues, and stock goes on using
/// them. A refusal closes the channel, so the durable attempt gets one of its own.
async fn declare_as_found<F: Future<Output = lapin::Result<()>>>(
    connection: &Connection,
    channel: &Channel,
    durable: bool,
    declare: impl Fn(Channel, bool) -> F,
) -> lapin::Result<()> {
    if durable {
        match declare(connection.create_channel().await?, true).await {
            Err(error) if error.to_string().contains("inequivalent arg 'durable'") => {}
            outcome => return outcome,
        }
    }
    declare(channel.clone(), false).await
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}
