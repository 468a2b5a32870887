//! The one writer of a bridge's flows: commits what owners change, and undoes what anybody else does.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use isospin_ovs::{Change, Error, Flow, FlowEvent, FlowMonitor, OpenFlow};
use isospin_supervision::{Life, fault_point, others_are_idle};
use tokio::{
    task::yield_now,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::flows::{BridgeFlows, address_flows};
use crate::{
    msgs::actors::bridge::Progress,
    plan::{
        firewall::remote::Conjunction,
        flows::{
            COOKIE,
            addresses::{self, Page},
            desired::{Bundle, Desired},
            integration::table::CANARY,
        },
    },
    telemetry::metrics,
};

/// The least time between two comparisons, so that a rival writer cannot make us spin.
const AUDIT_PAUSE: Duration = Duration::from_secs(1);
/// The time between comparisons on an Open vSwitch older than 3.0, which has no flow monitor for OpenFlow 1.4.
const UNMONITORED_PAUSE: Duration = Duration::from_secs(30);
/// The time between looks at a wanted group, since no monitor tells of changes to one.
const GROUP_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Writer<'a> {
    pub bridge: &'a BridgeFlows,
    pub openflow: &'a OpenFlow,
    pub life: &'a Life,
}

/// The owners' flows, and a monitor from before they were read.
pub(super) struct ReadAhead {
    monitor: FlowMonitor,
    found: Vec<Flow>,
}

impl ReadAhead {
    /// A change that the monitor has yet to tell of is undone like any later one.
    fn if_unchanged(mut self) -> Option<Self> {
        self.monitor.next().now_or_never().is_none().then_some(self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    None,
    /// A reason to compare.
    Change,
    /// Somebody has added a flow with a cookie that a comparison page by page does not ask for.
    HiddenFlow,
}

impl Writer<'_> {
    /// Reads the flows while a take-over waits for the server, so that its end need not wait for that too.
    pub(super) async fn read_ahead(&self) -> Result<Option<ReadAhead>> {
        let Some(monitor) = self.monitor().await? else { return Ok(None) };
        Ok(Some(ReadAhead { monitor, found: self.bridge.owners_flows(self.openflow).await? }))
    }

    async fn monitor(&self) -> Result<Option<FlowMonitor>> {
        match self.openflow.monitor().await {
            Err(Error::Refused { reason, .. }) => {
                info!("the switch has no flow monitor ({reason}); flows are compared every {UNMONITORED_PAUSE:?}");
                Ok(None)
            }
            monitor => Ok(Some(monitor?)),
        }
    }

    pub(super) async fn run(&self, ahead: Option<ReadAhead>) -> Result<Infallible> {
        let (monitor, found) = match ahead.and_then(ReadAhead::if_unchanged) {
            Some(ReadAhead { monitor, found }) => (Some(monitor), Some(found)),
            None => (self.monitor().await?, None),
        };
        let unread = self.reconcile(found).await?;
        let guard = async {
            self.reconcile_pages(unread).await?;
            self.guard(monitor).await
        };
        tokio::select! {
            biased;
            ended = self.update() => ended,
            ended = guard => ended,
        }
    }

    async fn update(&self) -> Result<Infallible> {
        loop {
            if !self.bridge.desired.borrow().has_backlog() {
                self.bridge.revised.notified().await;
            }
            // Owners that were woken together get into one bundle.
            others_are_idle().await;
            let _turn = self.bridge.turn.lock().await;
            while !self.commit(Desired::take_bundle).await? {}
        }
    }

    async fn guard(&self, mut monitor: Option<FlowMonitor>) -> Result<Infallible> {
        let mut audited = Instant::now() - AUDIT_PAUSE;
        let mut groups_seen = Instant::now();
        let mut suspicion = Suspicion::None;
        loop {
            let due = audited + if monitor.is_some() { AUDIT_PAUSE } else { UNMONITORED_PAUSE };
            let wanted = suspicion != Suspicion::None || monitor.is_none();
            tokio::select! {
                biased;
                () = sleep_until(due), if wanted => {
                    self.audit(suspicion).await?;
                    (audited, suspicion) = (Instant::now(), Suspicion::None);
                }
                () = sleep_until(groups_seen + GROUP_PAUSE), if self.bridge.spec.setup.hashing => {
                    if self.has_other_groups().await? {
                        self.audit(Suspicion::Change).await?;
                    }
                    groups_seen = Instant::now();
                }
                Some(event) = next(monitor.as_mut()) => suspicion = suspicion.max(self.judge(&event)),
            }
        }
    }

    async fn has_other_groups(&self) -> Result<bool> {
        let _turn = self.bridge.turn.lock().await;
        Ok(!self.bridge.groups.drift(self.openflow).await?.is_empty())
    }

    /// Makes the bridge what it should be, but for the pages of addresses that it returns.
    async fn reconcile(&self, read_ahead: Option<Vec<Flow>>) -> Result<Vec<Page>> {
        let _turn = self.bridge.turn.lock().await;
        let found = match read_ahead {
            Some(found) => found,
            None => self.bridge.owners_flows(self.openflow).await?,
        };
        if let Some(unread) = self.write_differences(found).await? {
            return Ok(unread);
        }
        self.replace().await?;
        Ok(Vec::new())
    }

    /// Writes only what differs, if the bridge holds nothing but our own flows. `None` if that was not enough.
    /// The switch takes 50 flows in each turn of its loop, so reading them all is much quicker than writing them.
    async fn write_differences(&self, found: Vec<Flow>) -> Result<Option<Vec<Page>>> {
        let sample = self.bridge.desired.borrow().addresses.unread_sample();
        self.adopt(&sample).await?;
        // Addresses can wait only if the last to write here gave them the cookies that they have now.
        let is_paged = found.iter().any(|flow| flow.table == CANARY)
            && found.iter().all(|flow| Conjunction::of(flow).next().is_none())
            && self.bridge.desired.borrow().addresses.is_large();
        let found_addresses = if is_paged { None } else { Some(address_flows(self.openflow, Page::All).await?) };
        let is_foreign =
            found.iter().any(|flow| flow.cookie != COOKIE) || !found_addresses.iter().flatten().all(addresses::is_ours);
        if is_foreign || !self.openflow.groups().await?.is_empty() {
            return Ok(None);
        }
        let meters = self.openflow.meters().await?;
        self.bridge.groups.distrust();
        // An empty bridge is filled bundle by bundle, unless what was admitted for its predecessor would go first: those
        // flows name port numbers that other ports have now.
        if !found.is_empty() || self.bridge.desired.borrow().flow_count() > 0 {
            self.admit_all().await;
        }
        match self.commit(|desired| desired.take_reconciliation(found, found_addresses, &meters)).await {
            Ok(true) if is_paged => Ok(Some(Page::each())),
            Ok(taken) => Ok(taken.then(Vec::new)),
            // Anyone can use our cookie, even on a flow whose removal we cannot spell.
            Err(error) if is_rejection(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Owners' changes get their turns between the pages.
    async fn reconcile_pages(&self, pages: Vec<Page>) -> Result<()> {
        for page in pages {
            let _turn = self.bridge.turn.lock().await;
            let found = address_flows(self.openflow, page).await?;
            match self.commit(|desired| desired.take_page(page, found)).await {
                Ok(true) => {}
                Err(error) if !is_rejection(&error) => return Err(error),
                _ => return self.replace().await,
            }
        }
        Ok(())
    }

    /// One bundle, however large: nothing is known about how the flows that it removes work together with ours.
    async fn replace(&self) -> Result<()> {
        if self.bridge.desired.borrow().addresses.is_unread(Page::All) {
            self.adopt(&[Page::All]).await?;
        }
        loop {
            let meters = self.openflow.meters().await?;
            let mut spared = Vec::new();
            for &table in self.bridge.learned_tables() {
                // Only what the switch wrote is worth keeping, and it can learn that again.
                if self.openflow.flows(Some(table)).await?.iter().all(|flow| self.bridge.has_learned(flow)) {
                    spared.push(table);
                }
            }
            let unwanted = self.bridge.groups.unwanted(self.openflow).await?;
            self.bridge.groups.distrust();
            self.admit_all().await;
            let replacement = |desired: &mut Desired| {
                // The group may have come to be wanted since it was found.
                let removals = unwanted.into_iter().filter(|&id| self.bridge.groups.wanted_id() != Some(id));
                desired.take_replacement(removals.map(Change::RemoveGroup).collect(), &meters, &spared)
            };
            if self.commit(replacement).await? {
                return Ok(());
            }
        }
    }

    /// Reads what an earlier agent wrote for the sets that the server has yet to list.
    async fn adopt(&self, pages: &[Page]) -> Result<()> {
        for &page in pages {
            let found = address_flows(self.openflow, page).await?;
            self.bridge.desired.borrow_mut().addresses.adopt(page, &found);
        }
        Ok(())
    }

    async fn admit_all(&self) {
        while self.bridge.desired.borrow_mut().admit_for_comparison() {
            yield_now().await;
        }
    }

    /// Says whether the switch took the changes. If not, the owner of the one that it rejected has been set aside.
    /// The caller holds the bridge's turn.
    async fn commit(&self, take: impl FnOnce(&mut Desired) -> Bundle) -> Result<bool> {
        let bridge = self.bridge;
        bridge.groups.write().await?;
        let mut bundle = take(&mut bridge.desired.borrow_mut());
        let unread = bridge.desired.borrow().addresses.unread_in_bundle();
        if !unread.is_empty() {
            self.adopt(&unread).await?;
            bridge.desired.borrow().keep_adopted(&mut bundle);
        }
        metrics::queue_depth(bridge.spec.name(), bundle.changes.len());
        let outcome = if bundle.changes.is_empty() { Ok(()) } else { self.openflow.commit(&bundle.changes).await };
        metrics::queue_depth(bridge.spec.name(), 0);
        if let Err(error @ Error::Rejected { index, .. }) = &outcome
            && bridge.desired.borrow_mut().refuse(&bundle, *index, &error.to_string())
        {
            warn!(bridge = bridge.spec.name(), "{error}");
            bridge.answer_refusals();
            return Ok(false);
        }
        outcome?;
        fault_point();
        bridge.desired.borrow_mut().confirm();
        // The last page to be read leaves inherited addresses to remove.
        if bridge.desired.borrow().has_backlog() {
            bridge.revised.notify_one();
        }
        self.life.note(format_args!("{} flows", bridge.desired.borrow().flow_count()));
        bridge.set_progress(Progress::Committed(bundle.revision));
        Ok(true)
    }

    /// The monitor may also tell of our own changes, and late, so most events are only a reason to look.
    fn judge(&self, event: &FlowEvent) -> Suspicion {
        let desired = self.bridge.desired.borrow();
        let is_unexpected = match event {
            FlowEvent::Set(flow) | FlowEvent::Removed(flow) if self.bridge.has_learned(flow) => false,
            FlowEvent::Set(flow) | FlowEvent::Removed(flow) if addresses::is_ours(flow) => true,
            FlowEvent::Set(flow) if flow.cookie & addresses::COOKIE_FLAG != 0 && desired.addresses.is_large() => {
                return Suspicion::HiddenFlow;
            }
            FlowEvent::Set(flow) => desired.flows.in_place_of(flow).as_ref() != Some(flow),
            FlowEvent::Removed(flow) => desired.flows.in_place_of(flow).is_some(),
            FlowEvent::Missed => true,
        };
        if is_unexpected { Suspicion::Change } else { Suspicion::None }
    }

    async fn audit(&self, suspicion: Suspicion) -> Result<()> {
        let name = self.bridge.spec.name();
        if suspicion == Suspicion::HiddenFlow {
            warn!(bridge = name, "removing flows that somebody else has added");
            let _turn = self.bridge.turn.lock().await;
            self.replace().await?;
        } else {
            let changes = self.bridge.outside_changes(self.openflow).await?;
            let Some(first) = changes.first() else { return Ok(()) };
            warn!(bridge = name, "undoing {} outside changes; the first: {first}", changes.len());
            self.undo().await?;
        }
        metrics::drift_repaired(name);
        Ok(())
    }

    /// Replacing every flow undoes anything, but with many addresses it would hold up all owners for seconds.
    async fn undo(&self) -> Result<()> {
        if self.bridge.desired.borrow().addresses.is_large() {
            self.reconcile_pages(self.reconcile(None).await?).await?;
            if self.bridge.outside_changes(self.openflow).await?.is_empty() {
                return Ok(());
            }
        }
        let _turn = self.bridge.turn.lock().await;
        self.replace().await
    }
}

fn is_rejection(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Rejected { .. }))
}

async fn next(monitor: Option<&mut FlowMonitor>) -> Option<FlowEvent> {
    monitor?.next().await
}
