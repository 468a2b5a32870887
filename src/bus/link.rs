//! What a transport has to provide: moving bytes to and from named queues.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture, stream::BoxStream};

use crate::msgs::Target;

/// Why a connection or a subscription cannot be had, or has ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LinkError(pub String);

/// Names a connection and its private queues; no two live connections share one.
pub struct Identity(pub String);

/// Messages, until an error says why there will be no more.
pub type Inbox = BoxStream<'static, Result<Message, LinkError>>;

pub struct Message {
    pub body: Vec<u8>,
    /// How long its sender waits for an answer, if it said.
    pub patience: Option<Duration>,
    pub ack: Ack,
}

impl From<Vec<u8>> for Message {
    fn from(body: Vec<u8>) -> Self {
        Self { body, patience: None, ack: Ack::default() }
    }
}

/// A message's acknowledgement, unless that has been sent. Without it the broker gives the message to another listener
/// when this one goes.
#[derive(Default)]
pub struct Ack(pub Option<BoxFuture<'static, ()>>);

impl Ack {
    pub(super) fn is_due(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn send(&mut self) {
        if let Some(sending) = self.0.take() {
            tokio::spawn(sending);
        }
    }
}

pub trait Broker: Send + Sync {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>>;
}

pub struct Connected {
    pub link: Arc<dyn Link>,
    /// Ends with the connection.
    pub replies: Inbox,
}

/// One connection. It displays as the broker's address.
pub trait Link: fmt::Display + Send + Sync {
    fn reply_queue(&self) -> &str;

    /// Resolves when the broker has taken or refused the message.
    fn send<'a>(&'a self, outgoing: OutgoingMessage<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>>;

    /// Sends messages of one kind in order, and says what became of each.
    fn send_all<'a>(&'a self, messages: &'a [OutgoingMessage<'a>]) -> BoxFuture<'a, Result<Vec<Delivery>, LinkError>> {
        async move {
            let mut deliveries = Vec::new();
            for &outgoing in messages {
                deliveries.push(self.send(outgoing).await?);
            }
            Ok(deliveries)
        }
        .boxed()
    }

    /// Whether the target's queue is known to have handed all its messages to listeners.
    fn is_drained<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, bool> {
        async { false }.boxed()
    }

    /// Whether any connection consumes the target's queue.
    fn has_listener<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<bool, LinkError>> {
        async { Ok(false) }.boxed()
    }

    /// How many messages wait in the target's queue, if there is one.
    fn queue_length<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<u32, LinkError>> {
        async { Ok(0) }.boxed()
    }

    /// Makes the target's queue, so that what is sent to it waits there for a listener.
    fn declare<'a>(&'a self, _: &'a Target) -> BoxFuture<'a, Result<(), LinkError>> {
        async { Ok(()) }.boxed()
    }

    /// Declares and consumes a queue per target, for a listener that handles `workers` messages at once.
    fn listen<'a>(&'a self, targets: &'a [Target], workers: u16) -> BoxFuture<'a, Result<Inbox, LinkError>>;

    /// Resolves if another broker works and this one does not. It looks more often while `is_urgent` says so.
    fn watch<'a>(&'a self, _is_urgent: &'a (dyn Fn() -> bool + Sync)) -> BoxFuture<'a, LinkError> {
        std::future::pending().boxed()
    }

    /// Removes the private queues and says goodbye.
    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Clone, Copy)]
pub struct OutgoingMessage<'a> {
    pub route: Route<'a>,
    pub body: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Cast(&'a Target),
    /// The broker drops the call if it is still queued after this long.
    Call(&'a Target, Duration),
    /// To the named reply queue.
    Reply(&'a str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    Taken,
    /// A call or reply found no queue. Casts vanish without a word.
    NoQueue,
    Refused(Refusal),
}

/// Why a broker that works did not take a message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has {size} bytes, and the broker's max_message_size is {limit}")]
    TooLarge { size: usize, limit: usize },
    /// The other queues of a fanout have taken it.
    #[error("a queue rejected it, as a full one does under a reject-publish policy")]
    Rejected,
    #[error("{0}")]
    Forbidden(LinkError),
}
