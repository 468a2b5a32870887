//! Shares out the thread that all actors run on among those that plan flows.
//!
//! One change can wake hundreds of ports with thousands of flows each. Left to the executor they would all run before
//! anything else does, so they take turns, network by network, and leave the thread free for a part of the time.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    time::Duration,
};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, MessageResult, WrapFuture};
use isospin_supervision::{Call, Child, Later, Mailbox, fault_point};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use crate::msgs::actors::switch::{AwaitTurn, Share, Turn};

/// How much rest may be owed before it is taken.
const CREDIT: Duration = Duration::from_millis(1);
/// An actor that keeps its turn for longer is hung, and the others go on beside it.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// One turn is out at a time, unless it is overdue.
pub(crate) struct Pace {
    /// No queue is empty.
    queues: BTreeMap<Share, VecDeque<oneshot::Sender<Turn>>>,
    /// Each key of `queues` once, the next to be served first.
    order: VecDeque<Share>,
    /// When the work so far will have had its rest.
    rested_at: Instant,
    /// Whether a turn, or the rest after one, is under way.
    is_busy: bool,
}

impl Actor for Pace {
    type Context = Context<Self>;
}

impl Handler<AwaitTurn> for Pace {
    type Result = MessageResult<AwaitTurn>;

    fn handle(&mut self, AwaitTurn(share): AwaitTurn, context: &mut Context<Self>) -> Self::Result {
        let (grant, turn) = Later::new();
        if !self.queues.contains_key(&share) {
            self.order.push_back(share);
        }
        fault_point();
        self.queues.entry(share).or_default().push_back(grant);
        if !self.is_busy {
            self.grant_next(context);
        }
        MessageResult(turn)
    }
}

impl Pace {
    pub(crate) fn child(mailbox: &Mailbox<Self>) -> Child {
        let factory = async |_| Self {
            queues: BTreeMap::new(),
            order: VecDeque::new(),
            rested_at: Instant::now(),
            is_busy: false,
        };
        Child::actor("pace", mailbox, factory)
    }

    fn grant_next(&mut self, context: &mut Context<Self>) {
        let next = self.take_next();
        self.is_busy = next.is_some();
        let Some(grant) = next else { return };
        let (done, over) = oneshot::channel();
        _ = grant.send(Turn(done));
        let from = self.rested_at.max(Instant::now());
        let turn_and_rest = async move {
            let busy = timeout(LONGEST_TURN, over).await.ok().and_then(Result::ok).unwrap_or_default();
            let rested_at = from + busy * 3 / 2;
            if rested_at > Instant::now() + CREDIT {
                sleep_until(rested_at).await;
            }
            rested_at
        };
        context.spawn(turn_and_rest.into_actor(self).map(|rested_at, pace, context| {
            pace.rested_at = rested_at;
            pace.grant_next(context);
        }));
    }

    fn take_next(&mut self) -> Option<oneshot::Sender<Turn>> {
        loop {
            let share = self.order.pop_front()?;
            let mut queue = self.queues.remove(&share)?;
            let next = std::iter::from_fn(|| queue.pop_front()).find(|grant| !grant.is_closed());
            if !queue.is_empty() {
                self.queues.insert(share, queue);
                self.order.push_back(share);
            }
            if next.is_some() {
                return next;
            }
        }
    }
}

/// Does `work` when the share's turn has come. It may wait for other actors of this subtree, but for nothing slower.
pub(super) async fn in_turn<T>(pace: &Addr<Pace>, share: Share, work: impl Future<Output = T>) -> T {
    let mut work = Box::pin(work);
    let Turn(done) = pace.call(AwaitTurn(share)).await.wait().await;
    let mut busy = Duration::ZERO;
    let timed = poll_fn(|task| {
        let began = Instant::now();
        let polled = work.as_mut().poll(task);
        busy += began.elapsed();
        polled
    });
    let outcome = timed.await;
    _ = done.send(busy);
    outcome
}

/// The same for work that is mostly done by the actors that it calls. All the time until their answers counts.
pub(super) async fn in_shared_turn<T>(pace: &Addr<Pace>, share: Share, work: impl Future<Output = T>) -> T {
    let Turn(done) = pace.call(AwaitTurn(share)).await.wait().await;
    let began = Instant::now();
    let outcome = work.await;
    _ = done.send(began.elapsed());
    outcome
}
