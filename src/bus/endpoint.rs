//! What a role answers on a topic, and the loop that answers it.

use std::{
    collections::{BTreeMap, VecDeque},
    future::Future,
    panic::AssertUnwindSafe,
    pin::pin,
    rc::Rc,
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use isospin_oslo::messaging::{Reply, ReplyTo, Request};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, debug, info_span, warn};

use super::{
    Bus,
    link::{Inbox, LinkError},
};
use crate::msgs::{Failure, Method, Target, Version};

const PING: &str = "oslo_rpc_server_ping";
/// A publisher repeats a message whose confirmation it missed; this many ids are kept to notice that.
const RECENT_IDS: usize = 64;

type Outcome = Result<Box<RawValue>, Failure>;
type Handler = Rc<dyn Fn(&RawValue) -> LocalBoxFuture<'static, Outcome>>;
type StampCheck = Rc<dyn Fn(&RawValue) -> bool>;

/// The methods of one topic.
#[derive(Clone)]
pub(crate) struct Endpoint {
    name: String,
    /// Unless empty, the only things listened to.
    fanouts: Vec<String>,
    workers: usize,
    version: Version,
    handlers: BTreeMap<&'static str, Handler>,
    admits: StampCheck,
}

impl Endpoint {
    /// Takes what is sent to any listener of `topic`, to the one on this host, and to all.
    pub(crate) fn new(topic: impl Into<String>) -> Self {
        Self {
            name: topic.into(),
            fanouts: Vec::new(),
            workers: 1,
            version: Version(1, 0),
            handlers: BTreeMap::new(),
            admits: Rc::new(|_| true),
        }
    }

    /// Takes only what is sent to all listeners of `topics`, and so leaves no queue behind on the broker.
    pub(crate) fn fanouts(name: impl Into<String>, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { fanouts: topics.into_iter().map(Into::into).collect(), ..Self::new(name) }
    }

    /// How many requests are handled at once. With the default of one, they are handled in order.
    pub(crate) fn workers(self, workers: usize) -> Self {
        Self { workers: workers.max(1), ..self }
    }

    /// Accepts requests up to `version`, where peers stamp a newer one than any of our methods has.
    pub(crate) fn version(self, version: Version) -> Self {
        Self { version: self.version.max(version), ..self }
    }

    /// Drops the casts that have a stamp which `admits` refuses.
    pub(crate) fn admitting(self, admits: impl Fn(&RawValue) -> bool + 'static) -> Self {
        Self { admits: Rc::new(admits), ..self }
    }

    pub(crate) fn on<M: Method, F>(mut self, handler: impl Fn(M) -> F + 'static) -> Self
    where
        F: Future<Output = Result<M::Reply, Failure>> + 'static,
    {
        let handle = move |args: &RawValue| {
            let work = serde_json::from_str(args.get()).map(&handler);
            async move {
                let work =
                    work.map_err(|error| Failure::bad_arguments(format!("bad arguments to {}: {error}", M::NAME)));
                to_raw_value(&work?.await?).map_err(Failure::internal)
            }
            .boxed_local()
        };
        self.handlers.insert(M::NAME, Rc::new(handle));
        self.version(M::VERSION)
    }

    /// [`on`](Self::on) for a cast whose handling cannot wait or fail.
    pub(crate) fn on_cast<M: Method<Reply = ()>>(self, handler: impl Fn(M) + 'static) -> Self {
        self.on(move |method| {
            handler(method);
            async { Ok(()) }
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Declares the queues on the present connection. Whatever is sent from now on will be served.
    pub(crate) async fn subscribe(&self, bus: &Bus) -> Result<Subscription, LinkError> {
        let transport = &bus.0.transport;
        let targets = if self.fanouts.is_empty() {
            vec![Target::any(&self.name), Target::host(&self.name, &transport.host), Target::fanout(&self.name)]
        } else {
            self.fanouts.iter().map(Target::fanout).collect()
        };
        let line = bus.0.line.borrow().clone()?;
        let prefetch = u16::try_from(self.workers).unwrap_or(u16::MAX);
        let inbox = timeout(transport.first_timeout, line.link.listen(&targets, prefetch)).await;
        let inbox = inbox.map_err(|_| LinkError(format!("{} did not declare the queues in time", line.link)))??;
        Ok(Subscription { endpoint: self.clone(), bus: bus.clone(), inbox })
    }

    async fn dispatch(&self, request: &Request, transport: &super::Transport) -> Outcome {
        let Request { method, version, namespace, args, .. } = request;
        if method == PING && transport.answers_ping {
            return to_raw_value("pong").map_err(Failure::internal);
        }
        if namespace.is_some() || !self.version.serves(*version) {
            return Err(Failure::unsupported_version(method, *version));
        }
        let handler = self.handlers.get(method.as_str()).ok_or_else(|| Failure::no_such_method(method))?;
        // One request must not cost the others their consumer, or keep a worker after every caller has given up.
        let work = AssertUnwindSafe(async { handler(args).await }).catch_unwind();
        match timeout(transport.longest_timeout, work).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Failure::internal(format!("{method} panicked"))),
            Err(_) => Err(Failure::internal(format!("{method} did not finish within rpc_response_max_timeout"))),
        }
    }

    async fn answer(&self, request: Request, bus: &Bus) {
        let started = Instant::now();
        let mut work = pin!(self.dispatch(&request, &bus.0.transport));
        let outcome = loop {
            let Some(ReplyTo { queue, msg_id, monitor: Some(period) }) = &request.reply_to else { break work.await };
            match timeout(*period / 2, &mut work).await {
                Ok(outcome) => break outcome,
                Err(_) => bus.reply(queue.clone(), &Reply::still_working(msg_id)),
            }
        };
        match &outcome {
            Ok(_) => debug!("handled {} in {:?}", request.method, started.elapsed()),
            Err(failure) => warn!("refused {:?}: {failure}", request.method),
        }
        conclude(bus, request.reply_to.clone(), outcome);
    }
}

fn conclude(bus: &Bus, caller: Option<ReplyTo>, outcome: Outcome) {
    if let Some(ReplyTo { queue, msg_id, .. }) = caller {
        bus.reply(queue, &Reply { msg_id, outcome: outcome.map(Some), ending: true });
    }
}

/// An endpoint whose queues are declared.
pub(crate) struct Subscription {
    endpoint: Endpoint,
    bus: Bus,
    inbox: Inbox,
}

impl Subscription {
    /// Handles requests until the queues or the connection are lost.
    pub(crate) async fn serve(self) -> LinkError {
        let Self { endpoint, bus, mut inbox } = self;
        let mut recent = VecDeque::with_capacity(RECENT_IDS);
        let mut working = FuturesUnordered::new();
        loop {
            let body = tokio::select! {
                biased;
                Some(()) = working.next() => continue,
                body = inbox.next(), if working.len() < endpoint.workers => body,
            };
            match body
                .unwrap_or_else(|| Err(LinkError("the queues were closed".to_owned())))
                .map(|body| Request::decode(&body))
            {
                Ok(Ok(request)) if is_repeat(&mut recent, &request) => {
                    debug!("dropped a repeated {:?}", request.method)
                }
                Ok(Ok(request)) if request.stamp.as_deref().is_some_and(|stamp| !(endpoint.admits)(stamp)) => {
                    debug!("dropped a {:?} from before a restore of the database", request.method)
                }
                Ok(Ok(request)) => {
                    let span = info_span!("rpc", request_id = request.request_id.as_deref());
                    working.push(endpoint.answer(request, &bus).instrument(span));
                }
                Ok(Err(malformed)) => {
                    warn!("dropped a malformed message on {}: {malformed}", endpoint.name);
                    conclude(&bus, malformed.reply_to.clone(), Err(Failure::bad_arguments(malformed)));
                }
                Err(reason) => return reason,
            }
        }
    }
}

fn is_repeat(recent: &mut VecDeque<String>, request: &Request) -> bool {
    let Some(id) = &request.unique_id else { return false };
    if recent.contains(id) {
        return true;
    }
    recent.truncate(RECENT_IDS - 1);
    recent.push_front(id.clone());
    false
}
