//! Choosing among the brokers of `transport_url`, and leaving one that has stopped working.
//!
//! Heartbeats take minutes to reveal a frozen node, and never reveal one that is cut off from the rest of its cluster.
//! So a connection is tested by publishing to its own reply queue. It is given up only if another node confirms such a
//! message while this one confirms none: a cluster that is slow or electing a leader keeps its clients.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use isospin_oslo::messaging::{BrokerAddress, TransportUrl};
use lapin::Connection;
use tokio::time::{Instant, sleep, timeout};

use super::{
    dial::{Dialer, SocketGuard},
    layout::{Layout, Queue},
    publish::Publisher,
};
use crate::{
    bus::link::{Identity, LinkError, OutgoingMessage, Route},
    settings::Settings,
};

/// For one broker to accept, authenticate and declare the reply queue.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a broker has before others are tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);
/// When a queue gets a new leader, the nodes confirm its messages at almost the same time.
const GRACE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(250);
/// How long a connection may go without a confirm before it is tested, while it is needed urgently and otherwise.
const URGENT_PROBE_AFTER: Duration = Duration::from_secs(1);
const IDLE_PROBE_AFTER: Duration = Duration::from_secs(10);
/// An idle connection is pinged in between. That reveals only a silent node, but costs the cluster no write.
const PING_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Brokers {
    addresses: Vec<BrokerAddress>,
    /// The one to try first.
    turn: AtomicUsize,
    dialer: Dialer,
    pub layout: Arc<Layout>,
}

/// A connection that works.
pub(super) struct Candidate {
    pub index: usize,
    pub connection: Arc<Connection>,
    pub guard: SocketGuard,
    pub replies: Queue,
    pub probe: Probe,
}

/// Sends an empty message to the connection's own reply queue.
pub(super) struct Probe {
    connection: Arc<Connection>,
    pub publisher: Publisher,
    queue: String,
}

impl Probe {
    async fn is_silent(&self) -> bool {
        timeout(HEAD_START, self.publisher.ping()).await.is_err()
    }

    /// A broker that has said why it takes no messages is not silent, and its alarm holds on every node.
    async fn run(&self) -> Result<(), LinkError> {
        let blocked = async {
            while !self.connection.status().blocked() {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            () = blocked => Ok(()),
            sent = self.publisher.publish(OutgoingMessage { route: Route::Reply(&self.queue), body: &[] }) => sent.map(drop),
        }
    }
}

impl Brokers {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        let TransportUrl { mut brokers, vhost, .. } = settings.common.transport_url.expose().parse()?;
        fastrand::shuffle(&mut brokers);
        Ok(Self {
            addresses: brokers,
            turn: AtomicUsize::new(0),
            dialer: Dialer::new(vhost, &settings.rabbit)?,
            layout: Arc::new(Layout::new(settings)),
        })
    }

    pub(super) fn address(&self, index: usize) -> &BrokerAddress {
        &self.addresses[index]
    }

    /// Tries each broker once. The next search begins after the one that it finds.
    pub(super) async fn choose(&self, identity: &Identity) -> Result<Candidate, LinkError> {
        let found = self.first_that_works(identity, None).await?;
        self.turn.store(found.index + 1, Ordering::Relaxed);
        Ok(found)
    }

    async fn first_that_works(&self, identity: &Identity, except: Option<usize>) -> Result<Candidate, LinkError> {
        let (first, count) = (self.turn.load(Ordering::Relaxed), self.addresses.len());
        let mut untried = Vec::from_iter((first..first + count).rev().map(|index| index % count));
        untried.retain(|&index| Some(index) != except);
        let (mut attempts, mut refusals) = (FuturesUnordered::new(), BTreeSet::new());
        while !untried.is_empty() || !attempts.is_empty() {
            if let Some(index) = untried.pop() {
                attempts.push(self.in_time(index, self.try_one(index, identity)));
            }
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(candidate))) => return Ok(candidate),
                Ok(Some(Err(refusal))) => _ = refusals.insert(refusal.0),
                Ok(None) | Err(_) => {}
            }
        }
        Err(LinkError(Vec::from_iter(refusals).join("; ")))
    }

    async fn try_one(&self, index: usize, identity: &Identity) -> Result<Candidate, LinkError> {
        let (connection, guard) = self.dialer.dial(self.address(index), identity).await?;
        let (connection, replies) = (Arc::new(connection), self.layout.reply_queue(identity));
        let publisher = Publisher::new(connection.clone(), self.layout.clone());
        let probe = Probe { connection: connection.clone(), publisher, queue: replies.name.clone() };
        if self.addresses.len() > 1 {
            replies.declare(&connection, connection.create_channel().await?).await?;
            probe.run().await?;
        }
        Ok(Candidate { index, connection, guard, replies, probe })
    }

    /// Bounds a step of connecting, and names the broker in its error.
    pub(super) async fn in_time<T>(
        &self,
        index: usize,
        step: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let late = |_| Err(LinkError(format!("no answer within {} s", CONNECT_TIMEOUT.as_secs())));
        let outcome = timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(late);
        outcome.map_err(|error| LinkError(format!("{}: {error}", self.address(index))))
    }

    /// Resolves once the broker at `index` should be left.
    pub(super) async fn watch(
        &self,
        index: usize,
        identity: &Identity,
        probe: &Probe,
        is_urgent: &(dyn Fn() -> bool + Sync),
    ) -> LinkError {
        if self.addresses.len() == 1 {
            return std::future::pending().await;
        }
        let (mut confirms, mut pinged) = (probe.publisher.confirms(), Instant::now());
        loop {
            sleep(TICK).await;
            let probe_after = if is_urgent() { URGENT_PROBE_AFTER } else { IDLE_PROBE_AFTER };
            let confirmed = *confirms.borrow_and_update();
            if confirmed.elapsed() < probe_after {
                if confirmed.max(pinged).elapsed() < PING_EVERY {
                    continue;
                }
                pinged = Instant::now();
                if !probe.is_silent().await {
                    continue;
                }
            }
            // A probe that fails has lost its connection, which the reply queue's consumer reports.
            let other = tokio::select! {
                biased;
                _ = confirms.changed() => continue,
                _ = probe.run() => continue,
                other = self.another_that_works(index, identity) => other,
            };
            self.turn.store(other, Ordering::Relaxed);
            return LinkError(format!("it confirms no message, and {} does", self.address(other)));
        }
    }

    async fn another_that_works(&self, index: usize, identity: &Identity) -> usize {
        loop {
            sleep(HEAD_START).await;
            if let Ok(other) = self.first_that_works(identity, Some(index)).await {
                _ = tokio::join!(sleep(GRACE), timeout(GRACE, other.connection.close(200, "tested".into())));
                return other.index;
            }
        }
    }
}
