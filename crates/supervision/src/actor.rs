//! Runs an actix actor on a mailbox that outlives it.
//!
//! actix ties a mailbox to one `Context`, which a panic destroys. Here the mailbox stays outside, and each
//! incarnation gets a new `Context` with a future in it that delivers the mail.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::Rc,
    task::{self, Poll},
    time::Duration,
};

use actix::{
    Actor, ActorContext, ActorFuture, Addr, AsyncContext, Context,
    dev::{
        AsyncContextParts, ContextFut, ContextParts, EnvelopeProxy,
        channel::{AddressReceiver, channel},
    },
};
use futures::Stream;

use crate::{Exit, ExitKind, Life};

const CAPACITY: usize = 16;
/// Delivered in one turn, so that a flooded actor does not starve the others.
const BATCH: usize = 64;
/// Probes are counted rather than timed, so that a process that was frozen does not find every actor stuck.
const PROBES: u32 = 3;

/// An address that stays valid across restarts. Mail queued during a restart goes to the next incarnation.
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
        let (sender, receiver) = channel(CAPACITY);
        Self { address: Addr::new(sender), mail: Rc::new(RefCell::new(receiver)) }
    }

    /// Where to send. A `send` waits for as long as the actor is down, so give it a deadline.
    pub fn address(&self) -> Addr<A> {
        self.address.clone()
    }

    pub(crate) async fn serve(self, actor: A, life: Life, stuck_after: Duration) -> Exit {
        let missed_probes = Rc::new(Cell::new(0));
        let mut context = Context::new();
        *context.parts() = ContextParts::new(self.mail.borrow().sender_producer());
        context.spawn(Delivery { mail: self.mail, life: life.clone(), missed_probes: missed_probes.clone() });
        let mut running = Running(context.into_future(actor));
        loop {
            tokio::select! {
                biased;
                () = &mut running.0 => return Exit::finished(),
                () = life.stopping() => break,
                () = tokio::time::sleep(stuck_after / PROBES) => {
                    missed_probes.set(if life.is_waiting() { 0 } else { missed_probes.get() + 1 });
                    if missed_probes.get() > PROBES {
                        return Exit::new(ExitKind::Stuck, format_args!("read no mail for {stuck_after:?}"));
                    }
                }
            }
        }
        running.0.ctx().stop();
        (&mut running.0).await;
        Exit::finished()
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

struct Delivery<A: Actor> {
    mail: Rc<RefCell<AddressReceiver<A>>>,
    life: Life,
    missed_probes: Rc<Cell<u32>>,
}

impl<A: Actor<Context = Context<A>>> ActorFuture<A> for Delivery<A> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, actor: &mut A, context: &mut Context<A>, task: &mut task::Context<'_>) -> Poll<()> {
        self.missed_probes.set(0);
        for _ in 0..BATCH {
            if context.waiting() || self.life.is_ending() {
                return Poll::Pending;
            }
            let next = Pin::new(&mut *self.mail.borrow_mut()).poll_next(task);
            let Poll::Ready(Some(mut envelope)) = next else { return Poll::Pending };
            envelope.handle(actor, context);
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }
}
