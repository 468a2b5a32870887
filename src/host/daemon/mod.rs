//! Daemons inside network namespaces, which outlive the agent and are adopted by the next one.
//!
//! A daemon is started the classic way: it forks, writes its pid file, and its first process exits once it serves.
//! So it has one command line under every [`Backend`], and under stock Neutron too. A wrapper script may instead have
//! another container run it, which must share this process's PID namespace and the daemon's files.

mod arguments;
mod detached;
mod process;
mod transient;

use std::{path::PathBuf, rc::Rc};

use anyhow::Result;
pub(crate) use detached::Detached;
use futures::future::LocalBoxFuture;
pub(crate) use process::Process;
pub(crate) use transient::Transient;
use uuid::Uuid;

use super::{files, netns::Netns, program::Program};

/// Which daemon is meant, whether or not it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Daemon {
    pub(crate) program: Program,
    /// The network or router that it serves. Its command line contains this id.
    pub(crate) owner: Uuid,
    pub(crate) pid_file: PathBuf,
}

/// A way to start daemons and to hear of their end.
pub(crate) trait Backend {
    /// Starts the daemon and returns once it serves. No other copy is running.
    fn start<'a>(
        &'a self,
        daemon: &'a Daemon,
        netns: &'a Netns,
        args: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Process>>;

    /// Waits for the end of the process, which this back end may not have started, and says how it ended.
    fn ended<'a>(&'a self, daemon: &'a Daemon, process: &'a Process) -> LocalBoxFuture<'a, String>;

    /// Ends whatever the back end itself runs or remembers for the daemon.
    fn forget<'a>(&'a self, daemon: &'a Daemon) -> LocalBoxFuture<'a, Result<()>>;
}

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
