//! Starting, watching and stopping daemons, whatever the back end.

use std::rc::Rc;

use anyhow::Result;

use super::{
    backend::Backend,
    identity::Daemon,
    owners::Owners,
    process::{self, Process},
};
use crate::host::{files, netns::Netns};

/// Starts, finds, watches and stops daemons through one back end.
#[derive(Clone)]
pub(crate) struct Daemons {
    backend: Rc<dyn Backend>,
    owners: Rc<Owners>,
}

impl Daemons {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Rc::new(backend), owners: Rc::default() }
    }

    /// Ends every earlier copy, then starts the daemon. `prepare` runs in between, while none is running.
    pub(crate) async fn start(
        &self,
        daemon: &Daemon,
        netns: &Netns,
        args: &[String],
        prepare: impl Future<Output = Result<()>>,
    ) -> Result<Process> {
        self.backend.forget(daemon).await?;
        // A start that was cut short may have got its daemon going only after the stop that followed.
        if self.owners.note_start(daemon).await? || files::any_exists(vec![daemon.pid_file.clone()]).await? {
            process::end_all(daemon, Some(netns)).await?;
        }
        let pid_file = daemon.pid_file.clone();
        let make_room = move || {
            files::remove(&pid_file)?;
            Ok(pid_file.parent().map_or(Ok(()), files::create_public_dir)?)
        };
        files::blocking(make_room).await?;
        prepare.await?;
        self.backend.start(daemon, netns, args).await
    }

    /// Waits for the daemon to end, and says how it did.
    pub(crate) async fn ended(&self, daemon: &Daemon, process: &Process) -> String {
        self.backend.ended(daemon, process).await
    }

    /// Ends the daemon and any children that an earlier copy left behind, and returns when all are gone.
    pub(crate) async fn stop(&self, daemon: &Daemon, netns: Option<&Netns>) -> Result<()> {
        self.backend.forget(daemon).await?;
        process::end_all(daemon, netns).await?;
        self.owners.note_stop(daemon);
        files::discard(daemon.pid_file.clone()).await
    }
}
