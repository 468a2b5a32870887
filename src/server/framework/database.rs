//! Transactions for async code, each on a blocking thread.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use futures::FutureExt;
use isospin_store::{
    DatabaseUrl,
    Error::{Refused, Superseded},
    Kind, Store,
};
use isospin_supervision::{Life, spawn_blocking};
use tokio::sync::{Semaphore, oneshot, watch};

use super::{Catalog, Context, Server};
use crate::{
    api::{Caller, Error, Result},
    settings::Settings,
};

/// How long the start waits to hear whether the database is acceptable.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// The server's way to the database, which is empty until that has been opened and migrated.
#[derive(Clone)]
pub(crate) struct Database {
    pub settings: Arc<Settings>,
    pub catalog: Arc<Catalog>,
    kinds: &'static [Kind],
    opened: watch::Sender<Option<Server>>,
    /// Keeps agents' calls, which may all be waiting for one project's locks, from holding every connection.
    share: Arc<Semaphore>,
}

impl Database {
    /// Fails on a database that waiting would not fix, such as stock Neutron's. One that is away is no error.
    pub fn new(settings: &Arc<Settings>, catalog: Catalog, kinds: &'static [Kind]) -> anyhow::Result<Self> {
        settings.database.connection.expose().parse::<DatabaseUrl>()?;
        let share = Arc::new(Semaphore::new(settings.database.share_of_connections()));
        let database = Self {
            settings: settings.clone(),
            catalog: Arc::new(catalog),
            kinds,
            opened: watch::Sender::new(None),
            share,
        };
        let (opener, (answer, answered)) = (database.clone(), mpsc::channel());
        std::thread::spawn(move || answer.send(opener.open()));
        match answered.recv_timeout(FIRST_ANSWER) {
            Ok(Err(refusal @ (Refused(_) | Superseded(_)))) => Err(refusal.into()),
            _ => Ok(database),
        }
    }

    pub fn is_open(&self) -> bool {
        self.opened.borrow().is_some()
    }

    /// Opens and migrates it, unless that has been done. This blocks.
    pub fn open(&self) -> isospin_store::Result<()> {
        if !self.is_open() {
            let options = &self.settings.database;
            // The last connection is the outbox's own.
            let store = Store::open(options.connection.expose(), options.connections() - 1, self.kinds)?;
            if let Ok(seconds) = u64::try_from(options.connection_recycle_time) {
                store.recycle_connections_after(Duration::from_secs(seconds));
            }
            let server = Server::new(store, self.settings.clone(), self.catalog.clone());
            self.opened.send_if_modified(|opened| opened.is_none() && opened.replace(server).is_none());
        }
        Ok(())
    }

    /// Waits visibly for the database to be open.
    pub async fn server(&self, life: &Life) -> Server {
        life.wait_until("the database", &mut self.opened.subscribe(), Clone::clone).await
    }

    pub async fn read<R: Send + 'static>(&self, work: impl FnMut(&Context) -> Result<R> + Send + 'static) -> Result<R> {
        self.run_within_share(move |server| server.read(&Caller::system(), work)).await
    }

    pub async fn write<R: Send + 'static>(
        &self,
        work: impl FnMut(&Context) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let write = move |server: &Server| server.write(&Caller::system(), work);
        // SQLite's writer has a connection apart.
        let apart = self.opened.borrow().as_ref().is_some_and(|server| server.store.has_one_writer());
        if apart { self.run(write).await } else { self.run_within_share(write).await }
    }

    /// Like [`run`](Self::run), which is for the outbox and the probes, but leaves connections for the API.
    pub async fn run_within_share<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Server) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (work, share) = (self.prepare(work).await?, self.share.clone());
        let (done, outcome) = oneshot::channel();
        let queued = async move {
            let _permit = share.acquire_owned().await;
            _ = done.send(spawn_blocking(work).await);
        };
        // In a task of its own, so that a caller who stops polling keeps no permit from the others.
        tokio::spawn(queued.boxed());
        outcome.await.map_err(Error::internal)?.map_err(Error::internal)?
    }

    /// Runs blocking work, once the database is open.
    pub async fn run<R: Send + 'static>(&self, work: impl FnOnce(&Server) -> Result<R> + Send + 'static) -> Result<R> {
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
