//! The back end for hosts without systemd: daemons detach themselves and are watched by pidfd.

use std::{
    fs::File,
    io::{Read, Seek},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::time::timeout;

use super::{backend::Backend, identity::Daemon, process::Process};
use crate::host::netns::Netns;

const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Detached;

impl Backend for Detached {
    fn start<'a>(
        &'a self,
        daemon: &'a Daemon,
        netns: &'a Netns,
        args: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Process>> {
        start(daemon, netns, args).boxed_local()
    }

    fn ended<'a>(&'a self, _: &'a Daemon, process: &'a Process) -> LocalBoxFuture<'a, String> {
        process.ended().map(|()| "died".to_owned()).boxed_local()
    }

    fn forget<'a>(&'a self, _: &'a Daemon) -> LocalBoxFuture<'a, Result<()>> {
        async { Ok(()) }.boxed_local()
    }
}

async fn start(daemon: &Daemon, netns: &Netns, args: &[String]) -> Result<Process> {
    let name = daemon.program.name;
    // Not a pipe, which would stay open for the daemon's life and break when the agent ends.
    let mut complaints = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    let stderr = complaints.try_clone()?;
    let spawned = daemon.program.spawn(Some(netns), args.to_vec(), |command| {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr).process_group(0)
    });
    let first_process = timeout(START_TIMEOUT, spawned.await?.wait()).await;
    let status = first_process.with_context(|| format!("{name} did not finish starting"))?;
    let status = status.with_context(|| format!("could not run {name}"))?;

    let mut text = Vec::new();
    complaints.rewind()?;
    complaints.take(2048).read_to_end(&mut text)?;
    ensure!(status.success(), "{name} refused to start ({status}): {}", String::from_utf8_lossy(&text).trim());
    Process::started(daemon, netns).await
}
