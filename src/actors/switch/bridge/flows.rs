//! What a bridge should hold, and who waits for the switch to have it.

use std::{cell::RefCell, rc::Rc};

use anyhow::Result;
use isospin_ovs::{Flow, OpenFlow};
use isospin_supervision::{Later, Waiters, fault_point};
use tokio::sync::{Mutex, Notify, watch};

use super::groups::Groups;
use crate::{
    actors::switch::layout::{BridgeSpec, Kind},
    msgs::actors::bridge::{Condition, Progress},
    plan::flows::{
        LEARNED_COOKIE, Owner,
        addresses::{self, Page},
        desired::Desired,
        integration, tunnel,
    },
};

type Outcome = Result<(), String>;

/// One incarnation's state, which its handlers change while its writer waits for the switch. No other actor has it.
pub(super) struct BridgeFlows {
    pub spec: Rc<BridgeSpec>,
    pub desired: RefCell<Desired>,
    pub groups: Groups,
    pub revised: Notify,
    /// Held from taking changes out of `desired` until the switch has them, and while comparing the two.
    pub turn: Mutex<()>,
    progress: watch::Sender<Progress>,
    /// Each with the revision of `desired` when it asked.
    waiters: RefCell<Waiters<(Condition, u64), Outcome>>,
}

impl BridgeFlows {
    pub(super) fn new(spec: Rc<BridgeSpec>) -> Self {
        Self {
            spec,
            desired: RefCell::default(),
            groups: Groups::default(),
            revised: Notify::new(),
            turn: Mutex::default(),
            progress: watch::Sender::default(),
            waiters: RefCell::default(),
        }
    }

    /// `change` says whether it changed anything.
    pub(super) fn revise(&self, change: impl FnOnce(&mut Desired) -> bool) {
        let mut desired = self.desired.borrow_mut();
        if change(&mut desired) {
            fault_point();
            desired.revision += 1;
            self.revised.notify_one();
        }
    }

    pub(super) fn follow_progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub(super) fn set_progress(&self, progress: Progress) {
        self.progress.send_replace(progress);
        self.waiters.borrow_mut().answer(|(condition, revision)| self.judge(condition, *revision));
    }

    /// The switch has rejected a bundle.
    pub(super) fn answer_refusals(&self) {
        self.waiters.borrow_mut().answer(|(condition, revision)| match condition {
            Condition::AddressesRefused(_) => self.judge(condition, *revision),
            _ => None,
        });
    }

    pub(super) fn wait_for(&self, condition: Condition) -> Later<Outcome> {
        let revision = self.desired.borrow().revision;
        let now = self.judge(&condition, revision);
        self.waiters.borrow_mut().add((condition, revision), now)
    }

    /// `None` while the caller has to go on waiting.
    fn judge(&self, condition: &Condition, asked_at: u64) -> Option<Outcome> {
        let mut desired = self.desired.borrow_mut();
        let holds = match (condition, *self.progress.borrow()) {
            (&Condition::AddressesRefused(set), _) => return Some(Err(desired.addresses.refusal(set)?.to_owned())),
            (Condition::NoOldFlows, progress) => matches!(progress, Progress::Away | Progress::Committed(_)),
            (_, Progress::Starting | Progress::Away | Progress::Holding) => false,
            (&Condition::Confirmed(owner @ (Owner::Port(_) | Owner::Network(_))), _) => {
                desired.backlog.is_confirmed(owner)
            }
            (Condition::Confirmed(_) | Condition::Committed, Progress::Committed(revision)) => revision >= asked_at,
            (Condition::PortsConfirmed(ports), _) => {
                ports.iter().all(|&port| desired.backlog.is_confirmed(Owner::Port(port)))
            }
            (&Condition::NetworkConfirmed(vlan), _) => !desired.backlog.has_ports_waiting(vlan),
            (Condition::Drained, _) => !desired.has_backlog(),
            (&Condition::Vacated(port, ofport), _) => !desired.backlog.is_vacating(Owner::Port(port), ofport),
            (&Condition::AddressesInstalled(set), _) => desired.addresses.is_installed(set),
        };
        match condition {
            _ if !holds => None,
            &Condition::Confirmed(owner) => Some(desired.flows.take_refusal(owner).map_or(Ok(()), Err)),
            _ => Some(Ok(())),
        }
    }

    /// The tables that the switch itself writes.
    pub(super) fn learned_tables(&self) -> &'static [u8] {
        match self.spec.kind {
            Kind::Integration => &integration::LEARNED_TABLES,
            Kind::Tunnel => &[tunnel::table::LEARNED],
            Kind::Physical => &[],
        }
    }

    pub(super) fn has_learned(&self, flow: &Flow) -> bool {
        self.learned_tables().contains(&flow.table) && flow.cookie == LEARNED_COOKIE
    }

    /// How the bridge differs from what is wanted, in words. What it has learned does not count.
    pub(super) async fn drift(&self, openflow: &OpenFlow) -> Result<Vec<String>> {
        let mut drift = self.outside_changes(openflow).await?;
        drift.extend(self.desired.borrow().shortfalls());
        Ok(drift)
    }

    /// How the bridge differs from what has been written to it, in words.
    pub(super) async fn outside_changes(&self, openflow: &OpenFlow) -> Result<Vec<String>> {
        let no_commit = self.turn.lock().await;
        let (flows, meters) = (self.owners_flows(openflow).await?, openflow.meters().await?);
        let mut changes = self.groups.drift(openflow).await?;
        changes.extend(self.desired.borrow().flows.differences(flows, meters));
        drop(no_commit);

        let pages = self.desired.borrow().addresses.pages();
        for page in pages {
            let _no_commit = self.turn.lock().await;
            let found = address_flows(openflow, page).await?;
            changes.extend(self.desired.borrow().addresses.differences(page, found));
        }
        Ok(changes)
    }

    /// The flows on the switch that are neither learned nor, by their cookie, those of a set's address.
    pub(super) async fn owners_flows(&self, openflow: &OpenFlow) -> Result<Vec<Flow>> {
        let mut flows = openflow.flows_with_cookie(None, 0, addresses::COOKIE_FLAG).await?;
        flows.retain(|flow| !self.has_learned(flow));
        Ok(flows)
    }
}

pub(crate) async fn address_flows(openflow: &OpenFlow, page: Page) -> Result<Vec<Flow>> {
    let (cookie, mask) = page.cookies();
    Ok(openflow.flows_with_cookie(None, cookie, mask).await?)
}
