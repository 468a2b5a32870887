//! Does the scheduling and binding that arriving agents have made possible.

use std::time::Duration;

use isospin_supervision::{Backoff, Child, Life};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{
    items::{self, Failure},
    store::Database,
};
use crate::server::{Result, scheduling::pending::Pending};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::new(LOOK_EVERY, Duration::from_secs(30));
/// A task of more items would hold up the reports of other agents.
const MOST_BEFORE_ANSWER: usize = 32;

pub(crate) fn child(database: &Database) -> Child {
    let database = database.clone();
    Child::task("arrivals", move |life| run(database.clone(), life))
}

async fn run(database: Database, life: Life) -> anyhow::Result<()> {
    database.server(&life).await;
    let (mut failed_rounds, mut retry_at) = (0, Instant::now());
    loop {
        sleep(LOOK_EVERY).await;
        let retry_is_due = Instant::now() >= retry_at;
        match round(&database, retry_is_due).await {
            Ok(None) => {}
            Ok(Some(failures)) => {
                items::show(&life, &failures);
                failed_rounds = if failures.is_empty() { 0 } else { failed_rounds + 1 };
                retry_at = Instant::now() + RETRY.delay(failed_rounds);
            }
            Err(error) => life.waiting(format_args!("the database: {error}")),
        }
    }
}

/// Answers with what has failed, or `None` if all that is pending waits for its retry.
async fn round(database: &Database, retry_is_due: bool) -> Result<Option<Vec<Failure>>> {
    let all = database.read(Pending::all).await?;
    if !retry_is_due && !all.is_empty() && all.iter().all(|pending| pending.failed.is_some()) {
        return Ok(None);
    }
    let mut failures = Vec::new();
    for pending in all {
        failures.extend(work_off(database, pending, usize::MAX).await?);
    }
    Ok(Some(failures))
}

/// Does the small tasks before an arriving agent is answered, so that its first pull finds its work.
pub(super) async fn do_small_tasks(database: &Database) {
    let work = async {
        for pending in database.read(Pending::all).await?.into_iter().filter(|pending| pending.failed.is_none()) {
            work_off(database, pending, MOST_BEFORE_ANSWER).await?;
        }
        Result::<()>::Ok(())
    };
    if let Err(error) = work.await {
        warn!("an arriving agent gets its work later: {error}");
    }
}

/// Leaves alone a task of more than `most` items.
async fn work_off(database: &Database, pending: Pending, most: usize) -> Result<Vec<Failure>> {
    let task = pending.task.clone();
    let ids = match pending.failed.clone() {
        Some(ids) => ids,
        None => database.read(move |cx| task.items(cx)).await?,
    };
    if ids.len() > most {
        return Ok(Vec::new());
    }
    let failures = items::perform(database, &pending.task, ids).await?;
    let failed: Vec<String> = failures.iter().map(|failure| failure.id.clone()).collect();
    database.write(move |cx| pending.settle(cx, &failed)).await?;
    Ok(failures)
}
