//! Calls, casts and replies, over whichever connection the role has at the moment.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use isospin_oslo::messaging::{Reply, ReplyTo, Request};
use isospin_supervision::Backoff;
use serde_json::value::RawValue;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout, timeout_at},
};
use tracing::{debug, warn};

use super::{
    Transport,
    link::{Delivery, Identity, LinkError, Parcel, Route},
    session::Line,
};
use crate::{
    msgs::{Failure, Method, Notification, Target, topics},
    telemetry::metrics,
};

/// Replies that may wait for their callers' queues to come back.
const WAITING_REPLIES: usize = 1024;
const AWAIT_QUEUE: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum RpcError {
    #[error("the message broker is unreachable: {0}")]
    Disconnected(LinkError),
    #[error("nothing listens on {0}")]
    NoListener(Target),
    #[error("{method} got no answer within {} s", after.as_secs_f32())]
    Timeout { method: String, after: Duration },
    #[error(transparent)]
    Remote(Failure),
    #[error("the answer to {method} cannot be read: {reason}")]
    BadReply { method: &'static str, reason: String },
}

impl RpcError {
    /// A random pause to add before the next attempt. Calls that were made together also time out together, and a
    /// back-off that is short beside the timeout would send them back together.
    pub(crate) fn scatter(&self) -> Duration {
        match self {
            Self::Timeout { after, .. } => after.mul_f64(fastrand::f64() / 4.0),
            _ => Duration::ZERO,
        }
    }

    /// Whether the other side raised this Python exception.
    pub(crate) fn is(&self, class: &str) -> bool {
        matches!(self, Self::Remote(failure) if failure.class == class)
    }
}

/// A role's handle on the bus, which outlives its connections. Everything waits for one within its deadline.
#[derive(Clone)]
pub(crate) struct Bus(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub transport: Transport,
    pub identity: Identity,
    pub line: watch::Sender<Result<Arc<Line>, LinkError>>,
    /// Held while waiting for `line`, which would wake several waiters in a random order.
    next_in_line: tokio::sync::Mutex<()>,
    unheard: watch::Sender<BTreeSet<String>>,
    /// The methods that have timed out, and how long each may take now.
    slow: Mutex<HashMap<&'static str, Duration>>,
    waiting_replies: Arc<Semaphore>,
}

impl Bus {
    pub(super) fn new(transport: Transport, identity: Identity) -> Self {
        Self(Arc::new(Shared {
            transport,
            identity,
            line: watch::Sender::new(Err(LinkError("not connected yet".to_owned()))),
            next_in_line: tokio::sync::Mutex::default(),
            unheard: watch::Sender::default(),
            slow: Mutex::default(),
            waiting_replies: Arc::new(Semaphore::new(WAITING_REPLIES)),
        }))
    }

    /// Why there is no connection, if there is none.
    pub(crate) fn outage(&self) -> Option<String> {
        self.0.line.borrow().as_ref().err().map(|error| RpcError::Disconnected(error.clone()).to_string())
    }

    /// The endpoints that have no subscription, and so miss messages. Their consumers keep this up to date.
    pub(crate) fn unheard(&self) -> &watch::Sender<BTreeSet<String>> {
        &self.0.unheard
    }

    /// Calls the server's main topic.
    pub(crate) async fn call_server<M: Method>(&self, method: &M) -> Result<M::Reply, RpcError> {
        self.call(&Target::any(topics::PLUGIN), method).await
    }

    /// Waits for `rpc_response_timeout`, and twice as long each time that this method has not been answered, up to
    /// `rpc_response_max_timeout`. Trying again is the caller's job.
    pub(crate) async fn call<M: Method>(&self, target: &Target, method: &M) -> Result<M::Reply, RpcError> {
        let Transport { first_timeout, longest_timeout, .. } = self.0.transport;
        let patience = self.slow().get(M::NAME).copied().unwrap_or(first_timeout);
        let started = Instant::now();
        let outcome = self.call_within(target, method, patience).await;
        if matches!(outcome, Err(RpcError::Timeout { .. })) {
            self.slow().insert(M::NAME, patience.saturating_mul(2).min(longest_timeout));
        } else if outcome.is_ok() && started.elapsed() < first_timeout / 2 {
            self.slow().remove(M::NAME);
        }
        outcome
    }

    pub(crate) async fn call_within<M: Method>(
        &self,
        target: &Target,
        method: &M,
        patience: Duration,
    ) -> Result<M::Reply, RpcError> {
        let request = Request::new(M::NAME, M::VERSION, Notification::new(target.clone(), method).args);
        let started = Instant::now();
        let result = self.exchange(target, request, patience).await;
        metrics::rpc_call_ended(M::NAME, started.elapsed());
        serde_json::from_str(result?.as_deref().map_or("null", RawValue::get))
            .map_err(|error| RpcError::BadReply { method: M::NAME, reason: error.to_string() })
    }

    async fn exchange(
        &self,
        target: &Target,
        mut request: Request,
        patience: Duration,
    ) -> Result<Option<Box<RawValue>>, RpcError> {
        let deadline = Instant::now() + patience;
        let line = self.line(deadline).await?;
        let mut call = line.expect_reply();
        let queue = line.link.reply_queue().to_owned();
        request.reply_to = Some(ReplyTo { queue, msg_id: call.msg_id().to_owned(), monitor: None });
        let body = request.encode();
        let late = || RpcError::Timeout { method: request.method.clone(), after: patience };

        // After a broker restart the queue is missing until its listener is back. Without this the call would vanish.
        for attempt in 0.. {
            let route = Route::Call(target, deadline.saturating_duration_since(Instant::now()));
            let sent = timeout_at(deadline, line.send(Parcel { route, body: &body })).await.map_err(|_| late())?;
            if sent.map_err(RpcError::Disconnected)? == Delivery::Taken {
                break;
            }
            let pause = AWAIT_QUEUE.delay(attempt);
            if Instant::now() + pause * 2 >= deadline {
                return Err(RpcError::NoListener(target.clone()));
            }
            tokio::time::sleep(pause).await;
        }
        timeout_at(deadline, call.outcome()).await.map_err(|_| late())?
    }

    pub(crate) async fn cast<M: Method>(&self, target: &Target, method: &M) -> Result<(), RpcError> {
        self.publish(&Notification::new(target.clone(), method)).await
    }

    /// Casts, and resolves when the broker has taken the message, whether or not anything listens. Several in flight
    /// leave in the order in which they were first polled.
    pub(crate) async fn publish(&self, notification: &Notification) -> Result<(), RpcError> {
        let Notification { target, method, version, args, request_id, stamp } = notification;
        let mut request = Request::new(method, *version, args.clone());
        request.request_id = request_id.clone().or(request.request_id);
        request.stamp = stamp.clone();
        let after = self.0.transport.first_timeout;
        let deadline = Instant::now() + after;
        let line = self.line(deadline).await?;
        let sent =
            timeout_at(deadline, line.send(Parcel { route: Route::Cast(target), body: &request.encode() })).await;
        sent.map_err(|_| RpcError::Timeout { method: method.clone(), after })?.map(drop).map_err(RpcError::Disconnected)
    }

    /// Answers in the background, so that a caller that has gone holds up nobody.
    pub(super) fn reply(&self, queue: String, reply: &Reply) {
        let (bus, body) = (self.clone(), reply.encode());
        tokio::spawn(async move {
            if timeout(bus.0.transport.first_timeout, bus.deliver(&queue, &body)).await != Ok(Delivery::Taken) {
                warn!("dropped a reply to {queue:?}, whose owner has gone");
            }
        });
    }

    /// A stock caller keeps waiting while it reconnects and declares its queue again, so a reply is worth repeating.
    async fn deliver(&self, queue: &str, body: &[u8]) -> Delivery {
        let deadline = Instant::now() + self.0.transport.first_timeout;
        let mut place = None;
        for attempt in 0.. {
            let Ok(line) = self.line(deadline).await else { break };
            match line.send(Parcel { route: Route::Reply(queue), body }).await {
                Ok(Delivery::Taken) => return Delivery::Taken,
                outcome => debug!("a reply to {queue:?} was not taken: {outcome:?}"),
            }
            place = place.or_else(|| self.0.waiting_replies.clone().try_acquire_owned().ok());
            if place.is_none() {
                break;
            }
            tokio::time::sleep(Backoff::REMOTE.delay(attempt)).await;
        }
        Delivery::NoQueue
    }

    pub(super) async fn line(&self, deadline: Instant) -> Result<Arc<Line>, RpcError> {
        let mut line = self.0.line.subscribe();
        if line.borrow().is_err() {
            let connected = async {
                let _turn = self.0.next_in_line.lock().await;
                drop(line.wait_for(Result::is_ok).await);
            };
            // On a timeout the value below is the reason.
            let _ = timeout_at(deadline, connected).await;
        }
        line.borrow().clone().map_err(RpcError::Disconnected)
    }

    fn slow(&self) -> MutexGuard<'_, HashMap<&'static str, Duration>> {
        self.0.slow.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}
