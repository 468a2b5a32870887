//! The actor that keeps one daemon, such as dnsmasq or radvd, running as it is wanted.
//!
//! It adopts a running copy whose arguments are right, reloads it when its files change, and restarts it when its
//! arguments do. When the daemon dies the actor does too, and its supervisor's restart brings both back.

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, Context};
use anyhow::{Result, bail};
use futures::FutureExt;
use isospin_supervision::{Backoff, Child, Life, Mailbox};
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::namespace::LocalHost;
use crate::host::{
    daemon::{Daemon, Daemons, Process},
    files,
    netns::Netns,
};

const TIMEOUT: Duration = Duration::from_secs(120);
const DISK_RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

/// How a daemon is wanted at one moment.
pub(crate) struct DaemonSpec<H> {
    pub netns: Netns,
    pub args: Vec<String>,
    /// What it reads again on SIGHUP.
    pub files: Arc<[files::Wanted]>,
    pub hooks: H,
}

/// What one kind of daemon needs besides its files.
pub(crate) trait Hooks: 'static {
    /// What the hooks note down before the files are replaced.
    type Earlier: Default;
    /// How long the daemon needs between one spec and the next.
    const SETTLING: Duration = Duration::ZERO;

    async fn before_writing(&self) -> Result<Self::Earlier> {
        Ok(Self::Earlier::default())
    }

    /// If not, it is restarted instead.
    fn survives_reload(_: &Self::Earlier) -> bool {
        true
    }

    /// Arguments for a new copy, which a running one may lack.
    fn start_args(&self) -> &[String] {
        &[]
    }

    /// Runs while no copy of the daemon does.
    async fn before_start(&self, _: &Self::Earlier) -> Result<()> {
        Ok(())
    }

    async fn after_start(&self, _: &Netns) -> Result<()> {
        Ok(())
    }

    async fn after_reload(&self, _: &Netns, _: &Self::Earlier) -> Result<()> {
        Ok(())
    }

    /// The daemon now acts on the spec.
    fn in_effect(&self) {}
}

/// The place where a daemon's specs are left. They outlast both their writer and the daemon's actor.
pub(crate) struct DaemonControl<H> {
    daemon: Daemon,
    daemons: Daemons,
    /// How often the files are looked at for damage.
    check_every: Duration,
    latest: watch::Sender<Option<Rc<DaemonSpec<H>>>>,
}

/// Each incarnation looks for the process afresh.
struct DaemonActor<H> {
    control: Rc<DaemonControl<H>>,
    life: Life,
}

impl<H: Hooks> Actor for DaemonActor<H> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.spawn(context, self.control.clone().run(self.life.clone()));
    }
}

impl<H: Hooks> DaemonControl<H> {
    pub(crate) fn new(daemon: Daemon, local: &LocalHost) -> Rc<Self> {
        let (daemons, check_every) = (local.daemons.clone(), local.settings.isospin.pull_interval);
        Rc::new(Self { daemon, daemons, check_every, latest: watch::Sender::new(None) })
    }

    /// Until its first spec, the actor leaves any running copy alone.
    pub(crate) fn child(self: &Rc<Self>) -> Child {
        let control = self.clone();
        let factory = async move |life| DaemonActor { control: control.clone(), life };
        Child::actor(self.daemon.program.name, &Mailbox::new(), factory).starts_within(TIMEOUT)
    }

    pub(crate) fn set(&self, spec: DaemonSpec<H>) {
        self.latest.send_replace(Some(Rc::new(spec)));
    }

    /// Withdraws the spec and ends the daemon.
    pub(crate) async fn stop(&self, netns: Option<&Netns>) -> Result<()> {
        self.latest.send_replace(None);
        self.daemons.stop(&self.daemon, netns).await
    }

    /// Whether there is anything to [`stop`](Self::stop), as far as a glance can tell.
    pub(crate) async fn may_be_running(&self) -> Result<bool> {
        let has_spec = self.latest.borrow().is_some();
        Ok(has_spec || files::any_exists(vec![self.daemon.pid_file.clone()]).await?)
    }

    async fn run(self: Rc<Self>, life: Life) -> Result<()> {
        let mut specs = self.latest.subscribe();
        loop {
            if specs.borrow().is_none() {
                life.note("not needed yet");
                life.ready();
            }
            specs.wait_for(Option::is_some).await?;
            tokio::select! {
                biased;
                _ = specs.wait_for(Option::is_none) => {}
                Err(error) = self.serve(&life) => return Err(error),
            }
        }
    }

    async fn serve(&self, life: &Life) -> Result<Infallible> {
        let mut specs = self.latest.subscribe();
        let mut known = None;
        loop {
            let Some(spec) = specs.wait_for(Option::is_some).await?.clone() else { continue };
            let busy = life.busy(format_args!("setting up {}", self.daemon.program.name), TIMEOUT);
            let process = self.apply(&spec, known.take(), life).await?;
            drop(busy);
            life.note(format_args!("pid {}", process.pid()));
            life.ready();
            spec.hooks.in_effect();
            tokio::select! {
                how = self.daemons.ended(&self.daemon, &process) => {
                    bail!("{} (pid {}) {how}", self.daemon.program.name, process.pid())
                }
                changed = sleep(H::SETTLING).then(|()| specs.changed()) => changed?,
                damaged = self.files_damaged(&spec) => damaged?,
            }
            known = Some(process);
        }
    }

    async fn files_damaged(&self, spec: &DaemonSpec<H>) -> Result<()> {
        loop {
            sleep(self.check_every).await;
            let wanted = spec.files.clone();
            let find = move || Ok(wanted.iter().find(|file| file.fault().is_some()).map(|file| file.path.clone()));
            if let Some(path) = files::blocking(find).await? {
                warn!("{} was changed from outside; writing it again", path.display());
                return Ok(());
            }
        }
    }

    async fn apply(&self, spec: &DaemonSpec<H>, known: Option<Process>, life: &Life) -> Result<Process> {
        let DaemonSpec { netns, args, hooks, .. } = spec;
        let earlier = hooks.before_writing().await?;
        let mut attempts = 0;
        let update = || {
            attempts += 1;
            let wanted = spec.files.clone();
            files::blocking(move || wanted.iter().try_fold(false, |any, file| Ok(any | file.update()?)))
        };
        // A full disk is an outage. As a crash it would park the actor for long after there is room again.
        let changed = life.wait_for_paced("a disk that takes its files", DISK_RETRIES, update).await;
        // An attempt that failed may have written some of them.
        let changed = changed || attempts > 1;

        let (wanted, pid_file, within) = (spec.files.clone(), self.daemon.pid_file.clone(), netns.clone());
        let looked = files::blocking(move || {
            let known = known.filter(|process| within.contains(process.pid()));
            // An adopted daemon may not have been told of the last files that were written for it.
            let is_behind = known.is_none() && wanted.iter().any(|file| files::is_newer(&file.path, &pid_file));
            Ok((known, changed || is_behind))
        });
        let (mut running, needs_reload) = looked.await?;
        if running.is_none() {
            running = Process::find(&self.daemon, netns).await;
        }
        let can_stay = |process: &Process| process.runs_with(args) && (!needs_reload || H::survives_reload(&earlier));
        match running.filter(can_stay) {
            Some(process) if needs_reload => {
                process.reload();
                hooks.after_reload(netns, &earlier).await?;
                Ok(process)
            }
            Some(process) => Ok(process),
            None => {
                let args = [args, hooks.start_args()].concat();
                let process = self.daemons.start(&self.daemon, netns, &args, hooks.before_start(&earlier)).await?;
                info!(pid = process.pid(), "started {}", self.daemon.program.name);
                if let Err(error) = hooks.after_start(netns).await {
                    // The actor's next incarnation would adopt it as it is.
                    self.daemons.stop(&self.daemon, Some(netns)).await?;
                    return Err(error);
                }
                Ok(process)
            }
        }
    }
}

/// How the daemon on the host differs from what these arguments and files would make it.
pub(crate) async fn differences(
    daemon: &Daemon,
    netns: &Netns,
    args: &[String],
    wanted: Arc<[files::Wanted]>,
) -> Result<Vec<String>> {
    let name = daemon.program.name;
    let process = match Process::find(daemon, netns).await {
        None => Some(format!("{name} is not running")),
        Some(process) => (!process.runs_with(args)).then(|| format!("{name} runs with other arguments")),
    };
    let describe = |file: &files::Wanted| Some(format!("{} {}", file.path.display(), file.fault()?));
    files::blocking(move || Ok(process.into_iter().chain(wanted.iter().filter_map(describe)).collect())).await
}
