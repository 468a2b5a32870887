//! An HA router's keepalived, and the actor that tells the server where this host leads.

use std::{path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Child, Life};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::{agent::Agent, ha_states::Standing};
use crate::{
    actors::daemon::{DaemonControl, DaemonSpec, Hooks},
    host::{
        daemon::{Daemon, Process},
        files,
        netns::Netns,
        program::KEEPALIVED,
    },
    msgs::{
        Target,
        l3::{HaState, UpdateHaRoutersStates},
        topics,
    },
    plan::{namespace::Layout, router::vrrp},
};

const STOCK_MONITOR: &str = "neutron-keepalived-state-change";
/// When a host fails, many routers change at once.
const BATCHING: Duration = Duration::from_millis(100);

/// One router's keepalived.
pub(super) struct Keepalived {
    agent: Rc<Agent>,
    router: RouterId,
    control: Rc<DaemonControl<Restart>>,
    /// Rung between the end of one keepalived and the start of the next.
    pub gone: Rc<Notify>,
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
    pub(super) fn new(agent: &Rc<Agent>, router: RouterId) -> Self {
        let control = DaemonControl::new(agent.keepalived(router), &agent.site);
        Self { agent: agent.clone(), router, control, gone: Rc::default() }
    }

    pub(super) fn child(&self) -> Child {
        self.control.child()
    }

    pub(super) async fn is_running(&self, netns: &Netns) -> bool {
        Process::find(&self.agent.keepalived(self.router), netns).await.is_some()
    }

    pub(super) async fn run(&self, netns: &Netns, layout: &Layout) {
        let (args, files) = self.agent.keepalived_order(self.router, netns, layout).await;
        let hooks = Restart { vrrp_pid_file: self.agent.vrrp_pid_file(self.router), gone: self.gone.clone() };
        self.control.set(DaemonSpec { netns: netns.clone(), args, files, hooks });
    }

    /// Notes the election's outcome for the server, and where a stock agent would look for it.
    pub(super) async fn record(&self, leads: bool) -> Result<()> {
        let state = if leads { HaState::Active } else { HaState::Standby };
        if self.agent.ha_states.get(self.router) != Some(state) {
            self.retire_stock_monitor().await?;
            let file = self.agent.ha_directory(self.router).join("state");
            let state_path = self.agent.site.settings.common.state_path.clone();
            let written = files::blocking(move || {
                files::update(&file, if leads { "primary" } else { "backup" })?;
                files::own_like(&file, &state_path);
                Ok(())
            });
            written.await?;
            info!("this host is {}", if leads { "active" } else { "a standby" });
            // A host that hears its peer late leads for a moment, and must not draw the port bindings to itself.
            let hold = if leads { self.agent.site.settings.l3.ha_vrrp_advert_int } else { Duration::ZERO };
            self.agent.ha_states.set(self.router, Some(Standing { state, report_at: Some(Instant::now() + hold) }));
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
        self.agent.ha_states.set(self.router, None);
        if self.control.may_be_running().await? || files::any_exists(vec![directory.clone()]).await? {
            self.retire_stock_monitor().await?;
            self.end(netns).await?;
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
    pub(crate) fn ha_reports(self: &Rc<Self>) -> Child {
        let agent = self.clone();
        Child::task("ha-states", move |life| agent.clone().report_states(life))
    }

    async fn report_states(self: Rc<Self>, life: Life) -> Result<()> {
        let (server, mut all) = (Target::any(topics::L3_PLUGIN), self.ha_states.0.subscribe());
        loop {
            let known = all.borrow_and_update().clone();
            let active = known.values().filter(|standing| standing.state == HaState::Active).count();
            life.note(format_args!("{active} active, {} standby", known.len() - active));
            let Some(first) = known.values().filter_map(|standing| standing.report_at).min() else {
                all.changed().await?;
                continue;
            };
            tokio::select! {
                biased;
                () = sleep_until(first) => sleep(BATCHING).await,
                changed = all.changed() => {
                    changed?;
                    continue;
                }
            }
            // Each attempt says what is true by then.
            let report = async || {
                let mut due = self.ha_states.0.borrow().clone();
                due.retain(|_, standing| standing.report_at.is_some_and(|at| at <= Instant::now()));
                let states = due.iter().map(|(router, standing)| (*router, standing.state)).collect();
                let host = self.site.settings.common.host.clone();
                self.bus.cast(&server, &UpdateHaRoutersStates { host, states }).await.map(|()| due)
            };
            let told = life.wait_for("the broker", report).await;
            self.ha_states.0.send_modify(|all| {
                let unchanged = all.iter_mut().filter(|(router, standing)| told.get(router) == Some(standing));
                unchanged.for_each(|(_, standing)| standing.report_at = None);
            });
        }
    }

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

    fn ha_directory(&self, router: RouterId) -> PathBuf {
        self.ha_files.join(router.to_string())
    }

    /// keepalived's arguments and files.
    pub(super) async fn keepalived_order(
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
        let settings = &self.site.settings;
        let wanted = vrrp::keepalived_files(layout, settings, &directory).into_iter().map(|(path, text)| {
            let private_to = path.ends_with(vrrp::CONFIGURATION).then(|| settings.common.state_path.clone());
            files::Wanted { path, text, private_to }
        });
        (args, wanted.collect())
    }
}
