//! Runs an actix actor on a mailbox whose address outlives it.
//!
//! actix ties a mailbox to one `Context`, which a panic destroys. Here the mailbox stays outside, and each
//! incarnation gets a new `Context` with a future in it that delivers the mail.

use std::{
    cell::{Cell, RefCell},
    future::{pending, poll_fn},
    pin::Pin,
    rc::Rc,
    task::{self, Poll, Waker},
    time::Duration,
};

use actix::{
    Actor, ActorContext, ActorFuture, Addr, AsyncContext, Context,
    dev::{
        AsyncContextParts, ContextFut, ContextParts, EnvelopeProxy,
        channel::{AddressReceiver, channel},
    },
    fut::wrap_future,
};
use futures::{FutureExt, StreamExt};
use tokio::time::{Sleep, sleep};

use crate::{Exit, ExitKind, Life};

/// A full mailbox would let a later cast overtake a call. Senders bound what they queue: they wait for the answer.
const UNBOUNDED: usize = 0;
/// Delivered in one turn, so that a flooded actor does not starve the others.
const BATCH: usize = 64;
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// Probes are counted rather than timed, so that a process that was frozen does not find every actor stuck.
const MOST_MISSED_PROBES: u32 = 3;

/// An address that stays valid across restarts. Each incarnation starts with no mail, since what was sent to the last
/// one rests on what that one knew.
pub struct Mailbox<A: Actor> {
    address: Addr<A>,
    mail: Rc<RefCell<AddressReceiver<A>>>,
}

impl<A: Actor> Clone for Mailbox<A> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), mail: self.mail.clone() }
    }
}

impl<A: Actor<Context = Context<A>>> Default for Mailbox<A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: Actor<Context = Context<A>>> Mailbox<A> {
    /// An empty mailbox, to be given to one [`Child::actor`](crate::Child::actor).
    pub fn new() -> Self {
        let (sender, receiver) = channel(UNBOUNDED);
        Self { address: Addr::new(sender), mail: Rc::new(RefCell::new(receiver)) }
    }

    /// Where to send.
    pub fn address(&self) -> Addr<A> {
        self.address.clone()
    }

    pub(crate) fn discard_mail(&self) {
        let mut task = task::Context::from_waker(Waker::noop());
        while let Poll::Ready(Some(_)) = self.mail.borrow_mut().poll_next_unpin(&mut task) {}
    }

    /// Not an `async fn`, whose future would keep room for the actor and its context twice.
    pub(crate) fn serve(self, actor: A, life: Life) -> impl Future<Output = Exit> {
        let mut probe = Probe::default();
        let mut context = Context::new();
        *context.parts() = ContextParts::new(self.mail.borrow().sender_producer());
        context.spawn(Delivery { mail: self.mail, life: life.clone(), is_reading: probe.is_reading.clone() });
        let mut running = Running(context.into_future(actor));
        async move {
            tokio::select! {
                biased;
                exit = poll_fn(|task| probe.poll(&mut running, task)) => return exit,
                () = life.stopping() => {}
            }
            running.0.ctx().stop();
            (&mut running.0).await;
            Exit::finished()
        }
    }
}

struct Running<A: Actor<Context = Context<A>>>(ContextFut<A, Context<A>>);

impl<A: Actor<Context = Context<A>>> Drop for Running<A> {
    fn drop(&mut self) {
        // Otherwise actix polls the actor once more, on state that a panic may have broken, and a second panic there
        // aborts the process.
        self.0.ctx().terminate();
    }
}

/// Checks that an actor which has been woken goes back to reading its mail. One that has done so has no timer.
#[derive(Default)]
struct Probe {
    timer: Option<Pin<Box<Sleep>>>,
    missed: u32,
    is_reading: Rc<Cell<bool>>,
}

impl Probe {
    fn poll<A>(&mut self, running: &mut Running<A>, task: &mut task::Context<'_>) -> Poll<Exit>
    where
        A: Actor<Context = Context<A>>,
    {
        let is_due = self.timer.take_if(|timer| timer.poll_unpin(task).is_ready()).is_some();
        self.is_reading.set(false);
        if running.0.poll_unpin(task).is_ready() {
            return Poll::Ready(Exit::finished());
        }
        if self.is_reading.get() {
            (self.timer, self.missed) = (None, 0);
            return Poll::Pending;
        }
        self.missed += u32::from(is_due);
        if self.missed >= MOST_MISSED_PROBES {
            let reason = format_args!("it read no mail at {MOST_MISSED_PROBES} probes, {PROBE_INTERVAL:?} apart");
            return Poll::Ready(Exit::new(ExitKind::Stuck, reason));
        }
        if self.timer.is_none() {
            _ = self.timer.insert(Box::pin(sleep(PROBE_INTERVAL))).poll_unpin(task);
        }
        Poll::Pending
    }
}

struct Delivery<A: Actor> {
    mail: Rc<RefCell<AddressReceiver<A>>>,
    life: Life,
    is_reading: Rc<Cell<bool>>,
}

impl<A: Actor<Context = Context<A>>> ActorFuture<A> for Delivery<A> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, actor: &mut A, context: &mut Context<A>, task: &mut task::Context<'_>) -> Poll<()> {
        for _ in 0..BATCH {
            if self.life.signals().is_stalled {
                context.wait(wrap_future(pending()));
            }
            if context.waiting() || self.life.is_ending() {
                self.is_reading.set(false);
                return Poll::Pending;
            }
            self.is_reading.set(true);
            let next = self.mail.borrow_mut().poll_next_unpin(task);
            let Poll::Ready(Some(mut envelope)) = next else { return Poll::Pending };
            envelope.handle(actor, context);
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }
}
