//! An HA router's keepalived.

use std::{path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Call, Child};
use tokio::sync::Notify;
use tracing::info;

use super::{agent::Agent, conntrackd::Conntrackd, ha_states::HaStates};
use crate::{
    actors::daemon::{DaemonControl, DaemonSpec, Hooks},
    host::{
        daemon::{Daemon, Process},
        files,
        netns::Netns,
        program::KEEPALIVED,
    },
    msgs::{
        actors::l3::{ReadHaState, SetHaState},
        l3::HaState,
    },
    plan::{namespace::Layout, router::vrrp},
};

const STOCK_MONITOR: &str = "neutron-keepalived-state-change";

/// One router's keepalived.
pub(super) struct Keepalived {
    agent: Rc<Agent>,
    ha_states: Addr<HaStates>,
    router: RouterId,
    control: Rc<DaemonControl<Restart>>,
    /// Notified between the end of one keepalived and the start of the next.
    pub gone: Rc<Notify>,
    /// Its files are in the same directory.
    pub conntrackd: Conntrackd,
}

struct Restart {
    vrrp_pid_file: PathBuf,
    gone: Rc<Notify>,
}

impl Hooks for Restart {
    type Earlier = ();
    /// keepalived overlooks a SIGHUP that comes while it starts.
    const SETTLING: Duration = Duration::from_secs(1);

    async fn before_start(&self, (): &()) -> Result<()> {
        self.gone.notify_one();
        files::discard(self.vrrp_pid_file.clone()).await
    }
}

impl Keepalived {
    pub(super) fn new(agent: &Rc<Agent>, ha_states: Addr<HaStates>, router: RouterId) -> Self {
        let control = DaemonControl::new(agent.keepalived(router), &agent.local);
        let conntrackd = Conntrackd::new(agent, router);
        Self { agent: agent.clone(), ha_states, router, control, gone: Rc::default(), conntrackd }
    }

    pub(super) fn child(&self) -> Child {
        self.control.child()
    }

    pub(super) async fn is_running(&self, netns: &Netns) -> bool {
        Process::find(&self.agent.keepalived(self.router), netns).await.is_some()
    }

    pub(super) async fn run(&self, netns: &Netns, layout: &Layout) {
        let (args, files) = self.agent.keepalived_spec(self.router, netns, layout).await;
        let hooks = Restart { vrrp_pid_file: self.agent.vrrp_pid_file(self.router), gone: self.gone.clone() };
        self.control.set(DaemonSpec { netns: netns.clone(), args, files, hooks });
    }

    /// Notes the election's outcome for the server, and where a stock agent would look for it.
    pub(super) async fn record(&self, leads: bool) -> Result<()> {
        let state = if leads { HaState::Active } else { HaState::Standby };
        if self.ha_states.call(ReadHaState(self.router)).await != Some(state) {
            self.retire_stock_monitor().await?;
            let file = self.agent.ha_directory(self.router).join("state");
            let state_path = self.agent.local.settings.common.state_path.clone();
            let written = files::blocking(move || {
                files::update(&file, if leads { "primary" } else { "backup" })?;
                files::own_like(&file, &state_path);
                Ok(())
            });
            written.await?;
            info!("this host is {}", if leads { "active" } else { "a standby" });
            self.ha_states.cast(SetHaState(self.router, Some(state)));
        }
        Ok(())
    }

    /// Ends keepalived until it is run again. A leader hands over to a peer at once.
    pub(super) async fn end(&self, netns: Option<&Netns>) -> Result<()> {
        self.control.stop(netns).await
    }

    /// Leaves the election, and removes its files.
    pub(super) async fn stop(&self, netns: Option<&Netns>) -> Result<()> {
        let directory = self.agent.ha_directory(self.router);
        self.ha_states.cast(SetHaState(self.router, None));
        if self.control.may_be_running().await? || files::any_exists(vec![directory.clone()]).await? {
            self.retire_stock_monitor().await?;
            self.end(netns).await?;
            self.conntrackd.end(netns).await?;
            files::discard(self.agent.vrrp_pid_file(self.router)).await?;
            files::discard(directory).await?;
        }
        Ok(())
    }

    /// A stock agent leaves a Python process for each router, which watches the election for it.
    async fn retire_stock_monitor(&self) -> Result<()> {
        let pid_file = self.agent.pid_files.join(format!("{}.monitor.pid.{STOCK_MONITOR}-monitor", self.router));
        let router = self.router.to_string();
        let retired = files::blocking(move || {
            Process::terminate_named(&pid_file, &[STOCK_MONITOR, &router]);
            files::remove(&pid_file)
        });
        retired.await
    }
}

impl Agent {
    pub(super) fn keepalived(&self, router: RouterId) -> Daemon {
        Daemon {
            program: KEEPALIVED,
            owner: router.0,
            pid_file: self.ha_files.join(format!("{router}.pid.keepalived")),
        }
    }

    fn vrrp_pid_file(&self, router: RouterId) -> PathBuf {
        self.ha_files.join(format!("{router}.pid.keepalived-vrrp"))
    }

    /// keepalived's arguments and files.
    pub(super) async fn keepalived_spec(
        &self,
        router: RouterId,
        netns: &Netns,
        layout: &Layout,
    ) -> (Vec<String>, Arc<[files::Wanted]>) {
        let (daemon, directory) = (self.keepalived(router), self.ha_directory(router));
        let paths = [directory.join(vrrp::CONFIGURATION), daemon.pid_file.clone(), self.vrrp_pid_file(router)];
        let [file, pid_file, vrrp_pid_file] = paths.map(|path| path.to_string_lossy().into_owned());
        let mut args = Vec::from(["-P", "-f", &file, "-p", &pid_file, "-r", &vrrp_pid_file, "-D"].map(String::from));
        // A stock agent in debug mode adds the last, which is not worth a fail-over to be rid of.
        if !Process::find(&daemon, netns).await.is_some_and(|process| process.runs_with(&args)) {
            args.pop();
        }
        let settings = &self.local.settings;
        let wanted = vrrp::keepalived_files(layout, settings, &directory).into_iter().map(|(path, text)| {
            let private_to = path.ends_with(vrrp::CONFIGURATION).then(|| settings.common.state_path.clone());
            files::Wanted { path, text, private_to }
        });
        (args, wanted.collect())
    }
}
