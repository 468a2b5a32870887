//! An HA router's conntrackd.

use std::{path::PathBuf, rc::Rc, sync::Arc};

use anyhow::{Context, Result};
use isospin_model::RouterId;
use isospin_supervision::Child;

use super::agent::Agent;
use crate::{
    actors::daemon::{self, DaemonControl, DaemonSpec, Hooks},
    host::{
        daemon::Daemon,
        files,
        netns::Netns,
        program::{CONNTRACKD, Program},
    },
    plan::{namespace::Layout, router::conntrackd},
};

const SHELL: Program = Program { name: "sh", package: "dash" };

pub(super) struct Conntrackd {
    agent: Rc<Agent>,
    router: RouterId,
    /// With `ha_conntrackd_enabled`.
    control: Option<Rc<DaemonControl<Start>>>,
}

struct Start {
    lock_file: PathBuf,
    script: String,
}

impl Hooks for Start {
    type Earlier = ();

    /// It has no handler for SIGHUP.
    fn survives_reload((): &()) -> bool {
        false
    }

    /// One that was killed leaves its lock.
    async fn before_start(&self, (): &()) -> Result<()> {
        files::discard(self.lock_file.clone()).await
    }

    async fn after_start(&self, netns: &Netns) -> Result<()> {
        tell_state(netns, &self.script).await
    }
}

async fn tell_state(netns: &Netns, script: &str) -> Result<()> {
    let told = SHELL.run(netns, &["-c", script], "").await;
    told.map(drop).context("could not tell conntrackd whether this host is active")
}

impl Conntrackd {
    pub(super) fn new(agent: &Rc<Agent>, router: RouterId) -> Self {
        let is_enabled = agent.local.settings.l3.ha_conntrackd_enabled;
        let control = is_enabled.then(|| DaemonControl::new(agent.conntrackd(router), &agent.local));
        Self { agent: agent.clone(), router, control }
    }

    pub(super) fn child(&self) -> Option<Child> {
        self.control.as_ref().map(DaemonControl::child)
    }

    /// Runs it if the layout has one, and otherwise ends any that an earlier agent has left.
    pub(super) async fn run(&self, netns: &Netns, layout: &Layout) -> Result<()> {
        match self.control.as_ref().zip(self.agent.conntrackd_spec(self.router, netns, layout)) {
            Some((control, spec)) => control.set(spec),
            None => self.end(Some(netns)).await?,
        }
        Ok(())
    }

    /// For a host that has become active: returns once the copied connections are in the kernel.
    pub(super) async fn commit(&self, netns: &Netns, layout: &Layout) -> Result<()> {
        match self.agent.conntrackd_spec(self.router, netns, layout) {
            Some(spec) => tell_state(netns, &spec.hooks.script).await,
            None => Ok(()),
        }
    }

    /// Ends it until it is run again.
    pub(super) async fn end(&self, netns: Option<&Netns>) -> Result<()> {
        let daemon = self.agent.conntrackd(self.router);
        match &self.control {
            Some(control) if control.may_be_running().await? => control.stop(netns).await,
            None if files::any_exists(vec![daemon.pid_file.clone()]).await? => {
                self.agent.local.daemons.stop(&daemon, netns).await
            }
            _ => Ok(()),
        }
    }
}

impl Agent {
    fn conntrackd(&self, router: RouterId) -> Daemon {
        Daemon { program: CONNTRACKD, owner: router.0, pid_file: self.ha_directory(router).join(conntrackd::PID) }
    }

    fn conntrackd_spec(&self, router: RouterId, netns: &Netns, layout: &Layout) -> Option<DaemonSpec<Start>> {
        let directory = self.ha_directory(router);
        let text = conntrackd::configuration(layout, &self.local.settings, &directory)?;
        let path = directory.join(conntrackd::CONFIGURATION);
        let args = vec!["-d".to_owned(), "-C".to_owned(), path.to_string_lossy().into_owned()];
        let script = conntrackd::script(layout.vrrp.as_ref()?, &directory);
        let files = Arc::from([files::Wanted { path, text, private_to: None }]);
        let hooks = Start { lock_file: directory.join(conntrackd::LOCK), script };
        Some(DaemonSpec { netns: netns.clone(), args, files, hooks })
    }

    /// For `isospin verify`.
    pub(super) async fn conntrackd_problems(
        &self,
        router: RouterId,
        netns: &Netns,
        layout: &Layout,
    ) -> Result<Vec<String>> {
        match self.conntrackd_spec(router, netns, layout) {
            Some(spec) => daemon::differences(&self.conntrackd(router), netns, &spec.args, spec.files).await,
            None => Ok(Vec::new()),
        }
    }
}
