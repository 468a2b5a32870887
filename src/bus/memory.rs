//! The broker of a process that runs alone.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::{Arc, Mutex},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::sync::mpsc;

use super::link::{Broker, Connected, Delivery, Identity, Inbox, Link, LinkError, OutgoingMessage, Route};
use crate::msgs::Target;

/// A sender waits while a listener is this far behind.
const BACKLOG: usize = 1024;

type Listener = mpsc::Sender<Vec<u8>>;

/// Listeners by queue name. A queue exists while it has one.
#[derive(Clone, Default)]
pub(super) struct Memory(Arc<Mutex<BTreeMap<String, VecDeque<Listener>>>>);

impl Memory {
    fn queues(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, VecDeque<Listener>>> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn subscribe(&self, names: impl IntoIterator<Item = String>) -> Inbox {
        let (listener, mut messages) = mpsc::channel(BACKLOG);
        for name in names {
            let mut queues = self.queues();
            let listeners = queues.entry(name).or_default();
            listeners.retain(|listener| !listener.is_closed());
            listeners.push_back(listener.clone());
        }
        stream::poll_fn(move |cx| messages.poll_recv(cx)).map(|body| Ok(body.into())).boxed()
    }

    fn recipients(&self, route: Route<'_>) -> Vec<Listener> {
        let name = match route {
            Route::Cast(target) | Route::Call(target, _) => target.to_string(),
            Route::Reply(queue) => queue.to_owned(),
        };
        let mut queues = self.queues();
        let Some(listeners) = queues.get_mut(&name) else { return Vec::new() };
        listeners.retain(|listener| !listener.is_closed());
        listeners.rotate_left(listeners.len().min(1));
        let wanted = if matches!(route, Route::Cast(Target::Fanout { .. })) { usize::MAX } else { 1 };
        listeners.iter().take(wanted).cloned().collect()
    }
}

impl Broker for Memory {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>> {
        let reply_queue = format!("reply_{}", identity.0);
        let replies = self.subscribe([reply_queue.clone()]);
        let link = Arc::new(MemoryLink { broker: self.clone(), reply_queue });
        async { Ok(Connected { link, replies }) }.boxed()
    }
}

struct MemoryLink {
    broker: Memory,
    reply_queue: String,
}

impl Link for MemoryLink {
    fn reply_queue(&self) -> &str {
        &self.reply_queue
    }

    fn send<'a>(&'a self, outgoing: OutgoingMessage<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>> {
        // Running out of tokio's budget would let a later message overtake this one.
        tokio::task::unconstrained(async move {
            let mut taken = matches!(outgoing.route, Route::Cast(_));
            for listener in self.broker.recipients(outgoing.route) {
                taken |= listener.send(outgoing.body.to_vec()).await.is_ok();
            }
            Ok(if taken { Delivery::Taken } else { Delivery::NoQueue })
        })
        .boxed()
    }

    fn listen<'a>(&'a self, targets: &'a [Target], _prefetch: u16) -> BoxFuture<'a, Result<Inbox, LinkError>> {
        async { Ok(self.broker.subscribe(targets.iter().map(Target::to_string))) }.boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        async {}.boxed()
    }
}

impl fmt::Display for MemoryLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the in-memory bus")
    }
}
