//! The actor that knows whether this host is active or standby for each HA router, and tells the server.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use actix::{Actor, Context};
use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Child, Life, Mailbox, handlers};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::agent::Agent;
use crate::msgs::{
    Target,
    actors::l3::{ReadHaState, ServerHasHaState, SetHaState},
    l3::{HaState, UpdateHaRoutersStates},
    topics,
};

/// When a host fails, many routers change at once.
const BATCHING: Duration = Duration::from_millis(100);
/// The least time for which a host leads before it says so, however short the advertisement interval is.
const SHORTEST_LEAD: Duration = Duration::from_secs(1);

type Reports = watch::Sender<BTreeMap<RouterId, Report>>;

#[derive(Clone, Copy, PartialEq)]
struct Report {
    state: HaState,
    /// `None` once the server has been told.
    due_at: Option<Instant>,
}

/// A state is reported after each change, and whenever the server shows another.
pub(crate) struct HaStates {
    reports: Reports,
    agent: Rc<Agent>,
    life: Life,
}

handlers!(HaStates { SetHaState => set, ReadHaState => read, ServerHasHaState => correct });

impl Actor for HaStates {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.spawn(context, send_reports(self.agent.clone(), self.reports.clone(), self.life.clone()));
    }
}

impl HaStates {
    pub(crate) fn child(mailbox: &Mailbox<Self>, agent: Rc<Agent>) -> Child {
        Child::actor("ha-states", mailbox, async move |life| Self {
            reports: Reports::default(),
            agent: agent.clone(),
            life,
        })
    }

    fn set(&mut self, SetHaState(router, state): SetHaState) {
        match state {
            // A host that hears its peer late leads for a moment, and must not draw the port bindings to itself.
            Some(HaState::Active) => {
                self.report(router, HaState::Active, self.agent.local.settings.l3.ha_vrrp_advert_int.max(SHORTEST_LEAD))
            }
            Some(state) => self.report(router, state, Duration::ZERO),
            None => _ = self.reports.send_if_modified(|reports| reports.remove(&router).is_some()),
        }
    }

    fn read(&mut self, ReadHaState(router): ReadHaState) -> Option<HaState> {
        self.reports.borrow().get(&router).map(|report| report.state)
    }

    fn correct(&mut self, ServerHasHaState(router, believed): ServerHasHaState) {
        let known = self.reports.borrow().get(&router).copied();
        if let Some(Report { state, due_at: None }) = known.filter(|known| Some(known.state) != believed) {
            self.report(router, state, Duration::ZERO);
        }
    }

    fn report(&self, router: RouterId, state: HaState, delay: Duration) {
        let report = Report { state, due_at: Some(Instant::now() + delay) };
        self.reports.send_modify(|reports| _ = reports.insert(router, report));
    }
}

async fn send_reports(agent: Rc<Agent>, reports: Reports, life: Life) -> Result<()> {
    let (server, mut changes) = (Target::any(topics::L3_PLUGIN), reports.subscribe());
    loop {
        let known = changes.borrow_and_update().clone();
        let active = known.values().filter(|report| report.state == HaState::Active).count();
        life.note(format_args!("{active} active, {} standby", known.len() - active));
        let Some(first) = known.values().filter_map(|report| report.due_at).min() else {
            changes.changed().await?;
            continue;
        };
        tokio::select! {
            biased;
            () = sleep_until(first) => sleep(BATCHING).await,
            changed = changes.changed() => {
                changed?;
                continue;
            }
        }
        // Each attempt says what is true by then.
        let attempt = async || {
            let mut due = reports.borrow().clone();
            due.retain(|_, report| report.due_at.is_some_and(|at| at <= Instant::now()));
            let states = due.iter().map(|(router, report)| (*router, report.state)).collect();
            agent.bus.cast(&server, &UpdateHaRoutersStates { host: agent.host(), states }).await.map(|()| due)
        };
        let told = life.wait_for("the broker", attempt).await;
        reports.send_modify(|reports| {
            let unchanged = reports.iter_mut().filter(|(router, report)| told.get(router) == Some(report));
            for (_, report) in unchanged {
                report.due_at = None;
            }
        });
    }
}
