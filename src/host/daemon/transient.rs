//! The back end for hosts with systemd: each daemon is a transient service of its own, not bound to the agent's.

use std::{path::Path, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use tokio::time::sleep;

use super::{backend::Backend, identity::Daemon, process::Process};
use crate::host::{
    files,
    netns::Netns,
    systemd::{Property, Systemd},
};

const SLICE: &str = "isospin.slice";
/// How long after the process has gone systemd may take to say why.
const SIGNAL_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct Transient(pub Systemd);

impl Backend for Transient {
    fn start<'a>(
        &'a self,
        daemon: &'a Daemon,
        netns: &'a Netns,
        args: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Process>> {
        async move {
            let program = daemon.program;
            let program = files::blocking(move || program.find()).await?;
            self.0.start(&unit(daemon), &properties(daemon, &program, netns, args)).await?;
            Process::started(daemon, netns).await
        }
        .boxed_local()
    }

    fn ended<'a>(&'a self, daemon: &'a Daemon, process: &'a Process) -> LocalBoxFuture<'a, String> {
        let signalled = async move {
            let unit = unit(daemon);
            let mut state = self.0.watch(&unit).await;
            state.wait_for(|state| state.runs(process.pid())).await.ok()?;
            let state = state.wait_for(|state| !state.runs(process.pid()) && !state.is_active()).await.ok()?;
            Some(format!("ended: {unit} {}", *state))
        };
        // The pidfd covers a daemon that stock Neutron started, and a death while the bus is away.
        let unsignalled = process.ended().then(|()| sleep(SIGNAL_TIMEOUT));
        async {
            tokio::select! {
                biased;
                Some(how) = signalled => how,
                () = unsignalled => "died".to_owned(),
            }
        }
        .boxed_local()
    }

    fn forget<'a>(&'a self, daemon: &'a Daemon) -> LocalBoxFuture<'a, Result<()>> {
        async { self.0.remove(&unit(daemon)).await }.boxed_local()
    }
}

fn unit(daemon: &Daemon) -> String {
    format!("isospin-{}-{}.service", daemon.program.name, daemon.owner)
}

fn properties(daemon: &Daemon, program: &Path, netns: &Netns, args: &[String]) -> Vec<Property<'static>> {
    let program = program.display().to_string();
    let command: Vec<String> = std::iter::once(&program).chain(args).cloned().collect();
    let mut properties = vec![
        ("Description", format!("{} in {}", daemon.program.name, netns.name()).into()),
        ("Slice", SLICE.into()),
        ("Type", "forking".into()),
        ("NetworkNamespacePath", netns.path().display().to_string().into()),
        // Otherwise a `$` in an argument would be read as a variable.
        ("ExecStartEx", vec![(program, command, vec!["no-env-expand"])].into()),
        ("TimeoutStartUSec", 30_000_000u64.into()),
        ("TimeoutStopUSec", 1_000_000u64.into()),
        // The supervision tree has the restart budget.
        ("StartLimitIntervalUSec", 0u64.into()),
    ];
    // Without one, systemd takes the only process that is left for the main one.
    if daemon.program.writes_pid_file() {
        properties.push(("PIDFile", daemon.pid_file.display().to_string().into()));
    }
    properties
}
