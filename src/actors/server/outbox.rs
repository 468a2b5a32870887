//! Sends what transactions have left in the outbox, and removes each row once the broker has confirmed it. What the
//! broker refuses is [set aside](super::refused).
//!
//! Any server sends any server's rows, so those of one that died go out too. A row is sent at least once. Servers take
//! [turns](turn), which keeps each queue's rows in order.

mod shares;
mod turn;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use isospin_supervision::{Backoff, Child, Life};
use serde_json::value::to_raw_value;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use self::{
    shares::Round,
    turn::{Batch, Next, Sent, Taken},
};
use super::survey::Survey;
use crate::{
    api::{Error, Result},
    bus::{Bus, Refusal},
    msgs::Notification,
    server::{
        framework::{
            Database,
            outbox::{history::Observer, merge},
        },
        plugins::agents::refused::Refused,
    },
    telemetry::metrics,
};

/// What is pushed within this time of a batch shares the next one, and its durable commit.
const SPACING: Duration = Duration::from_millis(4);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// While another server has the turn.
const ASK_AGAIN: Backoff = Backoff::new(SPACING, Duration::from_millis(50));
const CONFIRM_WITHIN: Duration = Duration::from_secs(20);
const STUCK_AFTER: Duration = Duration::from_secs(180);

pub(crate) fn child(database: &Database, bus: &Bus, observer: &Arc<Observer>, survey: Survey) -> Child {
    let (database, bus, observer) = (database.clone(), bus.clone(), observer.clone());
    Child::task("outbox", move |life| run(database.clone(), bus.clone(), observer.clone(), survey.clone(), life))
}

async fn run(database: Database, bus: Bus, observer: Arc<Observer>, survey: Survey, life: Life) -> anyhow::Result<()> {
    let nudge = database.server(&life).await.outbox_nudge;
    let mut sender =
        Sender { database, bus, observer, nudge, survey, round: Round::default(), sent: None, life: life.clone() };
    let (mut next, mut failures) = (Next::IfAny, 0);
    loop {
        if sender.sent.is_none() && sender.bus.outage().is_some() {
            life.waiting("the connection");
            sender.bus.connected().await;
            life.ready();
        }
        match sender.send_batch(next).await {
            Ok(backlog) => {
                if std::mem::take(&mut failures) > 0 {
                    life.ready();
                }
                next = sender.wait(backlog).await;
            }
            Err(error) => {
                life.waiting(format_args!("the database and the broker: {}", error.message));
                sleep(Backoff::REMOTE.delay(failures).min(LONGEST_RETRY)).await;
                (next, failures) = (Next::IfAny, failures + 1);
            }
        }
    }
}

struct Sender {
    database: Database,
    bus: Bus,
    observer: Arc<Observer>,
    nudge: Arc<Notify>,
    /// Shows the rows that a dead server left.
    survey: Survey,
    round: Round,
    /// The last batch, until a transaction has finished it.
    sent: Option<Arc<Sent>>,
    life: Life,
}

impl Sender {
    /// Answers how soon the rows that it left may go, or `None` if it left none.
    async fn send_batch(&mut self, next: Next) -> Result<Option<Duration>> {
        let Some((batch, after)) = self.take(next).await? else { return Ok(self.round.next_batch_in()) };
        match publish(&self.bus, &batch).await {
            Ok(refused) => {
                (self.sent, self.round) = (Some(Arc::new(Sent { batch, refused: Some(refused) })), after);
                Ok(self.round.next_batch_in())
            }
            Err(error) => {
                // Another server may still reach the broker.
                self.sent = Some(Arc::new(Sent { batch, refused: None }));
                self.step(Next::None).await?;
                Err(error)
            }
        }
    }

    /// Waits for this server's turn, if there are rows.
    async fn take(&mut self, mut next: Next) -> Result<Option<(Batch, Round)>> {
        let (mut asked, mut was_slow) = (0, false);
        loop {
            match self.step(next).await? {
                // The turn has passed already. Only once, so that a slow database does not stop everything.
                Taken::Batch(batch, _) if batch.is_overdue() && !was_slow => was_slow = true,
                Taken::Batch(batch, after) => return Ok(Some((batch, after))),
                Taken::Nothing(after) => {
                    self.round = after;
                    return Ok(None);
                }
                Taken::Busy => {
                    sleep(ASK_AGAIN.delay(asked)).await;
                    asked = asked.saturating_add(1);
                }
            }
            next = Next::Expected;
        }
    }

    async fn step(&mut self, next: Next) -> Result<Taken> {
        let _busy = self.life.busy("taking a batch", STUCK_AFTER);
        let (observer, sent, round) = (self.observer.clone(), self.sent.clone(), self.round.clone());
        let taken =
            self.database.run(move |server| turn::step(server, &observer, sent.as_deref(), next, &round)).await?;
        self.sent = None;
        Ok(taken)
    }

    /// Waits until there is something to do, which for a `backlog` is after that long.
    async fn wait(&mut self, backlog: Option<Duration>) -> Next {
        if backlog == Some(Duration::ZERO) {
            return Next::Expected;
        }
        if self.sent.is_some() {
            sleep(SPACING).await;
            return if self.nudge.notified().now_or_never().is_some() { Next::Expected } else { Next::None };
        }
        tokio::select! {
            biased;
            () = self.nudge.notified() => Next::Expected,
            () = sleep(backlog.unwrap_or_default()), if backlog.is_some() => Next::IfAny,
            () = self.survey.until(|findings| findings.has_messages), if backlog.is_none() => Next::IfAny,
        }
    }
}

async fn publish(bus: &Bus, batch: &Batch) -> Result<Vec<Refused>> {
    let stamp = to_raw_value(&batch.stamp).map_err(Error::internal)?;
    let (queues, mut notifications): (Vec<&str>, Vec<Notification>) = merge(batch.notifications()).into_iter().unzip();
    for notification in &mut notifications {
        notification.stamp = Some(stamp.clone());
    }
    let confirmed = timeout(CONFIRM_WITHIN, bus.publish(&notifications)).await;
    let confirmed = confirmed.map_err(|_| Error::internal(format!("no confirmation in {CONFIRM_WITHIN:?}")))?;
    let outcomes = notifications.into_iter().zip(queues).zip(confirmed.map_err(Error::internal)?);
    Ok(outcomes.filter_map(|((notification, queue), refusal)| Some(refused(notification, queue, &refusal?))).collect())
}

fn refused(notification: Notification, queue: &str, refusal: &Refusal) -> Refused {
    let (cause, may_pass_later) = match refusal {
        Refusal::TooLarge { .. } => ("too_large", false),
        Refusal::Rejected => ("rejected", true),
        Refusal::Forbidden(_) => ("forbidden", true),
    };
    metrics::notification_refused(cause);
    Refused {
        target: notification.target.clone(),
        method: notification.method.clone(),
        reason: refusal.to_string(),
        queue: queue.to_owned(),
        notification: may_pass_later.then_some(notification),
    }
}
