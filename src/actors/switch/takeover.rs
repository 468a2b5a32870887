//! Decides when bridges that already had flows get theirs replaced: once every port, network and tunnel on the host
//! has said what it wants. Until then the old flows go on forwarding, however long the server stays silent.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    rc::Rc,
};

use anyhow::Result;
use isospin_supervision::{Child, Life};
use tokio::sync::{Notify, watch};

use super::Switch;
use crate::plan::flows::Owner;

/// An owner that has started this often without deciding is crashing, and is taken to want nothing.
const MOST_STARTS: u8 = 4;

#[derive(Default)]
pub(super) struct Takeover {
    /// How often each owner has started; [`MOST_STARTS`] once it has decided.
    starts: RefCell<BTreeMap<Owner, u8>>,
    progress: Notify,
    complete: watch::Sender<bool>,
    completed_before: Cell<bool>,
    touched_host: Cell<bool>,
}

impl Takeover {
    pub(super) fn begin(&self) {
        self.starts.take();
        self.complete.send_replace(false);
    }

    pub(super) fn started(&self, owner: Owner) {
        self.advance(owner, 1);
    }

    /// The owner's flows are in the ledgers, and rest on the server's word.
    pub(super) fn decided(&self, owner: Owner) {
        self.advance(owner, MOST_STARTS);
    }

    /// The owner still lacks the server's word. After a first take-over that means it is new, and has no flows to lose.
    pub(super) fn unanswered(&self, owner: Owner) {
        if !self.is_first() {
            self.decided(owner);
        }
    }

    /// The owner is no longer on the host. A successor has to decide afresh.
    pub(super) fn left(&self, owner: Owner) {
        self.starts.borrow_mut().remove(&owner);
        self.nudge();
    }

    /// Something other than an owner has become ready.
    pub(super) fn nudge(&self) {
        self.progress.notify_one();
    }

    pub(super) fn is_complete(&self) -> bool {
        *self.complete.borrow()
    }

    /// Whether the flows on the switch may still be an earlier agent's.
    pub(super) fn is_first(&self) -> bool {
        !self.completed_before.get()
    }

    pub(super) fn completion(&self) -> watch::Receiver<bool> {
        self.complete.subscribe()
    }

    pub(super) fn touch_host(&self) {
        self.touched_host.set(true);
    }

    pub(super) fn has_touched_host(&self) -> bool {
        self.touched_host.get()
    }

    fn advance(&self, owner: Owner, steps: u8) {
        if !self.is_complete() {
            let mut starts = self.starts.borrow_mut();
            let count = starts.entry(owner).or_default();
            *count = count.saturating_add(steps);
            self.nudge();
        }
    }

    fn undecided(&self, owners: impl IntoIterator<Item = Owner>) -> usize {
        let starts = self.starts.borrow();
        owners.into_iter().filter(|owner| starts.get(owner).is_none_or(|&count| count < MOST_STARTS)).count()
    }
}

pub(crate) fn child(switch: &Rc<Switch>) -> Child {
    switch.actor("take-over", async |switch, _, life| run(switch, life).await)
}

async fn run(switch: &Switch, life: &Life) -> Result<Infallible> {
    let takeover = &switch.takeover;
    while let Some(what) = awaited(switch) {
        life.waiting(what);
        takeover.progress.notified().await;
    }
    life.ready();
    takeover.starts.take();
    takeover.completed_before.set(true);
    takeover.complete.send_replace(true);
    std::future::pending().await
}

/// What the take-over waits for, if it is not complete.
pub(super) fn awaited(switch: &Switch) -> Option<String> {
    if switch.takeover.is_complete() {
        return None;
    }
    let Some(ports) = switch.roster.listed() else { return Some("the list of ports".to_owned()) };
    let tunnels = switch.mesh.iter().flat_map(|mesh| mesh.owners());
    let macs = switch.settings.agent.enable_distributed_routing.then_some(Owner::DvrMacs);
    let counts = [
        ("the server's word on ports", switch.takeover.undecided(ports.into_iter().map(Owner::Port))),
        ("the server's list of DVR MACs", switch.takeover.undecided(macs)),
        ("tunnels", switch.takeover.undecided(tunnels)),
        ("networks", switch.takeover.undecided(switch.networks.all().iter().map(|network| network.owner()))),
    ];
    counts.into_iter().find(|&(_, count)| count > 0).map(|(what, count)| format!("{what}: {count} to go"))
}
