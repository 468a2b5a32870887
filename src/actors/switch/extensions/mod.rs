//! What adds to a port's flows besides switching: the firewall, distributed routing, and the extensions that
//! `[agent] extensions` names.
//!
//! An [`Extension`] adds to the one set of flows that a port hands to the bridge, so a port never forwards with some
//! of its features and without others.

pub(crate) mod distributed;
pub(crate) mod firewall;
pub(crate) mod hybrid;
pub(crate) mod qos;
pub(crate) mod remotes;

use std::rc::Rc;

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use isospin_model::PortId;
use isospin_ovs::{Flow, OfPort};
use tokio::sync::watch;

use self::{distributed::Distributed, firewall::Firewall, qos::Qos};
use super::{Switch, change_of, network::Network};
use crate::{
    actors::cache::{HostPort, Key, Lookup},
    plan::flows::FlowSet,
    settings::{AgentExtension, Settings},
};

trait Extension {
    /// Its flows on the integration bridge that belong to no port.
    fn shared_flows(&self) -> Vec<Flow> {
        Vec::new()
    }

    /// Adds what it wants for a port. Runs again whenever the port changes, or anything that it read through `plan`.
    fn plan(&self, switch: &Rc<Switch>, port: &Wired, plan: &mut Plan);

    /// The port's flows have been withdrawn.
    fn release(&self, switch: &Switch, port: PortId);

    /// Open vSwitch has gone, and every flow with it.
    fn forget(&self) {}
}

/// A port that is about to get its flows.
pub(super) struct Wired<'a> {
    pub known: &'a HostPort,
    pub network: &'a Network,
    pub device: &'a str,
    pub ofport: OfPort,
}

/// What the extensions want for one port.
#[derive(Default)]
pub(super) struct Plan {
    pub wanted: FlowSet,
    /// Whether the port's traffic must pass the firewall's tables.
    pub filtered: bool,
    /// What is not known yet. Until it is, the port keeps the flows that it has.
    pub awaited: Option<String>,
    /// Whether it rests in part on the cache's disk copy.
    pub remembered: bool,
    /// What an operator should know, such as a rule that allows nothing.
    pub remarks: Vec<String>,
    keys: Vec<Key>,
    signals: Vec<LocalBoxFuture<'static, ()>>,
}

impl Plan {
    /// Takes what the cache has under `key`, which operators know as `what`.
    fn read<T>(&mut self, key: Key, found: Lookup<T>, what: impl FnOnce() -> String) -> Option<T> {
        self.keys.push(key);
        self.rely_on(found, what)
    }

    fn rely_on<T>(&mut self, found: Lookup<T>, what: impl FnOnce() -> String) -> Option<T> {
        match found {
            Lookup::Pending => _ = self.awaited.get_or_insert_with(what),
            Lookup::Remembered(_) => self.remembered = true,
            Lookup::Absent | Lookup::Confirmed(_) => {}
        }
        found.known()
    }

    fn watch<T: Clone + 'static>(&mut self, watched: &watch::Sender<T>) -> T {
        let mut receiver = watched.subscribe();
        self.signals.push(async move { change_of(Some(&mut receiver)).await }.boxed_local());
        watched.borrow().clone()
    }
}

pub(crate) struct Extensions {
    pub firewall: Firewall,
    distributed: Distributed,
    qos: Option<Rc<Qos>>,
}

impl Extensions {
    pub(super) fn new(settings: &Settings) -> Self {
        let qos = settings.agent.extensions.contains(&AgentExtension::Qos).then(Rc::default);
        Self { firewall: Firewall::new(settings), distributed: Distributed::new(settings), qos }
    }

    pub(super) fn shared_flows(&self) -> Vec<Flow> {
        self.all().flat_map(Extension::shared_flows).collect()
    }

    /// The plan, and a future that resolves once it is stale.
    pub(super) fn plan(&self, switch: &Rc<Switch>, port: &Wired) -> (Plan, impl Future<Output = ()> + use<>) {
        let mut plan = Plan::default();
        self.all().for_each(|extension| extension.plan(switch, port, &mut plan));
        let mut changes = switch.cache.subscribe(plan.keys.drain(..));
        let mut signals: FuturesUnordered<_> = plan.signals.drain(..).collect();
        signals.push(async move { drop(changes.next().await) }.boxed_local());
        (plan, async move { signals.next().await.unwrap_or_default() })
    }

    pub(super) fn release(&self, switch: &Switch, port: PortId) {
        self.all().for_each(|extension| extension.release(switch, port));
    }

    pub(super) fn forget(&self) {
        self.all().for_each(Extension::forget);
    }

    fn all(&self) -> impl Iterator<Item = &dyn Extension> {
        [&self.firewall as &dyn Extension, &self.distributed].into_iter().chain(self.qos.iter().map(|qos| &**qos as _))
    }
}
