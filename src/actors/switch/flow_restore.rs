//! Lets established traffic outlive a restart of ovs-vswitchd, on the kernel's datapath.
//!
//! The kernel forwards what it has cached while ovs-vswitchd is away, but a starting ovs-vswitchd empties that cache.
//! With `flow-restore-wait` set it leaves the cache alone, and takes no new traffic, until the flag goes. So the flag is
//! set when ovs-vswitchd is found gone, and removed once the bridges have their flows again.

use std::{convert::Infallible, io::ErrorKind, time::Duration};

use actix::{Addr, MailboxError};
use anyhow::Result;
use isospin_ovs::{Controller, Error, OpenVswitch, Ovsdb, Replica, Select, Transaction};
use isospin_supervision::{Backoff, Child, Life, change_of, until, until_changed};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    bridges::Bridges,
    rows::{self, plan},
    session::Sessions,
    takeover::Takeover,
};
use crate::{
    actors::ovsdb::{OvsdbSession, task_on_switch},
    msgs::actors::{
        bridge::{Await, Condition},
        takeover::FollowTakeover,
    },
    plan::wiring,
};

const FLAG: &str = "flow-restore-wait";
/// In `external_ids` while the flag is ours, and not that of `ovs-ctl` or an operator.
const MARK: &str = "isospin-flow-restore-wait";
/// The flag stops new traffic on every bridge of the host, perhaps also the traffic to the server.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Every port waits for the flag to go, so those with very many flows may have to do without some for a while.
const LONGEST_WAIT_FOR_LARGE_SETS: Duration = Duration::from_secs(1);
const LAST_WORD_WITHIN: Duration = Duration::from_millis(500);

/// Whether this failure to reach a bridge shows that ovs-vswitchd has ended.
pub(super) fn is_gone(failure: &anyhow::Error) -> bool {
    matches!(
        failure.downcast_ref(),
        Some(Error::Connect { cause, .. }) if matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)
    )
}

pub(super) fn hold(replica: &Replica, bridges: &Bridges, change: &mut Transaction) {
    if replica.switch().is_some_and(|row| !wiring::is_on(&row.other_config, FLAG)) {
        change.put(Select::All, OpenVswitch::OTHER_CONFIG, [(FLAG, true)]);
        change.put(Select::All, OpenVswitch::EXTERNAL_IDS, [(MARK, true)]);
    }
    // Controllers are left out while the flag is set, and the return of a primary one would wipe the flows. So does
    // this change, which is why it waits for a moment when there are none.
    let bridges = bridges.iter().filter_map(|bridge| replica.bridges.named(bridge.spec.name()));
    for controller in bridges.filter_map(|bridge| wiring::controller_of(replica, bridge)) {
        change.set(controller.id, Controller::KIND, Some("service".to_owned()));
    }
}

#[derive(Clone)]
pub(crate) struct FlowRestore {
    pub ovsdb: OvsdbSession,
    pub sessions: Sessions,
    pub takeover: Addr<Takeover>,
    pub bridges: Bridges,
}

impl FlowRestore {
    /// Comes before `vswitchd` in the tree, so that it stops last and leaves no flag behind.
    pub(crate) fn child(self) -> Child {
        task_on_switch("flow-restore", move |life| self.clone().run(life)).stops_within(LAST_WORD_WITHIN)
    }

    async fn run(self, life: Life) -> Result<()> {
        let keep = async { self.follow_sessions(&self.ovsdb.connected(&life).await, &life).await };
        tokio::select! {
            biased;
            () = life.stopping() => {}
            Err(error) = keep => return Err(error),
        }
        let Some(ovsdb) = self.ovsdb.current() else { return Ok(()) };
        // The flag may be on its way.
        ovsdb.flush().await?;
        Ok(ovsdb.commit(plan(&ovsdb, release)).await?)
    }

    async fn follow_sessions(&self, ovsdb: &Ovsdb, life: &Life) -> Result<Infallible> {
        let mut sessions = self.sessions.0.clone();
        loop {
            let is_running = sessions.borrow_and_update().is_some();
            let pass = async {
                life.ready();
                // The flag may show only after the session has begun, if the actor that set it has restarted.
                while is_running && ovsdb.until(is_held).await.is_ok() {
                    self.release_when_restored(ovsdb, life).await?;
                }
                Ok(())
            };
            until_changed(pass, change_of(Some(&mut sessions))).await?;
        }
    }

    async fn release_when_restored(&self, ovsdb: &Ovsdb, life: &Life) -> Result<()> {
        life.waiting("the bridges' flows; the datapath forwards only what it has cached");
        let restored = async {
            // Those that are asked start after this actor, and discard what was sent before.
            while self.restored(ovsdb).await.is_err() {
                sleep(Backoff::LOCAL.delay(0)).await;
            }
        };
        match timeout(LONGEST_WAIT, restored).await {
            Ok(()) => info!("the flows are back; removing {FLAG}"),
            Err(_) => warn!("removing {FLAG}, although not every flow is back after {LONGEST_WAIT:?}"),
        }
        ovsdb.commit(plan(ovsdb, release)).await?;
        life.ready();
        Ok(())
    }

    async fn restored(&self, ovsdb: &Ovsdb) -> Result<(), MailboxError> {
        until(&mut self.takeover.send(FollowTakeover).await?, |&is_complete| is_complete).await;
        for bridge in self.bridges.iter().filter(|bridge| rows::has_bridge(ovsdb, bridge.spec.name())) {
            _ = bridge.address.send(Await(Condition::Committed)).await?.wait().await;
        }
        let drained = self.bridges.integration.address.send(Await(Condition::Drained)).await?;
        _ = timeout(LONGEST_WAIT_FOR_LARGE_SETS, drained.wait()).await;
        Ok(())
    }
}

fn is_held(replica: &Replica) -> bool {
    replica.switch().is_some_and(|row| row.external_ids.contains_key(MARK))
}

pub(super) fn release(replica: &Replica, change: &mut Transaction) {
    if is_held(replica) {
        change.remove_keys(Select::All, OpenVswitch::OTHER_CONFIG, [FLAG]);
        change.remove_keys(Select::All, OpenVswitch::EXTERNAL_IDS, [MARK]);
    }
}
