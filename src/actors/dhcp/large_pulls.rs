//! Which large networks are being pulled, and how each pull stands.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use futures::future::AbortHandle;
use isospin_model::NetworkId;
use tokio::sync::Notify;

use crate::msgs::inspect::Difference;

const UNLISTED: &str = "the server does not list this host's networks, whose ports may be too many for one message";

#[derive(Default)]
pub(super) struct Large {
    pub pulls: RefCell<BTreeMap<NetworkId, Pull>>,
    /// The list of all networks has timed out although the server answers other calls.
    pub is_unlisted: Cell<bool>,
    pub asked: Notify,
    pub finished: Notify,
}

#[derive(Default)]
pub(super) struct Pull {
    /// Whether it was asked for after the call on its way began.
    pub is_due: bool,
    pub call: Option<AbortHandle>,
    pub trouble: Option<String>,
}

impl Large {
    pub(super) fn pull(&self, network: NetworkId) {
        self.pulls.borrow_mut().entry(network).or_default().is_due = true;
        self.asked.notify_one();
    }

    pub(super) fn contains(&self, network: NetworkId) -> bool {
        self.pulls.borrow().contains_key(&network)
    }

    /// Gives up the pulls of the other networks, of which there is newer word.
    pub(super) fn retain(&self, keep: impl Fn(NetworkId) -> bool) {
        for (_, pull) in self.pulls.borrow_mut().extract_if(.., |network, _| !keep(*network)) {
            pull.call.iter().for_each(AbortHandle::abort);
        }
        self.finished.notify_waiters();
    }

    pub(super) fn is_unlisted(&self) -> bool {
        self.is_unlisted.get()
    }

    pub(super) fn mark_unlisted(&self) {
        self.is_unlisted.set(true);
        self.asked.notify_one();
    }

    pub(super) async fn all_finished(&self) {
        while !self.pulls.borrow().is_empty() {
            self.finished.notified().await;
        }
    }

    pub(super) fn awaited(&self) -> Vec<Difference> {
        let pulls = self.pulls.borrow();
        let each = pulls.iter().map(|(network, pull)| {
            let why = pull.trouble.as_deref().unwrap_or("no answer yet");
            Difference::new(
                format_args!("network {network}"),
                format_args!("the server has not listed its ports: {why}"),
            )
        });
        each.chain(self.is_unlisted().then(|| Difference::new("server", UNLISTED))).collect()
    }
}
