//! Shows the notifications that the broker has refused, and makes them good.
//!
//! They go back into the outbox, from where they return if they are refused again. While that happens only one of each
//! target's is tried in a round, since the other listeners of a fanout get every try.

use std::{collections::BTreeMap, time::Duration};

use isospin_store::Backlog;
use isospin_supervision::{Child, Life};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::survey::Survey;
use crate::{
    api::Result,
    server::{
        framework::{Context, Database},
        plugins::agents::refused::{REFUSED_QUEUES, Refused},
    },
    telemetry::metrics,
};

const ROUND: Duration = Duration::from_secs(2);
/// With more than this set aside for one target, its agents are made to pull instead.
const MOST_KEPT: usize = 16_384;
const REPEATED_PER_ROUND: usize = 1024;
/// Checking a message may mean reading a whole network, and the other targets wait meanwhile.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const REPEATED_PER_TRANSACTION: usize = 16;

pub(crate) fn child(database: &Database, survey: Survey) -> Child {
    let database = database.clone();
    Child::task("refused", move |life| run(database.clone(), survey.clone(), life))
}

async fn run(database: Database, mut survey: Survey, life: Life) -> anyhow::Result<()> {
    database.server(&life).await;
    // By queue, its newest row in the last round.
    let mut newest = BTreeMap::new();
    loop {
        match round(&database, &newest, &life).await {
            Ok(seen) if seen.is_empty() => {
                newest = seen;
                survey.until(|findings| findings.has_messages).await;
                continue;
            }
            Ok(seen) => newest = seen,
            Err(error) => life.waiting(format_args!("the database: {}", error.message)),
        }
        sleep(ROUND).await;
    }
}

async fn round(database: &Database, newest: &BTreeMap<String, i64>, life: &Life) -> Result<BTreeMap<String, i64>> {
    let queues = database.read(waiting).await?;
    let total: usize = queues.values().map(Vec::len).sum();
    metrics::queue_depth("refused notifications", total);
    let (mut seen, mut shown) = (BTreeMap::new(), None);
    for (queue, seqs) in queues {
        let Some(&last) = seqs.last() else { continue };
        // Nothing has come back since the last try, so the target takes messages again.
        let count = if newest.get(&queue).is_some_and(|&known| last <= known) { REPEATED_PER_ROUND } else { 1 };
        let turn_ends = Instant::now() + LONGEST_TURN;
        let starts = (0..count.min(seqs.len())).step_by(REPEATED_PER_TRANSACTION);
        for start in starts.take_while(|_| Instant::now() < turn_ends) {
            let (all, tried) = (seqs.clone(), start..(start + REPEATED_PER_TRANSACTION).min(count).min(seqs.len()));
            let Some(outcome) = database.write(move |cx| make_good(cx, &all[tried.clone()], &all)).await? else {
                continue;
            };
            let Outcome { refusal, given_up } = outcome;
            if given_up {
                warn!("the broker refused {refusal}; the agents concerned will pull everything");
                life.note(format_args!("agents last had to pull after the broker refused {refusal}"));
            }
            shown = Some(refusal);
        }
        seen.insert(queue, last);
    }
    match shown {
        Some(refusal) => life.waiting_for_item(format_args!("the broker to take what it refused, such as {refusal}")),
        None => life.ready(),
    }
    Ok(seen)
}

/// The rows of each queue, oldest first.
fn waiting(cx: &Context) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut queues = BTreeMap::<String, Vec<i64>>::new();
    for (seq, queue) in cx.outbox_heads(REFUSED_QUEUES, &[], usize::MAX, Backlog::AlsoElsewhere)? {
        queues.entry(queue).or_default().push(seq);
    }
    Ok(queues)
}

struct Outcome {
    /// What was refused, and why.
    refusal: String,
    given_up: bool,
}

/// Deals with the rows `tried`, or with `all` of their queue if a pull is needed. `None` if another server has done so.
fn make_good(cx: &Context, tried: &[i64], all: &[i64]) -> Result<Option<Outcome>> {
    cx.lock_name(REFUSED_QUEUES)?;
    let mut outcome = None;
    for refused in cx.outbox_rows(tried)?.iter().filter_map(Refused::read) {
        let refusal = format!("{} for {}: {}", refused.method, refused.target, refused.reason);
        if all.len() > MOST_KEPT || !refused.repeat(cx)? {
            refused.give_up(cx)?;
            cx.outbox_remove(all)?;
            return Ok(Some(Outcome { refusal, given_up: true }));
        }
        outcome = Some(Outcome { refusal, given_up: false });
    }
    cx.outbox_remove(tried)?;
    Ok(outcome)
}
