//! Declaring exchanges and queues that others may have declared differently, or on a node that has died since.

use std::{pin::pin, time::Duration};

use lapin::{
    Channel, Connection,
    options::{ExchangeDeclareOptions, QueueDeleteOptions},
    types::FieldTable,
};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::layout::{Exchange, Queue};

/// The broker retries the declaration of a classic queue on a dead node for a minute before it says so.
const STUCK_AFTER: Duration = Duration::from_secs(1);

fn differs_in(error: &lapin::Error, property: &str) -> bool {
    error.to_string().contains(&format!("inequivalent arg '{property}'"))
}

// A refusal closes its channel, so each declaration takes one and answers with one that is open. Making a channel costs
// the broker more than a declaration does.

impl Exchange {
    /// A cloud that has turned durability on still has its old transient exchanges, and stock goes on using them.
    pub(super) async fn declare(&self, connection: &Connection, channel: Channel) -> lapin::Result<Channel> {
        match self.declare_as(channel, self.flags.durable).await {
            Err(error) if differs_in(&error, "durable") => {
                self.declare_as(connection.create_channel().await?, !self.flags.durable).await
            }
            outcome => outcome,
        }
    }

    async fn declare_as(&self, channel: Channel, durable: bool) -> lapin::Result<Channel> {
        let flags = ExchangeDeclareOptions { durable, ..self.flags };
        channel.exchange_declare(self.name.as_str().into(), self.kind.clone(), flags, FieldTable::default()).await?;
        Ok(channel)
    }
}

impl Queue {
    /// A shared classic queue whose node is away is deleted and declared again, as stock Neutron does.
    pub(super) async fn declare(&self, connection: &Connection, channel: Channel) -> lapin::Result<Channel> {
        let mut declaring = pin!(self.declare_or_adopt(connection, channel));
        if !self.is_shared_and_classic() {
            return declaring.await;
        }
        let channel = tokio::select! {
            biased;
            outcome = &mut declaring => match outcome {
                Err(error) if error.to_string().contains("NOT_FOUND") => connection.create_channel().await?,
                outcome => return outcome,
            },
            channel = answers_otherwise(connection) => channel?,
        };
        warn!("the queue {} does not answer, so it is declared anew", self.name);
        // The broker refuses if the queue works and has listeners, as when another server has just replaced it.
        let unused = QueueDeleteOptions { if_unused: true, ..Default::default() };
        if let Err(error) = channel.queue_delete(self.name.as_str().into(), unused).await {
            debug!("the queue {} stays: {error}", self.name);
        }
        self.declare_or_adopt(connection, connection.create_channel().await?).await
    }

    async fn declare_or_adopt(&self, connection: &Connection, channel: Channel) -> lapin::Result<Channel> {
        match channel.queue_declare(self.name.as_str().into(), self.flags, self.arguments.clone()).await {
            Err(error) if differs_in(&error, "durable") || differs_in(&error, "x-queue-type") => {
                warn!("the queue {} is used as it is, though the options call for another kind: {error}", self.name);
                connection.create_channel().await
            }
            outcome => outcome.map(|_| channel),
        }
    }
}

/// Lets time pass around a round trip, so that a slow broker is not taken for a stuck queue.
async fn answers_otherwise(connection: &Connection) -> lapin::Result<Channel> {
    sleep(STUCK_AFTER).await;
    let channel = connection.create_channel().await?;
    sleep(STUCK_AFTER).await;
    Ok(channel)
}
