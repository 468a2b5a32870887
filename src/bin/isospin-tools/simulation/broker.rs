//! A broker that loses, repeats, delays and reorders messages, and cuts connections.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use isospin_oslo::messaging::Request;
use serde_json::value::to_raw_value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use isospin::{
    bus::link::{Broker, Connected, Delivery, Identity, Inbox, Link, LinkError, OutgoingMessage, Route},
    msgs::{Method, Notification, Target, history::History},
};

/// What happens to each message.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Weather {
    pub lost_percent: u8,
    pub repeated_percent: u8,
    pub longest_delay: Duration,
}

/// A request that has reached the server's queue.
#[derive(Clone)]
pub(super) struct Call {
    pub body: Vec<u8>,
    /// The broker drops it if the server has not taken it by then.
    pub expires: Instant,
}

type Queue = mpsc::UnboundedSender<Result<Vec<u8>, LinkError>>;

#[derive(Clone)]
pub(super) struct FaultyBroker(Arc<Mutex<State>>);

struct State {
    /// Whether a cast can vanish, or overtake one that has no revision, without the agent having cause to suspect it.
    careless: bool,
    weather: Weather,
    reachable: bool,
    /// By reply queue.
    connections: BTreeMap<String, Queue>,
    listeners: BTreeMap<Target, Vec<Queue>>,
    opened: u64,
    last_in_order: Instant,
    /// Goes on every cast.
    stamp: History,
    server: mpsc::UnboundedSender<Call>,
}

impl FaultyBroker {
    /// With the server's queue.
    pub(super) fn new(careless: bool) -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (server, calls) = mpsc::unbounded_channel();
        let (weather, connections, listeners, opened, stamp) = Default::default();
        let last_in_order = Instant::now();
        let state =
            State { careless, weather, reachable: true, connections, listeners, opened, last_in_order, stamp, server };
        (Self(Arc::new(Mutex::new(state))), calls)
    }

    pub(super) fn set_weather(&self, weather: Weather) {
        self.state().weather = weather;
    }

    pub(super) fn set_stamp(&self, stamp: &History) {
        self.state().stamp = stamp.clone();
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.state().reachable
    }

    pub(super) fn set_reachable(&self, reachable: bool) {
        self.state().reachable = reachable;
        if !reachable {
            self.cut();
        }
    }

    /// Ends every connection.
    pub(super) fn cut(&self) {
        let mut state = self.state();
        let (connections, listeners) = (std::mem::take(&mut state.connections), std::mem::take(&mut state.listeners));
        for queue in connections.values().chain(listeners.values().flatten()) {
            end(queue, "the connection was cut");
        }
    }

    /// Deletes the queues of one of the topics that are listened to.
    pub(super) fn delete_queue(&self, choice: usize) {
        let listeners = &mut self.state().listeners;
        let target = listeners.keys().nth(choice % listeners.len().max(1)).cloned();
        let queues = target.and_then(|target| listeners.remove(&target));
        for queue in queues.iter().flatten() {
            end(queue, "the queue was deleted");
        }
    }

    /// `in_order` is for the casts that carry no revision, which a server sends in the order that they became true.
    pub(super) fn cast<M: Method>(&self, target: Target, method: &M, in_order: bool) {
        let mut state = self.state();
        let Some(queues) = state.listeners.get_mut(&target) else { return };
        queues.retain(|queue| !queue.is_closed());
        let queues = queues.clone();
        let request = Request::new(M::NAME, M::VERSION, Notification::new(target, method).args);
        let body = Request { stamp: to_raw_value(&state.stamp).ok(), ..request }.encode();
        let (may_be_lost, in_order) = (state.careless, in_order && !state.careless);
        for queue in queues {
            state.carry(queue, Ok(body.clone()), may_be_lost, in_order);
        }
    }

    pub(super) fn reply(&self, queue: &str, body: Vec<u8>) {
        let mut state = self.state();
        if let Some(queue) = state.connections.get(queue).cloned() {
            state.carry(queue, Ok(body), true, false);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn carry<T>(&mut self, queue: mpsc::UnboundedSender<T>, message: T, may_be_lost: bool, in_order: bool)
    where
        T: Clone + Send + 'static,
    {
        let Weather { lost_percent, repeated_percent, longest_delay } = self.weather;
        if may_be_lost && fastrand::u8(..100) < lost_percent {
            return;
        }
        let copies = if fastrand::u8(..100) < repeated_percent { 2 } else { 1 };
        for message in std::iter::repeat_n(message, copies) {
            let delay = longest_delay.mul_f64(fastrand::f64().powi(3)).as_millis() as u64;
            let mut arrival = Instant::now() + Duration::from_millis(delay + fastrand::u64(..3));
            if in_order {
                arrival = arrival.max(self.last_in_order + Duration::from_millis(1));
                self.last_in_order = arrival;
            }
            let queue = queue.clone();
            tokio::spawn(async move {
                sleep_until(arrival).await;
                drop(queue.send(message));
            });
        }
    }
}

fn end(queue: &Queue, reason: &str) {
    drop(queue.send(Err(LinkError(reason.to_owned()))));
}

fn queue() -> (Queue, Inbox) {
    let (queue, mut messages) = mpsc::unbounded_channel();
    (queue, stream::poll_fn(move |cx| messages.poll_recv(cx)).map_ok(Into::into).boxed())
}

impl Broker for FaultyBroker {
    fn connect<'a>(&'a self, _: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>> {
        async {
            let mut state = self.state();
            if !state.reachable {
                return Err(LinkError("connection refused".to_owned()));
            }
            state.opened += 1;
            let (reply_queue, (queue, replies)) = (format!("reply_{}", state.opened), queue());
            state.connections.insert(reply_queue.clone(), queue);
            Ok(Connected { link: Arc::new(Connection { broker: self.clone(), reply_queue }), replies })
        }
        .boxed()
    }
}

struct Connection {
    broker: FaultyBroker,
    reply_queue: String,
}

impl Connection {
    fn open(&self) -> Result<MutexGuard<'_, State>, LinkError> {
        let open = Some(self.broker.state()).filter(|state| state.connections.contains_key(&self.reply_queue));
        open.ok_or_else(|| LinkError("the connection was cut".to_owned()))
    }
}

impl Link for Connection {
    fn reply_queue(&self) -> &str {
        &self.reply_queue
    }

    fn send<'a>(&'a self, outgoing: OutgoingMessage<'a>) -> BoxFuture<'a, Result<Delivery, LinkError>> {
        async move {
            let mut state = self.open()?;
            if let Route::Call(_, patience) = outgoing.route {
                let server = state.server.clone();
                state.carry(
                    server,
                    Call { body: outgoing.body.to_vec(), expires: Instant::now() + patience },
                    true,
                    false,
                );
            }
            Ok(Delivery::Taken)
        }
        .boxed()
    }

    fn listen<'a>(&'a self, targets: &'a [Target], _prefetch: u16) -> BoxFuture<'a, Result<Inbox, LinkError>> {
        async move {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
            let (mut state, (queue, inbox)) = (self.open()?, queue());
            for target in targets.iter() {
                state.listeners.entry(target.clone()).or_default().push(queue.clone());
            }
            Ok(inbox)
        }
        .boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        async { drop(self.broker.state().connections.remove(&self.reply_queue)) }.boxed()
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated broker")
    }
}
