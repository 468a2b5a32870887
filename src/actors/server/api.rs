//! The API's listener and its workers.

use std::{convert::Infallible, net::TcpListener, time::Duration};

use anyhow::{Context, Result, bail};
use isospin_supervision::{Child, Life};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{cores, survey::Survey};
use crate::{
    api,
    server::{
        framework::{Database, Server},
        plugins::nova::queue,
    },
    settings::Settings,
};

/// Time for requests in progress to be answered. One that is cut off is committed whole or not at all.
const FINISH_WITHIN: Duration = Duration::from_millis(300);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) fn listen(settings: &Settings) -> Result<TcpListener> {
    let (host, port) = (settings.server.bind_host.as_str(), settings.server.bind_port);
    TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host} port {port} (bind_host, bind_port)"))
}

pub(crate) fn child(database: &Database, survey: Survey) -> Child {
    let database = database.clone();
    Child::task("api", move |life| run(database.clone(), survey.clone(), life)).stops_within(2 * FINISH_WITHIN)
}

async fn run(database: Database, survey: Survey, life: Life) -> Result<()> {
    // Until there is a database nothing listens, so that a load balancer tries another server.
    let server = tokio::select! {
        server = database.server(&life) => server,
        () = life.stopping() => return Ok(()),
    };
    let listener = listen(&server.settings)?;
    let workers = server.settings.server.api_workers.unwrap_or_else(cores).max(1);
    life.note(format_args!("{}, {workers} workers", listener.local_addr()?));
    let answered = watch::Sender::new(Instant::now());
    let settings = server.settings.clone();
    let mut serving = api::serve(server, settings, listener, workers, answered.subscribe())?;
    let handle = serving.handle();
    tokio::select! {
        ended = &mut serving => bail!("the workers have stopped: {ended:?}"),
        never = probe(&database, survey, &answered) => match never {},
        () = life.stopping() => {}
    }
    let finish = futures::future::join(handle.stop(true), serving);
    timeout(FINISH_WITHIN, finish).await.ok();
    Ok(())
}

/// Notes each time that the database answers, so that a health check has no need to wait for it.
async fn probe(database: &Database, mut survey: Survey, answered: &watch::Sender<Instant>) -> Infallible {
    loop {
        let query = database.run(|server: &Server| Ok(server.store.read(|tx| tx.outbox_peek(queue::QUEUE, 1))?));
        if survey.next().await.is_some() || matches!(timeout(PROBE_DEADLINE, query).await, Ok(Ok(_))) {
            answered.send_replace(Instant::now());
        }
    }
}
