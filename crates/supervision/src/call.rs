//! How actors speak to each other.
//!
//! An actor that others depend on [takes them along](crate::Child::restarts_from) when it ends. So a caller has no
//! error to handle: if its answer never comes, it is about to be stopped. One that is not is found stuck.

use std::{future::pending, time::Duration};

use actix::{Actor, Addr, Context, Handler, Message, Recipient};
use tokio::sync::oneshot;

use crate::{fault::polled_actor, fault_point};

/// How long an actor may wait for an answer that can no longer come. Longer than any timeout that a caller has.
const ABANDONED_FOR: Duration = Duration::from_secs(45);

/// Messages to one actor are handled in the order in which they were sent, whoever sent them.
pub trait Call<M: Message> {
    /// Sends, and does not wait.
    fn cast(&self, message: M);

    /// Sends, and waits for the answer. If the caller stops waiting first, the message may go unhandled.
    fn call(&self, message: M) -> impl Future<Output = M::Result>;
}

impl<A, M> Call<M> for Addr<A>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result: Send> + Send + 'static,
{
    fn cast(&self, message: M) {
        fault_point();
        self.do_send(message);
    }

    async fn call(&self, message: M) -> M::Result {
        fault_point();
        or_never(self.send(message).await).await
    }
}

impl<M: Message<Result: Send> + Send + 'static> Call<M> for Recipient<M> {
    fn cast(&self, message: M) {
        fault_point();
        self.do_send(message);
    }

    async fn call(&self, message: M) -> M::Result {
        fault_point();
        or_never(self.send(message).await).await
    }
}

async fn or_never<T, E>(answer: Result<T, E>) -> T {
    match answer {
        Ok(answer) => answer,
        Err(_) => {
            let _step = polled_actor().map(|life| life.busy("a wait for an actor that has ended", ABANDONED_FOR));
            pending().await
        }
    }
}

/// Answered once all earlier mail has been handled. A `watch` channel can overtake the mail, and this catches up.
pub struct Barrier;

impl Message for Barrier {
    type Result = ();
}

/// Lists the messages of an actor, each with the method that takes it and returns its answer. Any further
/// list for the same actor begins with `more`.
#[macro_export]
macro_rules! handlers {
    (more $actor:ty { $($message:ty => $method:ident),* $(,)? }) => {
        $(impl ::actix::Handler<$message> for $actor {
            type Result = ::actix::MessageResult<$message>;

            fn handle(&mut self, message: $message, _: &mut ::actix::Context<Self>) -> Self::Result {
                $crate::fault_point();
                ::actix::MessageResult(self.$method(message))
            }
        })*
    };
    ($actor:ty { $($messages:tt)* }) => {
        impl ::actix::Handler<$crate::Barrier> for $actor {
            type Result = ();

            fn handle(&mut self, _: $crate::Barrier, _: &mut ::actix::Context<Self>) {}
        }

        $crate::handlers!(more $actor { $($messages)* });
    };
}

/// An answer that may come later than the call returns.
pub struct Later<T>(oneshot::Receiver<T>);

impl<T> Later<T> {
    /// With the end that gives the answer.
    pub fn new() -> (oneshot::Sender<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// Waits for the answer.
    pub async fn wait(self) -> T {
        or_never(self.0.await).await
    }
}

/// Callers that wait for a condition of an actor's state.
pub struct Waiters<C, T>(Vec<(C, oneshot::Sender<T>)>);

impl<C, T> Default for Waiters<C, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<C, T> Waiters<C, T> {
    /// Answers with `now`, or without that keeps the caller waiting.
    pub fn add(&mut self, condition: C, now: Option<T>) -> Later<T> {
        let (sender, later) = Later::new();
        if let Some(answer) = now {
            _ = sender.send(answer);
            return later;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(_, sender)| !sender.is_closed());
            self.0.reserve(self.0.len());
        }
        self.0.push((condition, sender));
        later
    }

    /// Answers those that `answer` has something for.
    pub fn answer(&mut self, mut answer: impl FnMut(&C) -> Option<T>) {
        for (condition, sender) in std::mem::take(&mut self.0) {
            if sender.is_closed() {
                continue;
            }
            match answer(&condition) {
                Some(answer) => _ = sender.send(answer),
                None => self.0.push((condition, sender)),
            }
        }
    }
}
