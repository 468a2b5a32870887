//! Calls and casts, over whichever connection the role has at the moment.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use isospin_oslo::messaging::{ReplyTo, Request};
use isospin_supervision::Backoff;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};
use tracing::info;

use super::{
    connection::{Progress, SharedConnection},
    error::RpcError,
    link::{Delivery, Identity, LinkError, OutgoingMessage, Refusal, Route},
    offload::off_arbiter,
    transport::Transport,
};
use crate::{
    msgs::{Method, Notification, Target, topics},
    settings::Role,
    telemetry::metrics,
};

/// Replies that may wait for their callers' queues to come back.
pub(super) const WAITING_REPLIES: usize = 1024;
/// How often an isospin caller hears of a call that takes longer.
pub(super) const STILL_WORKING_EVERY: Duration = Duration::from_millis(500);
const AWAIT_QUEUE: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// An isospin server that has a call and says nothing of it for this long is frozen or cut off.
const SILENCE: Duration = STILL_WORKING_EVERY.saturating_mul(3);
/// The broker goes on giving such a server its share of calls for minutes. For that long, a call of which nothing has been
/// heard is sent again sooner.
const WARY_FOR: Duration = Duration::from_secs(180);
const WARY_SILENCE: Duration = STILL_WORKING_EVERY.saturating_add(Duration::from_millis(150));
/// How often one call is sent again after a silence. A copy may go to the same server.
const RESENDS: usize = 6;

/// A role's handle on the bus, which outlives its connections. Everything waits for one within its deadline.
#[derive(Clone)]
pub(crate) struct Bus(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub transport: Transport,
    pub identity: Identity,
    /// Whether new ports wait for what this role is sent unasked.
    pub listens_urgently: bool,
    pub connection: watch::Sender<Result<Arc<SharedConnection>, LinkError>>,
    /// Held while waiting for `connection`, which would wake several waiters in a random order.
    next_in_line: tokio::sync::Mutex<()>,
    unheard: watch::Sender<BTreeSet<String>>,
    /// The methods that have timed out, and how long each may take now.
    slow: Mutex<HashMap<&'static str, Duration>>,
    /// The last answer came from isospin, whose servers say that they still work on a call, and bear its repetition.
    isospin_answers: AtomicBool,
    /// When a call last met with the whole of [`SILENCE`], or a broker fell silent.
    last_silence: Mutex<Option<Instant>>,
    pub waiting_replies: Semaphore,
}

impl Bus {
    pub(super) fn new(transport: Transport, identity: Identity, listens_urgently: bool) -> Self {
        Self(Arc::new(Shared {
            transport,
            identity,
            listens_urgently,
            connection: watch::Sender::new(Err(LinkError("not connected yet".to_owned()))),
            next_in_line: tokio::sync::Mutex::default(),
            unheard: watch::Sender::default(),
            slow: Mutex::default(),
            isospin_answers: AtomicBool::new(false),
            last_silence: Mutex::default(),
            waiting_replies: Semaphore::new(WAITING_REPLIES),
        }))
    }

    /// Why there is no connection, if there is none.
    pub(crate) fn outage(&self) -> Option<String> {
        self.0.connection.borrow().as_ref().err().map(|error| RpcError::Disconnected(error.clone()).to_string())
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
        let mut request = Request::new(M::NAME, M::VERSION, Notification::new(target.clone(), method).args);
        request.namespace = M::NAMESPACE.map(str::to_owned);
        let started = Instant::now();
        let result = self.exchange(target, request, patience).await;
        metrics::rpc_call_ended(M::NAME, started.elapsed());
        let result = result?;
        off_arbiter(result.len(), move || serde_json::from_slice::<M::Reply>(&result))
            .await
            .map_err(|error| RpcError::BadReply { method: M::NAME, reason: error.to_string() })
    }

    /// Answers with the result's JSON text.
    async fn exchange(&self, target: &Target, mut request: Request, patience: Duration) -> Result<Vec<u8>, RpcError> {
        let mut deadline = Instant::now() + patience;
        let connection = self.connection(deadline).await?;
        let mut call = connection.expect_reply();
        let queue = connection.link.reply_queue().to_owned();
        request.reply_to = Some(ReplyTo { queue, msg_id: call.msg_id().to_owned(), monitor: None });
        request.takes_parts = true;
        let method = request.method.clone();
        let body = off_arbiter(request.args.get().len(), move || request.encode()).await;
        let late = || RpcError::Timeout { method: method.clone(), after: patience };

        timeout_at(deadline, send_call(&connection, target, &method, &body, deadline)).await.map_err(|_| late())??;
        let (mut resends, mut heard) = (0, false);
        loop {
            let may_resend = resends < RESENDS && self.0.isospin_answers.load(Ordering::Relaxed);
            let is_wary = !heard && self.last_silence().is_some_and(|at| at.elapsed() < WARY_FOR);
            let silence = if is_wary { WARY_SILENCE } else { SILENCE };
            let until = if may_resend { deadline.min(Instant::now() + silence) } else { deadline };
            match timeout_at(until, call.progress()).await {
                Ok(progress) => match progress? {
                    Progress::StillWorking => heard = true,
                    Progress::Part => (heard, deadline) = (true, Instant::now() + patience),
                    Progress::Answered { result, by_isospin } => {
                        self.0.isospin_answers.store(by_isospin, Ordering::Relaxed);
                        return Ok(result);
                    }
                },
                Err(_) if until == deadline => return Err(late()),
                // A call that may still be queued is not sent again, which would add to the load of busy servers.
                Err(_)
                    if timeout_at(deadline, connection.link.is_drained(target)).await != Ok(true)
                        || call.has_news() => {}
                Err(_) => {
                    info!("the server that took {method} has fallen silent, so the call is sent again");
                    if !is_wary {
                        self.expect_silence();
                    }
                    (resends, heard) = (resends + 1, false);
                    let sending = send_call(&connection, target, &method, &body, deadline);
                    timeout_at(deadline, sending).await.map_err(|_| late())??;
                }
            }
        }
    }

    pub(crate) async fn cast<M: Method>(&self, target: &Target, method: &M) -> Result<(), RpcError> {
        match self.publish(&[Notification::new(target.clone(), method)]).await?.pop().flatten() {
            Some(refusal) => Err(RpcError::Refused { method: M::NAME.to_owned(), refusal }),
            None => Ok(()),
        }
    }

    /// Casts in order, whether or not anything listens. Says of each why the broker refused it, if it did. This encodes
    /// on the caller's thread.
    pub(crate) async fn publish(&self, notifications: &[Notification]) -> Result<Vec<Option<Refusal>>, RpcError> {
        let Some(first) = notifications.first() else { return Ok(Vec::new()) };
        let encode = |Notification { method, version, args, request_id, stamp, .. }: &Notification| {
            let mut request = Request::new(method, *version, args.clone());
            request.request_id = request_id.clone().or(request.request_id);
            request.stamp = stamp.clone();
            request.encode()
        };
        let bodies: Vec<_> = notifications.iter().map(encode).collect();
        let messages = notifications
            .iter()
            .zip(&bodies)
            .map(|(it, body)| OutgoingMessage { route: Route::Cast(&it.target), body });
        let messages: Vec<_> = messages.collect();
        let after = self.0.transport.first_timeout;
        let deadline = Instant::now() + after;
        let connection = self.connection(deadline).await?;
        let sent = timeout_at(deadline, connection.send_all(&messages)).await;
        let sent = sent.map_err(|_| RpcError::Timeout { method: first.method.clone(), after })?;
        let refusal = |delivery| if let Delivery::Refused(refusal) = delivery { Some(refusal) } else { None };
        Ok(sent.map_err(RpcError::Disconnected)?.into_iter().map(refusal).collect())
    }

    pub(super) async fn connection(&self, deadline: Instant) -> Result<Arc<SharedConnection>, RpcError> {
        let mut connection = self.0.connection.subscribe();
        if connection.borrow().is_err() {
            let connected = async {
                let _turn = self.0.next_in_line.lock().await;
                drop(connection.wait_for(Result::is_ok).await);
            };
            // On a timeout the value below is the reason.
            let _ = timeout_at(deadline, connected).await;
        }
        connection.borrow().clone().map_err(RpcError::Disconnected)
    }

    pub(super) fn expect_silence(&self) {
        *self.last_silence() = Some(Instant::now());
    }

    fn last_silence(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.last_silence.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn slow(&self) -> MutexGuard<'_, HashMap<&'static str, Duration>> {
        self.0.slow.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// After a broker restart the queue is missing until its listener is back. The call would vanish, so it waits for that.
async fn send_call(
    connection: &SharedConnection,
    target: &Target,
    method: &str,
    body: &[u8],
    deadline: Instant,
) -> Result<(), RpcError> {
    for attempt in 0.. {
        let route = Route::Call(target, deadline.saturating_duration_since(Instant::now()));
        let pause = match connection.send(OutgoingMessage { route, body }).await.map_err(RpcError::Disconnected)? {
            Delivery::Taken => return Ok(()),
            Delivery::Refused(refusal) => return Err(RpcError::Refused { method: method.to_owned(), refusal }),
            Delivery::NoQueue => AWAIT_QUEUE.delay(attempt),
        };
        if Instant::now() + pause * 2 >= deadline {
            break;
        }
        tokio::time::sleep(pause).await;
    }
    Err(RpcError::NoListener(target.clone()))
}

impl Transport {
    /// The bus of an agent role, of which a host runs one at most.
    pub(crate) fn agent_bus(&self, role: &str) -> Bus {
        // The DHCP agent hears of a new port by a cast. The OVS agent sees its device, and calls.
        Bus::new(self.clone(), Identity(format!("{}:isospin-{role}", self.host)), role == Role::Dhcp.as_str())
    }

    /// The bus of a server, of which a host may run several.
    pub(crate) fn server_bus(&self) -> Bus {
        Bus::new(self.clone(), Identity(format!("{}:isospin-server:{:08x}", self.host, fastrand::u32(..))), true)
    }
}
