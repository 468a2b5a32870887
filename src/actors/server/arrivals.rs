//! Does the scheduling and binding that arriving agents have made possible.

use std::time::Duration;

use isospin_supervision::{Backoff, Child, Life};
use tokio::time::Instant;

use super::{items, survey::Survey};
use crate::{
    api::Result,
    server::{
        framework::{Database, ItemFailure},
        plugins::agents::{pending::Pending, pending_work},
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

pub(crate) fn child(database: &Database, survey: Survey) -> Child {
    let database = database.clone();
    Child::task("arrivals", move |life| run(database.clone(), survey.clone(), life))
}

async fn run(database: Database, mut survey: Survey, life: Life) -> anyhow::Result<()> {
    database.server(&life).await;
    let (mut failed_rounds, mut retry_at) = (0, Instant::now());
    // A wait that it shows ends only with a round, also if another server has done the work.
    let mut is_waiting = false;
    loop {
        if is_waiting {
            survey.next().await;
        } else {
            survey.until(|findings| findings.has_pending_tasks).await;
        }
        let retry_is_due = Instant::now() >= retry_at;
        match round(&database, retry_is_due).await {
            Ok(None) => {}
            Ok(Some(failures)) => {
                items::show(&life, &failures);
                is_waiting = !failures.is_empty();
                failed_rounds = if failures.is_empty() { 0 } else { failed_rounds + 1 };
                retry_at = Instant::now() + RETRY.delay(failed_rounds);
            }
            Err(error) => {
                life.waiting(format_args!("the database: {error}"));
                is_waiting = true;
            }
        }
    }
}

/// Answers with what has failed, or `None` if all that is pending waits for its retry.
async fn round(database: &Database, retry_is_due: bool) -> Result<Option<Vec<ItemFailure>>> {
    let all = database.read(Pending::all).await?;
    if !retry_is_due && !all.is_empty() && all.iter().all(|(pending, _)| pending.failed.is_some()) {
        return Ok(None);
    }
    let mut failures = Vec::new();
    for (pending, runner) in all {
        failures.extend(pending_work::work_off(database, pending, runner, usize::MAX).await?);
    }
    Ok(Some(failures))
}
