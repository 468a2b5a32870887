//! The outbox's queries beside a long backlog of notifications.

use std::time::{Duration, Instant};

use isospin_lab::{Database, Lab, Result};
use isospin_store::{Backlog, Store, Tx};

const BACKLOG: usize = 300_000;

/// PostgreSQL changes the plan of a statement after its fifth run.
fn median(store: &Store, query: impl Fn(&Tx) -> isospin_store::Result<usize>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..21 {
        let started = Instant::now();
        assert!(store.read(&query)? > 0);
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[10])
}

fn casts_and_batches_are_found(url: &str, analyze: impl Fn() -> Result<()>) -> Result<()> {
    let (store, payload) = (Store::open(url, 1, &[])?, "x".repeat(200));
    for _ in 0..BACKLOG / 1000 {
        store.write(|tx| (0..1000).try_for_each(|_| tx.outbox_push("events/topic/a", &payload)))?;
    }
    store
        .write(|tx| ["bus/a", "nova", "events/topic/b"].iter().try_for_each(|queue| tx.outbox_push(queue, &payload)))?;
    assert_eq!(store.read(|tx| tx.outbox_queues("events"))?, ["events/topic/a", "events/topic/b"]);
    assert_eq!(store.read(|tx| tx.outbox_batch("events/topic/a", 256, 2001))?.len(), 11);
    for _ in 0..2 {
        let whole = median(&store, |tx| tx.outbox_total("events"))?;
        let times = [
            median(&store, |tx| Ok(tx.outbox_heads("bus", &[], 256, Backlog::AlsoElsewhere)?.len()))?,
            median(&store, |tx| Ok(tx.outbox_heads("bus", &[], 1, Backlog::AlsoElsewhere)?.len()))?,
            median(&store, |tx| Ok(tx.outbox_peek("nova", 200)?.len()))?,
            median(&store, |tx| tx.outbox_len("nova"))?,
            median(&store, |tx| Ok(tx.outbox_queues("events")?.len()))?,
            median(&store, |tx| Ok(tx.outbox_batch("events/topic/a", 8, 1 << 20)?.len()))?,
            median(&store, |tx| Ok(tx.outbox_batch("events/topic/b", 8, 1 << 20)?.len()))?,
        ];
        println!("{times:?}, and {whole:?} to count the backlog");
        analyze()?;
    }
    Ok(())
}

#[test]
fn on_sqlite() -> Result<()> {
    let directory = tempfile::tempdir()?;
    casts_and_batches_are_found(&format!("sqlite:///{}/db", directory.path().display()), || Ok(()))
}

fn on_server(database: Database, analyze: &str) -> Result<()> {
    let lab = Lab::switches(0).database(database).up()?;
    casts_and_batches_are_found(&lab.database_url(lab.ctl(), "neutron")?, || lab.sql("neutron", analyze).map(drop))
}

#[test]
fn on_postgres() -> Result<()> {
    on_server(Database::Postgres, "ANALYZE isospin_outbox")
}

#[test]
fn on_mariadb() -> Result<()> {
    on_server(Database::MariaDb, "ANALYZE TABLE isospin_outbox")
}
