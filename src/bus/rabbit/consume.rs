//! Taking messages from queues, and keeping the queues bound.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use lapin::{
    Channel, Connection, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions},
    types::FieldTable,
};

use super::layout::{Layout, Queue};
use crate::bus::link::{Ack, Inbox, LinkError, Message};

/// Declares `queues` and merges their messages. They share a channel, which closes when the inbox is dropped.
pub(super) async fn consume(
    connection: &Connection,
    layout: &Layout,
    queues: Vec<Queue>,
    workers: u16,
) -> Result<Inbox, LinkError> {
    let channel = connection.create_channel().await?;
    let mut sources = Vec::new();
    for queue in &queues {
        queue.declare(connection).await?;
        if let Some((exchange, _)) = &queue.binding {
            exchange.declare(connection).await?;
        }
        bind(&channel, queue).await?;
        channel.basic_qos(layout.prefetch(queue, workers), BasicQosOptions::default()).await?;
        let (name, arguments) = (queue.name.as_str().into(), queue.consumer_arguments.clone());
        let consumer = channel.basic_consume(name, "".into(), BasicConsumeOptions::default(), arguments).await?;
        sources.push(messages(consumer, queue));
    }
    sources.push(rebinding(channel, queues.into(), layout.rebind_period));
    Ok(stream::select_all(sources).boxed())
}

/// A message of a queue that listeners share is acknowledged once it has been handled, so that it outlives a listener
/// that dies. On its second delivery it is acknowledged first, because it may be what killed that listener.
fn messages(consumer: Consumer, queue: &Queue) -> Inbox {
    let cancelled = LinkError(format!("the broker has deleted or moved the queue {}", queue.name));
    let contended = queue.contended;
    let messages = consumer.then(move |delivery| async move {
        let lapin::message::Delivery { data, properties, redelivered, acker, .. } = delivery?;
        let expiration = properties.expiration().as_ref().and_then(|millis| millis.as_str().parse().ok());
        let ack = if contended && !redelivered {
            // This fails only with the channel, whose end the consumer reports.
            Ack(Some(async move { _ = acker.ack(BasicAckOptions::default()).await }.boxed()))
        } else {
            acker.ack(BasicAckOptions::default()).await?;
            Ack::default()
        };
        Ok(Message { body: data, patience: expiration.map(Duration::from_millis), ack })
    });
    messages.chain(stream::iter([Err(cancelled)])).boxed()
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
