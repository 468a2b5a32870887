//! The transactions before and after a batch is sent.
//!
//! The first counts the batch and takes the turn, and the second removes the rows, which ends the turn. No transaction is
//! open in between, and under a steady load one transaction does both.

use std::{collections::BTreeSet, time::Instant};

use isospin_store::{Backlog, OutboxRow, Tx};
use tracing::{error, warn};

use super::shares::Round;
use crate::{
    api::{Caller, Result},
    msgs::{Notification, history::History},
    server::{
        framework::{
            Server,
            outbox::{
                self, BUS_QUEUE,
                history::{Observer, Stored, TURN_LASTS},
            },
        },
        plugins::agents::{late, refused::Refused},
    },
};

/// The outbox's transactions do not queue with those of agents' calls.
const OWNER: &str = "outbox";

pub(super) struct Batch {
    /// Each with its queue.
    rows: Vec<(String, OutboxRow)>,
    pub stamp: History,
    taken: Instant,
}

impl Batch {
    /// Each with its queue.
    pub(super) fn notifications(&self) -> Vec<(&str, Notification)> {
        let mut notifications = Vec::new();
        for (queue, row) in &self.rows {
            let read = serde_json::from_str(&row.payload);
            let read = read.inspect_err(|error| error!("dropped outbox row {}: {error}", row.seq));
            // A row of an earlier release may have any size.
            let pieces = read.map(|whole| if queue == BUS_QUEUE { outbox::split(whole) } else { vec![whole] });
            notifications.extend(pieces.unwrap_or_default().into_iter().map(|piece| (queue.as_str(), piece)));
        }
        notifications
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.taken.elapsed() >= TURN_LASTS
    }
}

/// A batch that has been given to the broker.
pub(super) struct Sent {
    pub batch: Batch,
    /// `None` if the broker did not confirm it.
    pub refused: Option<Vec<Refused>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    /// Only finish the last batch.
    None,
    /// Rows are unlikely, so look before opening a transaction that writes.
    IfAny,
    Expected,
}

pub(super) enum Taken {
    /// With the round after it.
    Batch(Batch, Round),
    Nothing(Round),
    /// Another server has the turn.
    Busy,
}

/// Finishes the batch that was `sent`, and takes the `next`.
pub(super) fn step(
    server: &Server,
    observer: &Observer,
    sent: Option<&Sent>,
    next: Next,
    round: &Round,
) -> Result<Taken> {
    let store = server.store.reserved();
    let backlog = if server.settings.notifications.are_sent() { Backlog::AlsoElsewhere } else { Backlog::OnlyHere };
    let is_empty = || store.read(|tx| tx.outbox_heads(BUS_QUEUE, &[], 1, backlog)).map(|heads| heads.is_empty());
    if sent.is_none() && next == Next::IfAny && is_empty()? {
        return Ok(Taken::Nothing(Round::default()));
    }
    let seen = observer.seen();
    let (was_overtaken, taken, history) = store.write_for(OWNER, |tx| -> Result<_> {
        let was_overtaken = sent.map_or(Ok(false), |sent| finish(tx, observer, sent))?;
        let (taken, history) = match next {
            Next::None => (Taken::Nothing(round.clone()), History::default()),
            _ => take(tx, observer, &seen, round.clone(), backlog)?,
        };
        Ok((was_overtaken, taken, history))
    })?;
    observer.saw(&history);
    if let Some(sent) = sent.filter(|_| was_overtaken) {
        make_good(server, &sent.batch)?;
    }
    Ok(taken)
}

/// Says whether another server has sent and removed some of its rows meanwhile.
fn finish(tx: &Tx, observer: &Observer, sent: &Sent) -> Result<bool> {
    let seqs = Vec::from_iter(sent.batch.rows.iter().map(|(_, row)| row.seq));
    let found = match &sent.refused {
        Some(refusals) => {
            refusals.iter().try_for_each(|refused| refused.set_aside(tx))?;
            tx.outbox_remove_and_count(&seqs)?
        }
        None => {
            observer.give_up_turn(tx)?;
            tx.outbox_rows(&seqs)?.len()
        }
    };
    Ok(found < seqs.len())
}

/// Answers also with the history that the transaction stores.
fn take(tx: &Tx, observer: &Observer, seen: &History, mut round: Round, backlog: Backlog) -> Result<(Taken, History)> {
    let stored = Stored::read(tx)?;
    if observer.must_wait(tx, &stored)? {
        return Ok((Taken::Busy, History::default()));
    }
    let rows = round.take(tx, backlog)?;
    let Some((_, first)) = rows.first() else { return Ok((Taken::Nothing(round), History::default())) };
    let (stamp, history) = observer.take_turn(tx, stored, seen, first.seq)?;
    Ok((Taken::Batch(Batch { rows, stamp, taken: Instant::now() }, round), history))
}

/// This server's copy of the batch may have arrived after what the other server sent next.
fn make_good(server: &Server, batch: &Batch) -> Result<()> {
    let mut pulling = BTreeSet::new();
    for (queue, notification) in batch.notifications() {
        let target = notification.target.to_string();
        if late::may_mislead(&notification)
            && !pulling.contains(&target)
            && server.write(&Caller::system(), |cx| late::make_good(cx, queue, &notification))?
        {
            warn!("{} for {target} may have come late; the agents concerned will pull everything", notification.method);
            pulling.insert(target);
        }
    }
    Ok(())
}
