//! The exchanges and queues that the options call for.
//!
//! Shared ones must be declared exactly as stock Neutron declares them. Reply and fanout queues are private: where
//! stock lets them linger, ours go with their connection, since everything is pulled again after a reconnect.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use lapin::{
    ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::time::Instant;
use tracing::info;
use uuid::Uuid;

use crate::{
    bus::link::{Identity, LinkError},
    msgs::Target,
    settings::{self, Settings},
};

/// The longest time for which a removed binding goes unrepaired.
const REBIND_PERIOD: Duration = Duration::from_secs(30);
/// Messages taken ahead from a queue that no other listener could relieve.
const PRIVATE_PREFETCH: u16 = 256;
/// An operator may permit transient queues again, and stock Neutron cannot use a durable one in their place.
const REFUSAL_BELIEVED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Layout {
    control_exchange: String,
    options: settings::Rabbit,
    pub rebind_period: Duration,
    /// When the broker last refused to make a transient queue.
    transient_refused: Mutex<Option<Instant>>,
}

#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub name: String,
    pub kind: ExchangeKind,
    pub flags: ExchangeDeclareOptions,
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
    pub flags: QueueDeclareOptions,
    pub arguments: FieldTable,
}

impl Layout {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            control_exchange: settings.common.control_exchange.clone(),
            options: settings.rabbit.clone(),
            rebind_period: REBIND_PERIOD.min(settings.isospin.pull_interval / 2),
            transient_refused: Mutex::default(),
        }
    }

    /// RabbitMQ 4.3 makes no transient queue that is not exclusive. It says so by closing the connection, and on the
    /// next one shared queues are durable.
    pub(super) fn learn(&self, error: &LinkError) {
        if error.0.contains("transient_nonexcl_queues") {
            if !self.durable() {
                info!("the broker permits no transient queue, so shared queues will be durable");
            }
            *self.transient_refused.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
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
            // Those that are being handled are not acknowledged yet, so they count too. A dead server swallows this many.
            _ if queue.contended => workers.saturating_mul(2),
            0 => PRIVATE_PREFETCH,
            configured => configured,
        }
    }

    fn durable(&self) -> bool {
        let refused = *self.transient_refused.lock().unwrap_or_else(PoisonError::into_inner);
        self.options.amqp_durable_queues
            || self.options.rabbit_quorum_queue
            || refused.is_some_and(|at| at.elapsed() < REFUSAL_BELIEVED_FOR)
    }

    fn shared(&self, target: &Target) -> Queue {
        let auto_delete = self.options.amqp_auto_delete;
        let flags = QueueDeclareOptions { durable: self.durable(), auto_delete, ..Default::default() };
        let queue = self.plain(target.to_string(), flags, self.replication(self.options.rabbit_quorum_queue));
        if matches!(target, Target::Any { .. }) {
            Queue { contended: true, ..queue }
        } else {
            queue.for_newest_consumer()
        }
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
        queue.for_newest_consumer()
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

impl Queue {
    pub(super) fn is_private_and_lasting(&self) -> bool {
        self.private && !self.flags.exclusive
    }

    pub(super) fn is_shared_and_classic(&self) -> bool {
        !self.private && !self.arguments.inner().contains_key("x-queue-type")
    }

    /// The broker may take minutes to notice that a role's last connection is dead, and would give that one every other
    /// message meanwhile.
    fn for_newest_consumer(mut self) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.consumer_arguments.insert("x-priority".into(), AMQPValue::LongLongInt(now.cast_signed()));
        self
    }
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}
