//! An [`Extension`] adds to the one set of flows that a port sends the bridge, so a port never forwards with some of
//! its features and without others. It has no state: what its ports share belongs to an actor.

use std::{collections::BTreeMap, future::pending, rc::Rc};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, select_all},
};
use isospin_model::PortId;
use isospin_ovs::{Flow, OfPort};
use isospin_supervision::change_of;
use tokio::sync::watch;

use crate::{
    msgs::actors::{cache::Snapshot, networks::LocalNetwork},
    plan::{
        cache::{HostPort, Lookup},
        firewall::remote::{Conjunction, RemoteSet},
        flows::FlowSet,
    },
};

pub(crate) trait Extension {
    /// Its flows on the integration bridge that belong to no port.
    fn shared_flows(&self) -> Vec<Flow> {
        Vec::new()
    }

    /// Adds what it wants for a port. Runs again whenever the port changes, or anything that it read through `plan`.
    /// It may call the agent's actors, but other ports wait meanwhile.
    fn plan<'a>(&'a self, port: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()>;

    /// The port's flows have been withdrawn.
    fn release(&self, _: PortId) {}
}

/// A port that is about to get its flows.
#[derive(Clone, Copy)]
pub(crate) struct Wired<'a> {
    pub known: &'a HostPort,
    pub network: &'a LocalNetwork,
    pub device: &'a str,
    pub ofport: OfPort,
}

/// What the extensions want for one port.
#[derive(Default)]
pub(crate) struct Plan {
    pub wanted: FlowSet,
    /// Whether the port's traffic must pass the firewall's tables.
    pub filtered: bool,
    /// What is not known yet. Until it is, the port keeps the flows that it has.
    pub awaited: Option<String>,
    /// Whether it rests in part on the cache's disk copy.
    pub remembered: bool,
    /// What an operator should know, such as a rule that allows nothing.
    pub remarks: Vec<String>,
    /// The remote sets whose addresses the switch must have before the port is up.
    pub conjunctions: BTreeMap<RemoteSet, Conjunction>,
    /// One of those sets, if the server has yet to list it.
    pub unlisted: Option<RemoteSet>,
    /// Messages that follow the port's flows, and are not sent without them.
    pub with_flows: Vec<Box<dyn FnOnce()>>,
    changes: Vec<LocalBoxFuture<'static, ()>>,
}

impl Plan {
    /// Takes what the cache has said, and follows it.
    pub(super) fn read<T>(&mut self, Snapshot { value, changes }: Snapshot<T>) -> T {
        self.changes.push(changes.wait().boxed_local());
        value
    }

    /// Takes the latest value, and follows it.
    pub(super) fn watch<T: Clone + 'static>(&mut self, mut watched: watch::Receiver<T>) -> T {
        let value = watched.borrow_and_update().clone();
        self.changes.push(async move { change_of(Some(&mut watched)).await }.boxed_local());
        value
    }

    /// The value, if it is known. Operators know it as `what`.
    pub(super) fn rely_on<T>(&mut self, found: Lookup<T>, what: impl FnOnce() -> String) -> Option<T> {
        match found {
            Lookup::Pending => _ = self.awaited.get_or_insert_with(what),
            Lookup::Remembered(_) => self.remembered = true,
            Lookup::Absent | Lookup::Confirmed(_) => {}
        }
        found.known()
    }

    /// The plan is stale once `change` resolves.
    pub(crate) fn follow(&mut self, change: impl Future<Output = ()> + 'static) {
        self.changes.push(change.boxed_local());
    }

    pub(crate) fn send_with_flows(&mut self, send: impl FnOnce() + 'static) {
        self.with_flows.push(Box::new(send));
    }
}

/// In the order in which they plan.
#[derive(Clone)]
pub(crate) struct Extensions(pub Rc<[Box<dyn Extension>]>);

impl Extensions {
    pub(crate) fn shared_flows(&self) -> Vec<Flow> {
        self.0.iter().flat_map(|extension| extension.shared_flows()).collect()
    }

    /// The plan, and a future that resolves once it is stale.
    pub(crate) async fn plan(&self, port: &Wired<'_>) -> (Plan, impl Future<Output = ()> + use<>) {
        let mut plan = Plan::default();
        for extension in self.0.iter() {
            extension.plan(port, &mut plan).await;
        }
        let changes = std::mem::take(&mut plan.changes);
        let stale = async move {
            if changes.is_empty() {
                return pending().await;
            }
            select_all(changes).await;
        };
        (plan, stale)
    }

    pub(crate) fn release(&self, port: PortId) {
        for extension in self.0.iter() {
            extension.release(port);
        }
    }
}
