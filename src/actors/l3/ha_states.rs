//! Whether this host is active or standby for each HA router, and whether the server knows.

use std::collections::BTreeMap;

use isospin_model::RouterId;
use tokio::{sync::watch, time::Instant};

use crate::msgs::l3::HaState;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Standing {
    pub state: HaState,
    /// `None` once the server has been told.
    pub report_at: Option<Instant>,
}

/// How this host stands in each of its routers' elections.
#[derive(Default)]
pub(super) struct HaStates(pub watch::Sender<BTreeMap<RouterId, Standing>>);

impl HaStates {
    pub(super) fn get(&self, router: RouterId) -> Option<HaState> {
        self.0.borrow().get(&router).map(|standing| standing.state)
    }

    pub(super) fn set(&self, router: RouterId, standing: Option<Standing>) {
        self.0.send_if_modified(|all| match standing {
            Some(new) => all.insert(router, new) != standing,
            None => all.remove(&router).is_some(),
        });
    }

    /// A report can be lost, and the server forgets the states of an agent that it took for dead.
    pub(super) fn correct(&self, router: RouterId, believed: Option<HaState>) {
        let known = self.0.borrow().get(&router).copied();
        if let Some(Standing { state, report_at: None }) = known.filter(|known| Some(known.state) != believed) {
            self.set(router, Some(Standing { state, report_at: Some(Instant::now()) }));
        }
    }
}
