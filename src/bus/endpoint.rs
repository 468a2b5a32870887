//! What a role answers on a topic.

use std::{collections::BTreeMap, future::Future, rc::Rc};

use futures::{FutureExt, future::LocalBoxFuture};
use isospin_oslo::messaging::Request;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::timeout;

use super::{offload::off_arbiter, transport::Transport};
use crate::msgs::{Failure, Method, Target, Version};

const PING: &str = "oslo_rpc_server_ping";

/// A method's result as JSON.
pub(super) type Outcome = Result<Box<RawValue>, Failure>;
type Handler = Rc<dyn Fn(Request) -> LocalBoxFuture<'static, Outcome>>;
type StampCheck = Rc<dyn Fn(&str, &RawValue) -> bool>;

/// The methods of one topic.
#[derive(Clone)]
pub(crate) struct Endpoint {
    name: String,
    /// Unless empty, the only things listened to.
    fanouts: Vec<String>,
    hears_own_fanout: bool,
    pub(super) workers: usize,
    version: Version,
    /// Of all its methods.
    namespace: Option<&'static str>,
    handlers: BTreeMap<&'static str, Handler>,
    pub(super) admits: StampCheck,
    pub(super) passes_panics_on: bool,
}

impl Endpoint {
    /// Takes what is sent to any listener of `topic`, to the one on this host, and to all.
    pub(crate) fn new(topic: impl Into<String>) -> Self {
        Self {
            name: topic.into(),
            fanouts: Vec::new(),
            hears_own_fanout: true,
            workers: 1,
            version: Version(1, 0),
            namespace: None,
            handlers: BTreeMap::new(),
            admits: Rc::new(|_, _| true),
            passes_panics_on: false,
        }
    }

    /// Takes only what is sent to all listeners of `topics`, and so leaves no queue behind on the broker.
    pub(crate) fn fanouts(name: impl Into<String>, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { fanouts: topics.into_iter().map(Into::into).collect(), ..Self::new(name) }
    }

    /// For a topic on which nobody sends to all listeners. When a cluster loses a node, a fanout's stream is the last
    /// queue to work again, and calls would wait for it.
    pub(crate) fn without_fanout(self) -> Self {
        Self { hears_own_fanout: false, ..self }
    }

    /// How many requests are handled at once. With the default of one, they are handled in order.
    pub(crate) fn workers(self, workers: usize) -> Self {
        Self { workers: workers.max(1), ..self }
    }

    /// Accepts requests up to `version`, where peers stamp a newer one than any of our methods has.
    pub(crate) fn version(self, version: Version) -> Self {
        Self { version: self.version.max(version), ..self }
    }

    /// Drops the casts whose method and stamp `admits` refuses.
    pub(crate) fn admitting(self, admits: impl Fn(&str, &RawValue) -> bool + 'static) -> Self {
        Self { admits: Rc::new(admits), ..self }
    }

    /// A handler's panic crashes the consumer, for a role that must then pull what the message would have told it.
    /// Otherwise only that request fails.
    pub(crate) fn passing_panics_on(self) -> Self {
        Self { passes_panics_on: true, ..self }
    }

    pub(crate) fn on<M: Method, F>(self, handler: impl Fn(M) -> F + 'static) -> Self
    where
        F: Future<Output = Result<M::Reply, Failure>> + 'static,
    {
        self.on_encoded(move |method: M, _| {
            handler(method).map(|reply| to_raw_value(&reply?).map_err(Failure::internal))
        })
    }

    /// [`on`](Self::on) for a handler that encodes its reply itself, away from the arbiter. It is also given the id that
    /// all copies of the request have, for a request may be handled again when a listener dies or stalls.
    pub(crate) fn on_encoded<M: Method, F>(mut self, handler: impl Fn(M, Option<String>) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Box<RawValue>, Failure>> + 'static,
    {
        let handler = Rc::new(handler);
        let handle = move |Request { args, unique_id, .. }: Request| {
            let handler = handler.clone();
            async move {
                let method = off_arbiter(args.get().len(), move || serde_json::from_str::<M>(args.get())).await;
                let method =
                    method.map_err(|error| Failure::bad_arguments(format!("bad arguments to {}: {error}", M::NAME)))?;
                handler(method, unique_id).await
            }
            .boxed_local()
        };
        self.handlers.insert(M::NAME, Rc::new(handle));
        self.namespace = M::NAMESPACE;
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

    /// What it listens to on `host`.
    pub(super) fn targets(&self, host: &str) -> Vec<Target> {
        if self.fanouts.is_empty() {
            let mut targets = vec![Target::any(&self.name), Target::host(&self.name, host)];
            targets.extend(self.hears_own_fanout.then(|| Target::fanout(&self.name)));
            targets
        } else {
            self.fanouts.iter().map(Target::fanout).collect()
        }
    }

    pub(super) async fn dispatch(&self, request: Request, transport: &Transport) -> Outcome {
        let (method, version) = (request.method.clone(), request.version);
        if method == PING && transport.answers_ping {
            return to_raw_value("pong").map_err(Failure::internal);
        }
        if request.namespace.as_deref() != self.namespace || !self.version.serves(version) {
            return Err(Failure::unsupported_version(&method, version));
        }
        let handler = self.handlers.get(method.as_str()).ok_or_else(|| Failure::no_such_method(&method))?;
        // A request must not keep a worker after every caller has given up.
        match timeout(transport.longest_timeout, handler(request)).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Failure::internal(format!("{method} did not finish within rpc_response_max_timeout"))),
        }
    }
}
