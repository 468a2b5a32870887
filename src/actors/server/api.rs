//! The API's listener and its workers.

use std::{net::TcpListener, time::Duration};

use anyhow::{Context, Result, bail};
use isospin_supervision::{Child, Life};

use super::{cores, store::Database};
use crate::{api, settings::Settings};

/// Time for requests in progress to be answered. One that is cut off is committed whole or not at all.
const FINISH_WITHIN: Duration = Duration::from_millis(300);

pub(crate) fn listen(settings: &Settings) -> Result<TcpListener> {
    let (host, port) = (settings.server.bind_host.as_str(), settings.server.bind_port);
    TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host} port {port} (bind_host, bind_port)"))
}

pub(crate) fn child(database: &Database) -> Child {
    let database = database.clone();
    Child::task("api", move |life| run(database.clone(), life)).stops_within(2 * FINISH_WITHIN)
}

async fn run(database: Database, life: Life) -> Result<()> {
    // Until there is a database nothing listens, so that a load balancer tries another server.
    let server = tokio::select! {
        server = database.server(&life) => server,
        () = life.stopping() => return Ok(()),
    };
    let listener = listen(&server.settings)?;
    let workers = server.settings.server.api_workers.unwrap_or_else(cores).max(1);
    life.note(format_args!("{}, {workers} workers", listener.local_addr()?));
    let mut serving = api::serve(server, listener, workers)?;
    let handle = serving.handle();
    tokio::select! {
        ended = &mut serving => bail!("the workers have stopped: {ended:?}"),
        () = life.stopping() => {}
    }
    let finish = futures::future::join(handle.stop(true), serving);
    tokio::time::timeout(FINISH_WITHIN, finish).await.ok();
    Ok(())
}
