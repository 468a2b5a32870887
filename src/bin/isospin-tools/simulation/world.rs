//! One host with its broker and its server, and the checks of what it forwards.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    hash::{DefaultHasher, Hash},
    net::Ipv4Addr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use isospin_oslo::messaging::Request;
use isospin_ovs::memory::MemorySwitch;
use isospin_supervision::State;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};
use tracing::{debug, info};

use super::{
    broker::{Call, FaultyBroker},
    cloud::Cloud,
    host::{Host, tap},
    objects::Number,
    oracle::{HERE, Misdelivery, Oracle},
};
use isospin::{
    msgs::{Method, agent::ReportState},
    settings::Settings,
};

pub(super) const LOCAL_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 1, HERE as u8);
pub(super) const PEERS: [Number; 2] = [2, 3];
/// How many frames are sent after each change to the switch. At rest, all are.
const PROBES_PER_CHANGE: usize = 6;

/// What a history is checked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Check {
    /// A frame got through that nothing has allowed since the host was last at rest.
    Forbidden,
    /// A frame did not get through that was allowed all the while.
    Interrupted,
    /// After the faults, the host did not get to what the API says.
    Unhealed,
    /// After the faults, the host is not as a fresh start leaves it.
    UnlikeFreshStart,
    /// The agent panicked, or did not start.
    Crashed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}: {what}", serde_json::json!(check).as_str().unwrap_or_default())]
pub(crate) struct Violation {
    pub check: Check,
    pub what: String,
}

pub(super) struct World {
    pub broker: FaultyBroker,
    pub cloud: Rc<RefCell<Cloud>>,
    pub host: Host,
    /// The ports that Nova has plugged here, and whether each has its device.
    pub guests: BTreeMap<Number, bool>,
    pub oracle: Rc<RefCell<Oracle>>,
    pub misdelivered: Rc<OnceCell<Violation>>,
    /// After each change to the switch, and not just a sample.
    pub sends_every_frame: Rc<Cell<bool>>,
    /// Ends at the first misdelivery.
    sender: JoinHandle<()>,
    pub calls: Rc<RefCell<DefaultHasher>>,
    issued: Number,
    pub faults: u32,
}

impl World {
    pub(super) fn new(settings: &Arc<Settings>, careless: bool) -> Self {
        let (broker, queue) = FaultyBroker::new(careless);
        let mut cloud = Cloud::new(&broker);
        cloud.endpoints.insert(HERE, LOCAL_IP);
        cloud.endpoints.extend(PEERS.map(|peer| (peer, Ipv4Addr::new(198, 18, 1, peer as u8))));
        let (cloud, host) = (Rc::new(RefCell::new(cloud)), Host::new(settings.clone()));
        let (oracle, misdelivered) = (Rc::new(RefCell::default()), Rc::new(OnceCell::new()));
        let (calls, sends_every_frame) = (Rc::new(RefCell::default()), Rc::new(Cell::new(false)));
        spawn_local(serve(queue, cloud.clone(), Rc::clone(&calls)));
        let frames = send_frames(host.switch.clone(), oracle.clone(), sends_every_frame.clone(), misdelivered.clone());
        let sender = spawn_local(frames);
        Self {
            broker,
            cloud,
            host,
            guests: BTreeMap::new(),
            oracle,
            misdelivered,
            sends_every_frame,
            sender,
            calls,
            issued: 0,
            faults: 0,
        }
    }

    pub(super) fn next_number(&mut self) -> Number {
        self.issued += 1;
        self.issued
    }

    pub(super) fn observe(&self) {
        self.oracle.borrow_mut().observe(&self.cloud.borrow(), self.plugged());
    }

    pub(super) async fn end_agent(&mut self, gently: bool) -> Result<()> {
        self.host.end_agent(&self.broker, gently).await;
        self.host.panic().map_or(Ok(()), |panic| violated(Check::Crashed, panic))
    }

    fn plugged(&self) -> impl Iterator<Item = Number> {
        self.guests.iter().filter(|&(_, &has_device)| has_device).map(|(&port, _)| port)
    }

    pub(super) async fn come_to_rest(&mut self, within: Duration) -> Result<()> {
        sleep(within).await;
        info!("the host should be at rest");
        self.misdelivered.get().map_or(Ok(()), |violation| Err(violation.clone()))?;
        ensure!(!self.sender.is_finished(), "the task that checks frames has panicked");
        self.host.panic().map_or(Ok(()), |panic| violated(Check::Crashed, panic))?;
        // The agent unplugs a guest whose port has moved away.
        let is_plugged = |port| self.host.switch.rows().ports.named(&tap(port)).is_some();
        self.guests.retain(|&port, _| is_plugged(port) || self.oracle.borrow().was_always_bound_here(port));

        let cloud = self.cloud.borrow();
        let oracle = Oracle::at_rest(&cloud, self.plugged());
        let mut misdeliveries = oracle.probes().into_iter().filter_map(|probe| oracle.judge(&self.host.switch, probe));
        if let Some(Misdelivery::Forbidden(what) | Misdelivery::Lost(what)) = misdeliveries.next() {
            return violated(Check::Unhealed, what);
        }
        for (number, port) in cloud.ports.iter().filter(|(_, port)| port.host == HERE) {
            let works = port.enabled && self.guests.get(number) == Some(&true);
            // No agent can report on a guest that left while none was running.
            if port.active != works && self.guests.contains_key(number) {
                return violated(
                    Check::Unhealed,
                    format!("the server has the wrong status for port {number}: {port:?}"),
                );
            }
        }
        if self.host.switch.rows().switch().is_some_and(|row| !row.other_config.is_empty()) {
            return violated(Check::Unhealed, "flow-restore-wait is still set".to_owned());
        }
        let may_wait = |path: &str, state| state == State::Waiting && path.starts_with("/ovs/switch/ports/");
        if let Some(actor) = self.host.observer.unwell().iter().find(|actor| !may_wait(&actor.path, actor.state)) {
            let what = format!("{} is {} for {:?}", actor.path, actor.state.as_str(), actor.waiting_for);
            return violated(Check::Unhealed, what);
        }
        self.oracle.replace(oracle);
        Ok(())
    }
}

pub(super) fn violated(check: Check, what: String) -> Result<()> {
    Err(Violation { check, what }.into())
}

async fn serve(mut queue: UnboundedReceiver<Call>, cloud: Rc<RefCell<Cloud>>, digest: Rc<RefCell<DefaultHasher>>) {
    let started = Instant::now();
    while let Some(call) = queue.recv().await {
        let Ok(request) = Request::decode(&call.body) else { continue };
        // A report holds the time of day.
        let arguments = if request.method == ReportState::NAME { "" } else { request.args.get() };
        debug!("{} {arguments}", request.method);
        (started.elapsed(), arguments).hash(&mut *digest.borrow_mut());
        cloud.borrow_mut().answer(&request);
    }
}

async fn send_frames(
    switch: MemorySwitch,
    oracle: Rc<RefCell<Oracle>>,
    sends_all: Rc<Cell<bool>>,
    first: Rc<OnceCell<Violation>>,
) {
    while first.get().is_none() {
        switch.forwarding_changed().await;
        let oracle = oracle.borrow();
        let mut probes = oracle.probes();
        if !sends_all.get() {
            probes = (0..PROBES_PER_CHANGE).filter_map(|_| fastrand::choice(&probes).copied()).collect();
        }
        let violation = match probes.into_iter().find_map(|probe| oracle.judge(&switch, probe)) {
            Some(Misdelivery::Forbidden(what)) => Violation { check: Check::Forbidden, what },
            Some(Misdelivery::Lost(what)) => Violation { check: Check::Interrupted, what },
            None => continue,
        };
        info!("{violation}");
        first.get_or_init(|| violation);
    }
}
