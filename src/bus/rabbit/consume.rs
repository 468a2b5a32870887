//! Taking messages from queues, and keeping the queues bound.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use lapin::{
    Channel, Connection, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions},
    types::FieldTable,
};

use super::layout::{Layout, Queue};
use crate::bus::link::{Inbox, LinkError};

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
        queue.declare(connection, &channel).await?;
        if let Some((exchange, _)) = &queue.binding {
            exchange.declare(connection, &channel).await?;
        }
        bind(&channel, queue).await?;
        channel.basic_qos(layout.prefetch(queue, workers), BasicQosOptions::default()).await?;
        let (name, arguments) = (queue.name.as_str().into(), queue.consumer_arguments.clone());
        let consumer = channel.basic_consume(name, "".into(), BasicConsumeOptions::default(), arguments).await?;
        sources.push(messages(consumer, &queue.name));
    }
    sources.push(rebinding(channel, queues.into(), layout.rebind_period));
    Ok(stream::select_all(sources).boxed())
}

/// Acknowledged before they are handled, as oslo.messaging does: a message that kills its reader is not seen again.
fn messages(consumer: Consumer, queue: &str) -> Inbox {
    let cancelled = LinkError(format!("the broker has deleted or moved the queue {queue}"));
    let bodies = consumer.then(|delivery| async move {
        let delivery = delivery?;
        delivery.ack(BasicAckOptions::default()).await?;
        Ok(delivery.data)
    });
    bodies.chain(stream::iter([Err(cancelled)])).boxed()
}

/// The broker tells nobody when a binding or an exchange is removed. Binding again mends the first and reveals the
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
