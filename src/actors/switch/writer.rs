//! The one writer of a bridge's flows: commits what owners change, and undoes what anybody else does.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use isospin_ovs::{Change, Error, FlowEvent, FlowMonitor, OpenFlow};
use isospin_supervision::Life;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::bridge::{Bridge, Progress};
use crate::{
    plan::flows::{COOKIE, ledger::Ledger},
    telemetry::metrics,
};

/// The least time between two comparisons, so that a rival writer cannot make us spin.
const AUDIT_PAUSE: Duration = Duration::from_secs(1);
/// The time between comparisons on an Open vSwitch older than 3.0, which has no flow monitor for OpenFlow 1.4.
const UNMONITORED_PAUSE: Duration = Duration::from_secs(30);
/// The time between looks at a wanted group, since no monitor tells of changes to one.
const GROUP_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Writer<'a> {
    pub bridge: &'a Bridge,
    pub openflow: &'a OpenFlow,
    pub life: &'a Life,
}

impl Writer<'_> {
    pub(super) async fn run(&self) -> Result<Infallible> {
        let mut monitor = match self.openflow.monitor().await {
            Err(Error::Refused { reason, .. }) => {
                info!("no flow monitor ({reason}); outside changes are looked for every {UNMONITORED_PAUSE:?}");
                None
            }
            monitor => Some(monitor?),
        };
        if !self.mend().await? {
            self.replace().await?;
        }
        let mut audited = Instant::now() - AUDIT_PAUSE;
        let mut groups_seen = Instant::now();
        let mut suspicious = false;
        loop {
            let due = audited + if monitor.is_some() { AUDIT_PAUSE } else { UNMONITORED_PAUSE };
            let wanted = suspicious || monitor.is_none();
            tokio::select! {
                biased;
                () = sleep_until(due), if wanted => {
                    self.audit().await?;
                    (audited, suspicious) = (Instant::now(), false);
                }
                () = sleep_until(groups_seen + GROUP_PAUSE), if self.bridge.groups.wanted_id().is_some() => {
                    if !self.bridge.groups.drift(self.openflow).await?.is_empty() {
                        self.audit().await?;
                    }
                    groups_seen = Instant::now();
                }
                () = self.bridge.revised.notified() => self.update().await?,
                Some(event) = next(monitor.as_mut()) => suspicious = suspicious || self.is_unexpected(&event),
            }
        }
    }

    async fn update(&self) -> Result<()> {
        // Owners that were woken together get into one bundle.
        tokio::task::yield_now().await;
        while !self.commit(Ledger::take_changes).await? {}
        Ok(())
    }

    /// Writes only what differs, if the bridge holds nothing but our own flows, and says whether that was enough.
    /// The switch takes 50 flows in each turn of its loop, so reading them all is much quicker than writing them.
    async fn mend(&self) -> Result<bool> {
        let mut found = self.openflow.flows(None).await?;
        found.retain(|flow| !self.bridge.has_learned(flow));
        if found.iter().any(|flow| flow.cookie != COOKIE) || !self.openflow.groups().await?.is_empty() {
            return Ok(false);
        }
        let meters = self.openflow.meters().await?;
        self.bridge.groups.distrust();
        match self.commit(|ledger| ledger.take_mending(found, &meters)).await {
            // Anyone can use our cookie, even on a flow whose removal we cannot spell.
            Err(error) if matches!(error.downcast_ref(), Some(Error::Rejected { .. })) => Ok(false),
            outcome => outcome,
        }
    }

    async fn replace(&self) -> Result<()> {
        loop {
            let meters = self.openflow.meters().await?;
            let mut spared = self.bridge.learned_table();
            // Only what the switch wrote is worth keeping, and it can learn that again.
            if spared.is_some() && !self.openflow.flows(spared).await?.iter().all(|flow| self.bridge.has_learned(flow))
            {
                spared = None;
            }
            let unwanted = self.bridge.groups.unwanted(self.openflow).await?;
            self.bridge.groups.distrust();
            let replacement = |ledger: &mut Ledger| {
                // The group may have come to be wanted since it was found.
                let removals = unwanted.into_iter().filter(|&id| self.bridge.groups.wanted_id() != Some(id));
                removals.map(Change::RemoveGroup).chain(ledger.take_replacement(&meters, spared)).collect()
            };
            if self.commit(replacement).await? {
                return Ok(());
            }
        }
    }

    /// Says whether the switch took the changes. If not, the owner of the one that it rejected has been set aside.
    async fn commit(&self, take: impl FnOnce(&mut Ledger) -> Vec<Change>) -> Result<bool> {
        let _turn = self.bridge.turn.lock().await;
        self.bridge.groups.write().await?;
        let (revision, changes) = self.bridge.draw(take);
        metrics::queue_depth(self.bridge.name(), changes.len());
        let outcome = if changes.is_empty() { Ok(()) } else { self.openflow.commit(&changes).await };
        metrics::queue_depth(self.bridge.name(), 0);
        if let Err(error @ Error::Rejected { index, .. }) = &outcome {
            let owners = self.bridge.ledger.borrow_mut().refuse(&changes, *index, &error.to_string());
            if !owners.is_empty() {
                warn!(?owners, "{error}");
                return Ok(false);
            }
        }
        outcome?;
        self.life.note(format_args!("{} flows", self.bridge.ledger.borrow().flow_count()));
        self.bridge.progress.send_replace(Progress::Committed(revision));
        Ok(true)
    }

    /// The monitor may also tell of our own changes, and late, so this is only a reason to look.
    fn is_unexpected(&self, event: &FlowEvent) -> bool {
        let ledger = self.bridge.ledger.borrow();
        match event {
            FlowEvent::Set(flow) | FlowEvent::Removed(flow) if self.bridge.has_learned(flow) => false,
            FlowEvent::Set(flow) => ledger.in_place_of(flow).as_ref() != Some(flow),
            FlowEvent::Removed(flow) => ledger.in_place_of(flow).is_some(),
            FlowEvent::Missed => true,
        }
    }

    async fn audit(&self) -> Result<()> {
        let drift = self.bridge.drift(self.openflow).await?;
        if let Some(first) = drift.first() {
            warn!(bridge = self.bridge.name(), "undoing {} outside changes; the first: {first}", drift.len());
            self.replace().await?;
            metrics::drift_repaired(self.bridge.name());
        }
        Ok(())
    }
}

async fn next(monitor: Option<&mut FlowMonitor>) -> Option<FlowEvent> {
    monitor?.next().await
}
