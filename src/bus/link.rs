//! What a transport has to provide: moving bytes to and from named queues.

use std::{fmt, sync::Arc, time::Duration};

use futures::{future::BoxFuture, stream::BoxStream};

use crate::msgs::Target;

/// Why a connection or a subscription cannot be had, or has ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LinkError(pub(crate) String);

/// Names a connection and its private queues; no two live connections share one.
pub(crate) struct Identity(pub String);

/// Message bodies, until an error says why there will be no more.
pub(crate) type Inbox = BoxStream<'static, Result<Vec<u8>, LinkError>>;

pub(crate) trait Broker: Send + Sync {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>>;
}

pub(crate) struct Connected {
    pub link: Arc<dyn Link>,
    /// Ends with the connection.
    pub replies: Inbox,
}

/// One connection. It displays as the broker's address.
pub(crate) trait Link: fmt::Display + Send + Sync {
    fn reply_queue(&self) -> &str;

    /// Resolves when the broker has taken the parcel. Parcels of one kind leave in the order of their first polls.
    fn send<'a>(&'a self, parcel: Parcel<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>>;

    /// Declares and consumes a queue per target, taking up to `prefetch` messages ahead from each.
    fn listen<'a>(&'a self, targets: &'a [Target], prefetch: u16) -> BoxFuture<'a, Result<Inbox, LinkError>>;

    /// Removes the private queues and says goodbye.
    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Clone, Copy)]
pub(crate) struct Parcel<'a> {
    pub route: Route<'a>,
    pub body: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    Cast(&'a Target),
    /// The broker drops the call if it is still queued after this long.
    Call(&'a Target, Duration),
    /// To the named reply queue.
    Reply(&'a str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Taken,
    /// A call or reply found no queue. Casts vanish without a word.
    NoQueue,
}
