//! Opens the database, and shows whether it answers.

use std::time::Duration;

use isospin_store::Error::{Superseded, Unavailable};
use isospin_supervision::{Child, Life};
use tokio::{task::spawn_blocking, time::timeout};

use super::survey::Survey;
use crate::{
    api::Result,
    server::framework::{Database, Server, outbox::BUS_QUEUE},
};

/// The next probe follows the first survey after this.
const PROBE_PAUSE: Duration = Duration::from_millis(4500);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) fn child(database: &Database, survey: Survey) -> Child {
    let database = database.clone();
    Child::task("store", move |life| run(database.clone(), survey.clone(), life))
}

async fn run(database: Database, mut survey: Survey, life: Life) -> anyhow::Result<()> {
    let open = || {
        let database = database.clone();
        async move {
            match spawn_blocking(move || database.open()).await {
                Ok(Err(away @ Unavailable(_))) => Err(away),
                Ok(Err(refusal @ Superseded(_))) => stop(&refusal),
                outcome => Ok(outcome),
            }
        }
    };
    if !database.is_open() {
        life.waiting("the database");
    }
    life.wait_for("the database", open).await??;
    life.note(&database.settings.database.connection);

    // Connections are made on demand, so an outage needs no restart; this only shows it.
    let probe = async |has_messages| {
        let checked = timeout(PROBE_DEADLINE, database.run(move |server| check(server, has_messages))).await;
        let checked = checked.map_err(|_| format!("no answer in {PROBE_DEADLINE:?}"))?;
        let (waiting, unreadable) = checked.map_err(|error| error.message)?;
        crate::telemetry::metrics::queue_depth("outbox", waiting);
        match &unreadable[..] {
            [] => Ok(()),
            [only] => Err(only.to_string()),
            [first, rest @ ..] => Err(format!("{first}; `isospin doctor` names {} more", rest.len())),
        }
    };
    let mut has_messages = true;
    loop {
        life.wait_for("the database", || probe(has_messages)).await;
        tokio::time::sleep(PROBE_PAUSE).await;
        has_messages = survey.next().await.is_none_or(|findings| findings.has_messages);
    }
}

/// Answers with the length of the outbox, and the documents that have been found unreadable.
fn check(server: &Server, has_messages: bool) -> Result<(usize, Vec<isospin_store::Error>)> {
    let unreadable = match server.store.check() {
        Err(refusal @ Superseded(_)) => stop(&refusal),
        checked => checked?,
    };
    let waiting = if has_messages { server.store.read(|tx| tx.outbox_total(BUS_QUEUE))? } else { 0 };
    Ok((waiting, unreadable))
}

/// A server that stayed would go on taking its share of the agents' calls, and fail them.
fn stop(refusal: &isospin_store::Error) -> ! {
    tracing::error!("stopping: {refusal}");
    std::process::exit(1)
}
