//! An agent's state reports, and the decision when it has to pull everything again.
//!
//! The two belong together because a pull is only complete after a report: the server schedules nothing to an agent
//! that it does not know, and pushes only the object versions that agents have reported.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use isospin_supervision::{Backoff, Child, Life, Tree};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::{info, warn};

use super::restores::Restores;
use crate::{
    bus::{Bus, Endpoint, RpcError},
    msgs::{
        Target,
        agent::{AgentState, AgentStatus, ReportAnswer, ReportState, StateBody},
        topics,
    },
    settings::Settings,
};

/// However often we report, a busy server gets this long to answer.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A dump that is restored under running servers may still be loading at the first pull, so another follows.
const SECOND_PULL_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Heartbeat {
    bus: Bus,
    state: watch::Receiver<Option<AgentState>>,
    report_interval: Duration,
    pull_interval: Duration,
    pulls: watch::Sender<u64>,
    registration: watch::Sender<Registration>,
    restores: Restores,
}

/// What outlives a reconnect.
#[derive(Default)]
struct Registration {
    /// The server has accepted a report with the start flag and the object versions.
    introduced: bool,
    trouble: Option<String>,
    server_is_isospin: bool,
}

impl Heartbeat {
    /// While `state` is `None` the role cannot work, and the server hears nothing.
    pub(crate) fn new(bus: &Bus, settings: &Settings, state: watch::Receiver<Option<AgentState>>) -> Self {
        Self {
            bus: bus.clone(),
            state,
            report_interval: settings.agent.report_interval,
            pull_interval: settings.isospin.pull_interval,
            pulls: watch::Sender::new(0),
            registration: watch::Sender::default(),
            restores: Restores::default(),
        }
    }

    /// Counts, from 1, the times that the role may have missed something: after each subscription, after being taken
    /// for dead, after a restore of the database, and at least every `pull_interval`.
    pub(crate) fn pulls(&self) -> watch::Receiver<u64> {
        self.pulls.subscribe()
    }

    /// How often the server has told of a restore of its database. A tick of [`pulls`](Self::pulls) follows each.
    pub(crate) fn restores(&self) -> u64 {
        self.restores.count()
    }

    /// Whether the last report was answered by isospin's server, which has methods that stock's lacks.
    pub(crate) fn server_is_isospin(&self) -> bool {
        self.registration.borrow().server_is_isospin
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Why the server cannot be reached, if it cannot.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.bus.outage().or_else(|| self.registration.borrow().trouble.clone())
    }

    /// The [`tree`](super::tree) of a role that keeps what the server tells it, with this heartbeat.
    pub(crate) fn tree(&self, endpoints: impl IntoIterator<Item = Endpoint>) -> Tree {
        let endpoints = self.restores.guard(endpoints).into_iter().map(Endpoint::passing_panics_on);
        super::tree(&self.bus, endpoints).child(self.child())
    }

    /// To be added to the role's [`tree`](super::tree).
    pub(crate) fn child(&self) -> Child {
        let heartbeat = self.clone();
        Child::task("heartbeat", move |life| heartbeat.clone().run(life))
    }

    async fn run(mut self, life: Life) -> anyhow::Result<()> {
        let mut unheard = self.bus.unheard().subscribe();
        loop {
            let all_heard = |names: &BTreeSet<String>| names.is_empty().then_some(());
            life.wait_until("the consumers", &mut unheard, all_heard).await;
            tokio::select! {
                biased;
                changed = unheard.changed() => changed?,
                _ = self.beat(&life) => {}
            }
        }
    }

    async fn beat(&mut self, life: &Life) -> Infallible {
        let mut next_pull = Instant::now();
        let (mut failures, mut restores) = (0, self.restores.count());
        loop {
            let state = life.wait_until("the role to be able to work", &mut self.state, Option::clone).await;
            let next_report = Instant::now() + self.report_interval;
            if self.registration.borrow().trouble.is_none() && !self.registration.borrow().introduced {
                self.troubled(life, "no answer yet");
            }
            let attempt = async {
                let answer = self.report(state).await.inspect_err(|trouble| self.troubled(life, trouble));
                if answer.is_err() {
                    sleep(Backoff::REMOTE.delay(failures)).await;
                }
                answer
            };
            // The report on its way may have gone to a server that has since been stopped.
            let answer = tokio::select! {
                biased;
                answer = attempt => answer,
                () = self.restores.report_due() => continue,
            };
            let (status, server_is_isospin) = match answer {
                Ok(ReportAnswer::Stock(status)) => (status, false),
                Ok(ReportAnswer::Isospin { status, history }) => {
                    self.restores.hear(&history);
                    (status, true)
                }
                Err(_) => {
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
            failures = 0;
            life.ready();
            let was_introduced = self
                .registration
                .send_replace(Registration { introduced: true, trouble: None, server_is_isospin })
                .introduced;
            if status == AgentStatus::New && was_introduced {
                warn!("the server had forgotten this agent");
                self.registration.send_modify(|registration| registration.introduced = false);
                next_pull = Instant::now();
                continue;
            }
            if status == AgentStatus::Revived {
                info!("the server had taken this agent for dead");
            }
            if self.restores.take_need_to_pull() || status == AgentStatus::Revived || Instant::now() >= next_pull {
                self.pulls.send_modify(|count| *count += 1);
                next_pull = Instant::now() + self.pull_interval.mul_f64(1.0 - fastrand::f64() / 4.0);
                if std::mem::replace(&mut restores, self.restores.count()) != restores {
                    next_pull = next_pull.min(Instant::now() + SECOND_PULL_AFTER);
                }
            }
            tokio::select! {
                biased;
                () = sleep_until(next_report.min(next_pull)) => {}
                () = self.restores.report_due() => {}
                Ok(()) = async { self.state.wait_for(Option::is_none).await.map(drop) } => {}
            }
        }
    }

    async fn report(&self, mut agent_state: AgentState) -> Result<ReportAnswer, String> {
        agent_state.start_flag = !self.registration.borrow().introduced;
        agent_state.resource_versions = agent_state.resource_versions.filter(|_| agent_state.start_flag);
        let time = chrono::Utc::now().format(ReportState::TIME_FORMAT).to_string();
        let report =
            ReportState { agent_state: StateBody { agent_state, history: Some(self.restores.history()) }, time };
        let patience = self.report_interval.max(SHORTEST_TIMEOUT);
        let answer = self.bus.call_within(&Target::any(topics::REPORTS), &report, patience).await;
        let ignored = || "it ignored a report dated before its own start; if that lasts, compare the clocks".to_owned();
        answer.map_err(|error: RpcError| error.to_string())?.ok_or_else(ignored)
    }

    fn troubled(&self, life: &Life, trouble: &str) {
        life.waiting(format_args!("the server: {trouble}"));
        let trouble = format!("the server does not take this agent's reports: {trouble}");
        self.registration.send_modify(|registration| registration.trouble = Some(trouble));
    }
}
