//! Watches for a restore of the database, and tells agents how far the database has come.
//!
//! A server that ran through the restore finds the database behind its own memory. One that starts afterwards announces
//! what it finds, and the agents that have heard more say so in a report.

use std::{sync::Arc, time::Duration};

use isospin_supervision::{Child, Life};
use tokio::{sync::watch, time::sleep};

use super::survey::Findings;
use crate::{
    api::{Error, Result},
    bus::Bus,
    msgs::{
        Target,
        history::{History, HistoryUpdate},
        topics,
    },
    server::framework::{
        Database, Server,
        outbox::history::{Observer, Stored},
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn child(
    database: &Database,
    bus: &Bus,
    observer: &Arc<Observer>,
    survey: watch::Sender<Findings>,
) -> Child {
    let (database, bus, observer) = (database.clone(), bus.clone(), observer.clone());
    Child::task("history", move |life| run(database.clone(), bus.clone(), observer.clone(), survey.clone(), life))
}

async fn run(
    database: Database,
    bus: Bus,
    observer: Arc<Observer>,
    survey: watch::Sender<Findings>,
    life: Life,
) -> anyhow::Result<()> {
    database.server(&life).await;
    let mut announced = None;
    loop {
        let looking = observer.clone();
        let outcome = match database.run(move |server| look(server, &looking)).await {
            Ok((history, findings)) => {
                survey.send_replace(findings);
                announce(&bus, history, announced).await
            }
            Err(error) => Err(error),
        };
        match &outcome {
            Ok(_) => life.ready(),
            Err(error) => life.waiting(format_args!("the database and the broker: {}", error.message)),
        }
        // The database may return from an outage restored.
        announced = outcome.ok();
        sleep(LOOK_EVERY).await;
    }
}

fn look(server: &Server, observer: &Observer) -> Result<(History, Findings)> {
    let (seen, reported) = (observer.seen(), observer.reported());
    let (mut history, findings) =
        server.store.read(|tx| -> Result<_> { Ok((Stored::read(tx)?.history, Findings::read(tx)?)) })?;
    if history.lacks(&seen) || history.lacks(&reported) {
        history = server.store.write(|tx| -> Result<_> {
            let mut stored = Stored::read(tx)?;
            stored.check(&[&seen, &reported]);
            tx.put(&stored)?;
            Ok(stored.history)
        })?;
    }
    observer.saw(&history);
    Ok((history, findings))
}

/// Answers with the epoch that agents have been told of.
async fn announce(bus: &Bus, history: History, announced: Option<u64>) -> Result<u64> {
    let epoch = history.epoch;
    if announced != Some(epoch) {
        bus.cast(&Target::fanout(topics::HISTORY), &HistoryUpdate { history }).await.map_err(Error::internal)?;
    }
    Ok(epoch)
}
