//! Taking messages from queues, and keeping the queues bound.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions},
    types::FieldTable,
};

use super::layout::{Layout, Queue};
use crate::bus::link::{Ack, Inbox, LinkError, Message};

const ACKNOWLEDGED_TOGETHER: usize = 16;

type Deliveries = BoxStream<'static, Result<Delivery, LinkError>>;

/// Declares `queues` and merges their messages. They share a channel, which closes when the inbox is dropped.
pub(super) async fn consume(
    connection: &Connection,
    layout: &Layout,
    queues: Vec<Queue>,
    workers: u16,
) -> Result<Inbox, LinkError> {
    let channel = declare(connection, &queues).await?;
    // Only now, since a refused declaration would close the channel of the consumers before it.
    let mut sources = Vec::new();
    for queue in &queues {
        channel.basic_qos(layout.prefetch(queue, workers), BasicQosOptions::default()).await?;
        let (name, arguments) = (queue.name.as_str().into(), queue.consumer_arguments.clone());
        let consumer = channel.basic_consume(name, "".into(), BasicConsumeOptions::default(), arguments).await?;
        sources.push((deliveries(consumer, queue), queue.contended));
    }
    let messages = if queues.iter().any(|queue| queue.contended) {
        stream::select_all(sources.into_iter().map(|(source, contended)| acknowledged_singly(source, contended)))
            .boxed()
    } else {
        acknowledged_together(stream::select_all(sources.into_iter().map(|(source, _)| source)).boxed())
    };
    Ok(stream::select(messages, rebinding(channel, queues.into(), layout.rebind_period)).boxed())
}

/// Declares and binds the queues, and answers with a channel that is open.
pub(super) async fn declare(connection: &Connection, queues: &[Queue]) -> lapin::Result<Channel> {
    let mut channel = connection.create_channel().await?;
    for queue in queues {
        channel = queue.declare(connection, channel).await?;
        if let Some((exchange, _)) = &queue.binding {
            channel = exchange.declare(connection, channel).await?;
        }
        bind(&channel, queue).await?;
    }
    Ok(channel)
}

fn deliveries(consumer: Consumer, queue: &Queue) -> Deliveries {
    let cancelled = LinkError(format!("the broker has deleted or moved the queue {}", queue.name));
    consumer.err_into().chain(stream::iter([Err(cancelled)])).boxed()
}

/// A message of a queue that listeners share is acknowledged once it has been handled, so that it outlives a listener
/// that dies. On its second delivery it is acknowledged first, because it may be what killed that listener.
fn acknowledged_singly(deliveries: Deliveries, contended: bool) -> Inbox {
    let messages = deliveries.and_then(move |delivery| async move {
        let acker = delivery.acker.clone();
        let ack = if contended && !delivery.redelivered {
            // This fails only with the channel, whose end the consumer reports.
            Ack(Some(async move { _ = acker.ack(BasicAckOptions::default()).await }.boxed()))
        } else {
            acker.ack(BasicAckOptions::default()).await?;
            Ack::default()
        };
        Ok(message(delivery, ack))
    });
    messages.boxed()
}

/// For a channel with no shared queue. The messages that have come meanwhile share one acknowledgement.
fn acknowledged_together(deliveries: Deliveries) -> Inbox {
    let (mut next_tag, mut taken) = (1, BTreeMap::new());
    let batches = deliveries.ready_chunks(ACKNOWLEDGED_TOGETHER).then(move |batch| {
        taken.extend(batch.iter().flatten().map(|delivery| (delivery.delivery_tag, delivery.acker.clone())));
        // It covers the earlier deliveries from all the channel's queues, so it stops at the first that is still unread.
        let mut acker = None;
        while let Some(next) = taken.remove(&next_tag) {
            (acker, next_tag) = (Some(next), next_tag + 1);
        }
        async move {
            if let Some(acker) = acker {
                _ = acker.ack(BasicAckOptions { multiple: true }).await;
            }
            stream::iter(batch).map_ok(|delivery| message(delivery, Ack::default()))
        }
    });
    batches.flatten().boxed()
}

fn message(Delivery { data, properties, .. }: Delivery, ack: Ack) -> Message {
    let expiration = properties.expiration().as_ref().and_then(|millis| millis.as_str().parse().ok());
    Message { body: data, patience: expiration.map(Duration::from_millis), ack }
}

/// The broker tells nobody when a binding or an exchange is removed. Binding again repairs the first and reveals the
/// second, so this yields nothing but that error.
fn rebinding(channel: Channel, queues: Arc<[Queue]>, period: Duration) -> Inbox {
    stream::once(async move {
        loop {
            tokio::time::sleep(period).await;
            for queue in queues.iter() {
                bind(&channel, queue).await?;
            }
        }
    })
    .boxed()
}

async fn bind(channel: &Channel, queue: &Queue) -> lapin::Result<()> {
    let Some((exchange, key)) = &queue.binding else { return Ok(()) };
    let (queue, exchange, key) = (queue.name.as_str().into(), exchange.name.as_str().into(), key.as_str().into());
    channel.queue_bind(queue, exchange, key, QueueBindOptions::default(), FieldTable::default()).await
}
