//! Has the datapath forget the connections of the zones that are due.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use actix::Addr;
use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use isospin_supervision::{Call, Child, Life, change_of, until};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::{
    actor::Conntrack,
    datapath::{Datapath, KeptAppctl},
};
use crate::{
    actors::switch::{
        bridge::Bridge,
        bridges,
        session::{Session, Sessions},
        takeover::Takeover,
    },
    msgs::actors::{
        bridge::{Condition, FollowProgress, Progress},
        conntrack::{FollowZones, ListDueZones, PlanSweep, Swept},
        takeover::FollowTakeover,
    },
    plan::flows::LocalVlan,
};

const RETRY: Duration = Duration::from_secs(1);
const STUCK_AFTER: Duration = Duration::from_secs(600);
/// After work on the table, whatever no port waits for stays away this many times as long as it took.
pub(super) const REST: u32 = 5;

pub(crate) struct Sweeper {
    pub datapath: Datapath,
    pub conntrack: Addr<Conntrack>,
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
}

impl Sweeper {
    pub(crate) fn child(self, sessions: &Sessions) -> Child {
        sessions.task("conntrack", async move |session, life| self.run(session, life).await)
    }

    /// Zones are swept side by side, so that one with very many connections delays only its own ports.
    async fn run(&self, session: &Session, life: &Life) -> Result<Infallible> {
        // Until the bridge has a writer, the old flows go on making records.
        until(&mut self.integration.call(FollowProgress).await, |now| matches!(now, Progress::Committed(_))).await;
        let is_taken_over = self.takeover.call(FollowTakeover).await;
        let mut changed = self.conntrack.call(FollowZones).await;
        let appctl = KeptAppctl::default();
        let (mut sweeps, mut busy, mut rested_at) = (FuturesUnordered::new(), BTreeSet::new(), Instant::now());
        loop {
            changed.mark_unchanged();
            let due = self.conntrack.call(ListDueZones).await;
            let is_rested = rested_at <= Instant::now();
            for &(vlan, is_awaited) in &due {
                if (is_awaited || (is_rested && busy.is_empty())) && busy.insert(vlan) {
                    let plan = PlanSweep { vlan, knows_all_ports: *is_taken_over.borrow() };
                    sweeps.push(self.attempt(plan, session, &appctl, life));
                }
            }
            tokio::select! {
                biased;
                Some((vlan, took)) = sweeps.next() => {
                    busy.remove(&vlan);
                    rested_at = Instant::now() + RETRY.min(took * REST);
                }
                () = change_of(Some(&mut changed)) => {}
                () = sleep_until(rested_at), if !due.is_empty() && !is_rested => {}
            }
        }
    }

    /// Says which zone it was, and how long the datapath took. After a failure the zone is still due.
    async fn attempt(
        &self,
        plan: PlanSweep,
        session: &Session,
        appctl: &KeptAppctl,
        life: &Life,
    ) -> (LocalVlan, Duration) {
        let (sweep, losers) = self.conntrack.call(plan).await;
        if !losers.is_empty() {
            _ = bridges::wait_for(&self.integration, Condition::PortsConfirmed(losers)).await;
        }
        let (began, zone, sweep) = (Instant::now(), sweep.zone, Arc::new(sweep));
        let _busy = life.busy(format_args!("sweeping zone {zone}"), STUCK_AFTER);
        match self.datapath.sweep(&session.openflow, appctl, sweep.clone()).await {
            Ok(()) => {
                debug!(%zone, "swept");
                self.conntrack.cast(Swept(sweep));
                life.ready();
            }
            Err(error) => {
                warn!(%zone, "cannot end the connections of past owners: {error:#}");
                life.waiting(format_args!("the datapath to forget connections in zone {zone}: {error:#}"));
                sleep(RETRY).await;
            }
        }
        (zone, began.elapsed())
    }
}
