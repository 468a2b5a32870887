//! What a way of running daemons has to provide.

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::{identity::Daemon, process::Process};
use crate::host::netns::Netns;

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
