//! Starting, watching and stopping daemons, whatever the back end.

use std::rc::Rc;

use anyhow::Result;

use super::{
    backend::Backend,
    identity::Daemon,
    process::{self, Process},
};
use crate::host::{files, netns::Netns};

/// Starts, finds, watches and stops daemons through one back end.
#[derive(Clone)]
pub(crate) struct Daemons(Rc<dyn Backend>);

impl Daemons {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        Self(Rc::new(backend))
    }

    /// Ends every earlier copy, then starts the daemon. `prepare` runs in between, while none is running.
    pub(crate) async fn start(
        &self,
        daemon: &Daemon,
        netns: &Netns,
        args: &[String],
        prepare: impl Future<Output = Result<()>>,
    ) -> Result<Process> {
        self.stop(daemon, Some(netns)).await?;
        let pid_file = daemon.pid_file.clone();
        files::blocking(move || Ok(pid_file.parent().map_or(Ok(()), files::create_public_dir)?)).await?;
        prepare.await?;
        self.0.start(daemon, netns, args).await
    }

    /// Waits for the daemon to end, and says how it did.
    pub(crate) async fn ended(&self, daemon: &Daemon, process: &Process) -> String {
        self.0.ended(daemon, process).await
    }

    /// Ends the daemon and any children that an earlier copy left behind, and returns when all are gone.
    pub(crate) async fn stop(&self, daemon: &Daemon, netns: Option<&Netns>) -> Result<()> {
        self.0.forget(daemon).await?;
        process::end_all(daemon, netns).await?;
        files::discard(daemon.pid_file.clone()).await
    }
}
