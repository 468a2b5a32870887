//! What goes back to a caller: word that its call is being worked on, and then the outcome.

use std::time::Duration;

use isospin_oslo::messaging::{Reply, ReplyTo, Request};
use isospin_supervision::Backoff;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tracing::warn;

use super::{
    client::{Bus, STILL_WORKING_EVERY},
    endpoint::Outcome,
    link::{Ack, Delivery, OutgoingMessage, Refusal, Route},
    offload::{SMALL, off_arbiter},
    parts::{self, LONGEST_RESULT},
};
use crate::msgs::Failure;

/// Someone who waits for an answer.
pub(super) struct Caller {
    bus: Bus,
    to: ReplyTo,
    takes_parts: bool,
    /// Says "still working" until it is dropped.
    monitor: JoinSet<()>,
}

impl Caller {
    pub(super) fn new(bus: &Bus, to: ReplyTo) -> Self {
        Self { bus: bus.clone(), to, takes_parts: false, monitor: JoinSet::new() }
    }

    /// `None` for a cast.
    pub(super) fn of(bus: &Bus, request: &Request) -> Option<Self> {
        let mut caller = Self { takes_parts: request.takes_parts, ..Self::new(bus, request.reply_to.clone()?) };
        // A stock caller fails on such a message unless it has asked for them.
        let period = if caller.takes_parts { Some(STILL_WORKING_EVERY) } else { caller.to.monitor.map(|it| it / 2) };
        if let Some(period) = period {
            caller.monitor.spawn(say_still_working(bus.clone(), caller.to.clone(), period));
        }
        Some(caller)
    }

    /// A short reply is sent in the background. A long one keeps its worker, so that only so many are held in memory.
    pub(super) async fn answer(self, outcome: Outcome, ack: Ack) {
        if outcome.as_ref().is_ok_and(|result| result.get().len() > SMALL) {
            self.send(outcome, ack).await;
        } else {
            self.answer_in_background(outcome, ack);
        }
    }

    pub(super) fn answer_in_background(self, outcome: Outcome, ack: Ack) {
        tokio::spawn(self.send(outcome, ack));
    }

    async fn send(self, outcome: Outcome, mut ack: Ack) {
        let (sent, body) = match outcome {
            Ok(result) if self.takes_parts => (self.send_parts(result.get().as_bytes()).await, None),
            outcome => {
                let body = self.encode(outcome).await;
                (self.try_send(&body).await, Some(body))
            }
        };
        let unsent = match sent {
            Some(Delivery::Taken) => None,
            Some(Delivery::Refused(refusal @ Refusal::TooLarge { .. })) => Some(self.apology(refusal).await),
            // Parts are not kept: an isospin caller calls again by itself.
            _ => body,
        };
        let Self { bus, to, .. } = self;
        if let Some(body) = unsent {
            // A caller that has gone must hold up nobody.
            tokio::spawn(async move { keep_sending(&bus, &to.queue, &body).await });
        }
        ack.send();
    }

    async fn send_parts(&self, result: &[u8]) -> Option<Delivery> {
        if result.len() > LONGEST_RESULT {
            return Some(Delivery::Refused(Refusal::TooLarge { size: result.len(), limit: LONGEST_RESULT }));
        }
        for part in parts::split(&self.to.msg_id, result) {
            match self.try_send(&part).await? {
                Delivery::Taken => {}
                // The caller's queue is full until it has read the earlier parts.
                Delivery::Refused(Refusal::Rejected) => {
                    keep_sending(&self.bus, &self.to.queue, &part).await.then_some(())?;
                }
                untaken => return Some(untaken),
            }
        }
        Some(Delivery::Taken)
    }

    async fn encode(&self, outcome: Outcome) -> Vec<u8> {
        let bytes = outcome.as_ref().map_or(0, |result| result.get().len());
        let reply = Reply { msg_id: self.to.msg_id.clone(), outcome: outcome.map(Some), ending: true };
        off_arbiter(bytes, move || reply.encode()).await
    }

    async fn apology(&self, refusal: Refusal) -> Vec<u8> {
        warn!("cannot send a reply to {:?}: {refusal}", self.to.queue);
        self.encode(Err(Failure::internal(format!("the reply cannot be sent: {refusal}")))).await
    }

    async fn try_send(&self, body: &[u8]) -> Option<Delivery> {
        try_send(&self.bus, &self.to.queue, body, Instant::now() + self.bus.0.transport.first_timeout).await
    }
}

/// `None` if the broker is away.
async fn try_send(bus: &Bus, queue: &str, body: &[u8], deadline: Instant) -> Option<Delivery> {
    let connection = bus.connection(deadline).await.ok()?;
    timeout_at(deadline, connection.send(OutgoingMessage { route: Route::Reply(queue), body })).await.ok()?.ok()
}

async fn say_still_working(bus: Bus, to: ReplyTo, period: Duration) {
    let deadline = Instant::now() + bus.0.transport.longest_timeout;
    while Instant::now() < deadline {
        sleep(period).await;
        let body = Reply::still_working(&to.msg_id).encode();
        if try_send(&bus, &to.queue, &body, deadline).await == Some(Delivery::NoQueue) && to.monitor.is_none() {
            return;
        }
    }
}

/// A stock caller keeps waiting while it reconnects and declares its queue again, so a reply is worth repeating. Says
/// whether it was taken.
async fn keep_sending(bus: &Bus, queue: &str, body: &[u8]) -> bool {
    let deadline = Instant::now() + bus.0.transport.first_timeout;
    // A long reply takes the places of several.
    let places = u32::try_from(body.len() / (4 * SMALL) + 1).unwrap_or(u32::MAX);
    let waiting = bus.0.waiting_replies.try_acquire_many(places);
    for attempt in 0.. {
        if try_send(bus, queue, body, deadline).await == Some(Delivery::Taken) {
            return true;
        }
        let pause = Backoff::REMOTE.delay(attempt);
        if waiting.is_err() || Instant::now() + pause >= deadline {
            break;
        }
        sleep(pause).await;
    }
    warn!("dropped a reply to {queue:?}, whose owner has gone");
    false
}
