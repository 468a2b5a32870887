//! Background work on many resources. Each has a transaction of its own, and one that fails spares the rest.

use isospin_supervision::Life;
use tracing::warn;

use super::store::Database;
use crate::server::{Error, Result, scheduling::pending::Task};

pub(super) struct Failure {
    pub id: String,
    /// What could not be done to it, and why.
    text: String,
}

impl Failure {
    /// Fails if it is the database that is at fault, and not the item.
    pub async fn of(database: &Database, action: &str, id: String, error: Error) -> Result<Self> {
        if error.status == 503 {
            database.read(|cx| Ok(cx.outbox_peek("", 1)?)).await?;
        }
        let text = format!("{action} {id}: {error}");
        warn!("could not {text}");
        Ok(Self { id, text })
    }
}

pub(super) async fn perform(database: &Database, task: &Task, ids: Vec<String>) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for id in ids {
        if let Err(error) = perform_one(database, task.clone(), id.clone()).await {
            failures.push(Failure::of(database, task.action(), id, error).await?);
        }
    }
    Ok(failures)
}

async fn perform_one(database: &Database, task: Task, id: String) -> Result<()> {
    let (asked, about) = (task.clone(), id.clone());
    if database.read(move |cx| asked.concerns(cx, &about)).await? {
        database.write(move |cx| task.perform(cx, &id)).await?;
    }
    Ok(())
}

/// Shows in the tree what is left to try again.
pub(super) fn show(life: &Life, failures: &[Failure]) {
    match failures {
        [] => life.ready(),
        [only] => life.waiting(format_args!("another try to {}", only.text)),
        [first, more @ ..] => life.waiting(format_args!("another try to {} (and {} more)", first.text, more.len())),
    }
}
