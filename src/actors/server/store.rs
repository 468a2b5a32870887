//! Opens the database, and shows whether it answers.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use isospin_store::{
    DatabaseUrl,
    Error::{Refused, Superseded, Unavailable},
    Store,
};
use isospin_supervision::{Child, Life};
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    server::{Caller, Context, Error, KINDS, Result, Server, notify::BUS_QUEUE},
    settings::Settings,
};

/// How long the start waits to hear whether the database is acceptable.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);

/// The other actors' way to the database, which is empty until that has been opened and migrated.
#[derive(Clone)]
pub(crate) struct Database {
    settings: Arc<Settings>,
    opened: watch::Sender<Option<Server>>,
    /// Keeps agents' calls, which may all be waiting for one project's locks, from holding every connection.
    share: Arc<Semaphore>,
}

impl Database {
    /// Fails on a database that waiting would not mend, such as stock Neutron's. One that is away is no error.
    pub(crate) fn new(settings: &Arc<Settings>) -> anyhow::Result<Self> {
        settings.database.connection.expose().parse::<DatabaseUrl>()?;
        let share = Arc::new(Semaphore::new(settings.database.share_of_connections()));
        let database = Self { settings: settings.clone(), opened: watch::Sender::new(None), share };
        let (opener, (answer, answered)) = (database.clone(), mpsc::channel());
        std::thread::spawn(move || answer.send(opener.open()));
        match answered.recv_timeout(FIRST_ANSWER) {
            Ok(Err(refusal @ (Refused(_) | Superseded(_)))) => Err(refusal.into()),
            _ => Ok(database),
        }
    }

    fn open(&self) -> isospin_store::Result<()> {
        if self.opened.borrow().is_none() {
            let options = &self.settings.database;
            // The last connection is the outbox's own.
            let store = Store::open(options.connection.expose(), options.connections() - 1, KINDS)?;
            if let Ok(seconds) = u64::try_from(options.connection_recycle_time) {
                store.recycle_connections_after(Duration::from_secs(seconds));
            }
            let server = Server::new(store, self.settings.clone());
            self.opened.send_if_modified(|opened| opened.is_none() && opened.replace(server).is_none());
        }
        Ok(())
    }

    /// Waits visibly for the database to be open.
    pub(crate) async fn server(&self, life: &Life) -> Server {
        life.wait_until("the database", &mut self.opened.subscribe(), Clone::clone).await
    }

    pub(crate) async fn read<R: Send + 'static>(
        &self,
        work: impl FnMut(&Context) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        self.run_within_share(move |server| server.read(&Caller::system(), work)).await
    }

    pub(super) async fn write<R: Send + 'static>(
        &self,
        work: impl FnMut(&Context) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let write = move |server: &Server| server.write(&Caller::system(), work);
        // SQLite's writer has a connection apart.
        let apart = self.opened.borrow().as_ref().is_some_and(|server| server.store.has_one_writer());
        if apart { self.run(write).await } else { self.run_within_share(write).await }
    }

    /// Like [`run`](Self::run), which is for the outbox and the probes, but leaves connections for the API.
    pub(super) async fn run_within_share<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Server) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (work, share) = (self.prepare(work).await?, self.share.clone());
        // In a task of its own, so that a caller who stops polling keeps no permit from the others.
        let queued = tokio::spawn(async move {
            let _permit = share.acquire_owned().await;
            spawn_blocking(work).await
        });
        queued.await.map_err(Error::internal)?.map_err(Error::internal)?
    }

    /// Runs blocking work, once the database is open.
    pub(super) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Server) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        spawn_blocking(self.prepare(work).await?).await.map_err(Error::internal)?
    }

    async fn prepare<R: 'static>(
        &self,
        work: impl FnOnce(&Server) -> Result<R> + Send + 'static,
    ) -> Result<Box<dyn FnOnce() -> Result<R> + Send>> {
        let server = self.opened.subscribe().wait_for(Option::is_some).await.map_err(Error::internal)?.clone();
        let (server, span) = (server.ok_or_else(|| Error::internal("no database"))?, tracing::Span::current());
        Ok(Box::new(move || span.in_scope(|| work(&server))))
    }
}

pub(crate) fn child(database: &Database) -> Child {
    let database = database.clone();
    Child::task("store", move |life| run(database.clone(), life))
}

async fn run(database: Database, life: Life) -> anyhow::Result<()> {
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
    if database.opened.borrow().is_none() {
        life.waiting("the database");
    }
    life.wait_for("the database", open).await??;
    life.note(&database.settings.database.connection);

    // Connections are made on demand, so an outage needs no restart; this only shows it.
    let probe = || async {
        let checked = timeout(PROBE_DEADLINE, database.run(check)).await;
        let checked = checked.map_err(|_| format!("no answer in {PROBE_DEADLINE:?}"))?;
        let (waiting, unreadable) = checked.map_err(|error| error.message)?;
        crate::telemetry::metrics::queue_depth("outbox", waiting);
        match &unreadable[..] {
            [] => Ok(()),
            [only] => Err(only.to_string()),
            [first, rest @ ..] => Err(format!("{first}; `isospin doctor` names {} more", rest.len())),
        }
    };
    loop {
        life.wait_for("the database", probe).await;
        tokio::time::sleep(PROBE_EVERY).await;
    }
}

/// Answers with the length of the outbox, and the documents that have been found unreadable.
fn check(server: &Server) -> Result<(usize, Vec<isospin_store::Error>)> {
    let unreadable = match server.store.check() {
        Err(refusal @ Superseded(_)) => stop(&refusal),
        checked => checked?,
    };
    Ok((server.store.read(|tx| tx.outbox_total(BUS_QUEUE))?, unreadable))
}

/// A server that stayed would go on taking its share of the agents' calls, and fail them.
fn stop(refusal: &isospin_store::Error) -> ! {
    tracing::error!("stopping: {refusal}");
    std::process::exit(1)
}
