//! `isospin standalone`, `server` and `agent`: runs a supervision tree until told to stop.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use isospin_supervision::Observer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::{
    actors::control::Reloader,
    host::{capabilities, memory},
    settings::{ConfigArgs, Program, Role, Settings},
    supervisors,
    telemetry::logging,
};

/// Stopping tears nothing down, so there is nothing worth waiting longer for.
const STOP_TIMEOUT: Duration = Duration::from_millis(700);

/// Run one or more agents on this host
#[derive(Debug, clap::Args)]
pub(crate) struct Agent {
    /// Any of ovs, dhcp, l3, metadata and metering, separated by commas
    #[arg(value_name = "ROLE", value_delimiter = ',', required = true, hide_possible_values = true)]
    roles: Vec<Role>,
    #[command(flatten)]
    config: ConfigArgs,
}

impl Agent {
    pub(crate) fn run(mut self) -> Result<ExitCode> {
        ensure!(!self.roles.contains(&Role::Server), "the server is not an agent; run `isospin server`");
        self.roles.sort();
        self.roles.dedup();
        run(&Program::Roles(self.roles), self.config)
    }
}

pub(crate) fn run(program: &Program, config: ConfigArgs) -> Result<ExitCode> {
    capabilities::assume(program.roles())?;
    memory::limit_heaps(program.roles().contains(&Role::Server));
    let settings = Arc::new(config.load(program)?);
    logging::start(&settings)?;
    raise_descriptor_limit();
    let system = actix::System::new();
    let ended = system.block_on(serve(settings, config));
    // Dropping the runtime would wait for blocking calls, such as one to a database that has gone silent.
    std::mem::forget(system);
    ended.map(|()| ExitCode::SUCCESS)
}

async fn serve(settings: Arc<Settings>, config: ConfigArgs) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    for remark in settings.report.unknown() {
        warn!("{remark}");
    }

    let observer = Observer::new();
    let reloader = Reloader::new(config, settings.clone());
    let root = supervisors::root::tree(&settings, &observer, &reloader)?.start(&observer);
    info!("isospin {} runs {} on {}", env!("CARGO_PKG_VERSION"), settings.program.name(), settings.common.host);
    tokio::spawn(memory::keep_trimmed());
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => drop(reloader.reload()),
        }
    }
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    info!("stopping; flows, namespaces and daemons stay");
    if tokio::time::timeout(STOP_TIMEOUT, root.stop()).await.is_err() {
        warn!("exiting before every actor has stopped");
    }
    Ok(())
}

/// Each network and router holds several descriptors, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 16);
    if limit.current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).ok();
    }
}
