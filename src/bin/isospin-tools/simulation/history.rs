//! One history: a host comes to rest, suffers changes and faults, and has to come to rest again.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    net::Ipv4Addr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use isospin_oslo::messaging::Request;
use isospin_ovs::memory::{Condition, Daemon, MemorySwitch};
use isospin_supervision::State;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};
use tracing::{debug, info};

use super::{
    broker::{Call, FaultyBroker, Weather},
    cloud::Cloud,
    host::{self, Host, tap},
    objects::{Number, Port, Rule, Traffic},
    oracle::{HERE, Misdelivery, Oracle},
    steps::{self, GROUPS, PEERS, Step},
};
use isospin::{
    msgs::{Method, agent::ReportState},
    settings::Settings,
};

const LOCAL_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 1, HERE as u8);
/// Within this time of the last fault the host has to be in order: a late message, a call's timeout and its back-off,
/// or a parked actor's rest, and then a timed pull where casts may have been lost. An injected hang may strike and be
/// found first, which takes 25 s.
const RECOVERY: Duration = Duration::from_secs(100);
/// How many steps have a panic or a hang injected into the work that they cause.
const INJECTED_PERCENT: u8 = 15;
const FIRST_START: Duration = Duration::from_secs(3);
/// How many frames are sent after each change to the switch. At rest, all are.
const PROBES_PER_CHANGE: usize = 6;

/// A mistake in the agent's configuration, to show that the checks can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Plant {
    /// Security groups are not enforced
    NoFirewall,
    /// A starting agent replaces the flows before it knows its ports
    DropFlows,
    /// Nothing is pulled again on a timer
    NoPulls,
}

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub seed: u64,
    pub faults: u32,
    pub simulated_ms: u64,
    /// A hash of all that the agent sent to the switch and the server.
    pub digest: String,
    pub violation: Option<Violation>,
}

/// Runs histories.
pub(crate) struct Simulator {
    /// By whether there is l2population, and whether the broker is careless.
    settings: [[Arc<Settings>; 2]; 2],
}

impl Simulator {
    pub(crate) fn new(plant: Option<Plant>) -> Result<Self> {
        let settings = |l2_population: bool, careless: bool| {
            // A timed pull would cover up for a missed one, so it is left to the histories that need it.
            let pull_interval = if careless && plant != Some(Plant::NoPulls) { 30 } else { 86_400 };
            let firewall = if plant == Some(Plant::NoFirewall) { "noop" } else { "openvswitch" };
            let text = format!(
                "[DEFAULT]\nrpc_response_timeout = 4\nrpc_response_max_timeout = 8\n\
                 [isospin]\npull_interval = {pull_interval}\n[ovs]\nlocal_ip = {LOCAL_IP}\n\
                 [securitygroup]\nfirewall_driver = {firewall}\n\
                 [agent]\ntunnel_types = vxlan\nl2_population = {l2_population}\narp_responder = {l2_population}\n\
                 drop_flows_on_start = {}\n",
                plant == Some(Plant::DropFlows)
            );
            host::settings(HERE, &text)
        };
        let both = |l2_population| anyhow::Ok([settings(l2_population, false)?, settings(l2_population, true)?]);
        Ok(Self { settings: [both(false)?, both(true)?] })
    }

    pub(crate) fn run(&self, seed: u64) -> Outcome {
        super::simulate(seed, async || {
            // The steps have a generator of their own, so that a seed keeps its steps when the agent changes.
            let mut random = Rng::with_seed(!seed);
            let (l2_population, careless) = (random.u8(..4) > 0, random.u8(..3) == 0);
            info!(l2_population, careless, "seed {seed}");
            let started = Instant::now();
            let mut world = World::new(&self.settings[usize::from(l2_population)][usize::from(careless)], careless);
            let ended = world.live(&mut random).await.err().map(|error| {
                error.downcast().unwrap_or_else(|error| Violation { check: Check::Crashed, what: format!("{error:#}") })
            });
            let mut digest = world.calls.take();
            digest.write_u64(world.host.switch.digest());
            Outcome {
                seed,
                faults: world.faults,
                simulated_ms: started.elapsed().as_millis() as u64,
                digest: format!("{:016x}", digest.finish()),
                violation: world.misdelivered.get().cloned().or(ended),
            }
        })
    }
}

pub(super) struct World {
    pub broker: FaultyBroker,
    pub cloud: Rc<RefCell<Cloud>>,
    pub host: Host,
    /// The ports that Nova has plugged here, and whether each has its device.
    pub guests: BTreeMap<Number, bool>,
    pub oracle: Rc<RefCell<Oracle>>,
    misdelivered: Rc<OnceCell<Violation>>,
    /// Ends at the first misdelivery.
    sender: JoinHandle<()>,
    calls: Rc<RefCell<DefaultHasher>>,
    issued: Number,
    faults: u32,
}

impl World {
    fn new(settings: &Arc<Settings>, careless: bool) -> Self {
        let (broker, queue) = FaultyBroker::new(careless);
        let mut cloud = Cloud::new(&broker);
        cloud.endpoints.insert(HERE, LOCAL_IP);
        cloud.endpoints.extend(PEERS.map(|peer| (peer, Ipv4Addr::new(198, 18, 1, peer as u8))));
        let (cloud, host) = (Rc::new(RefCell::new(cloud)), Host::new(settings.clone()));
        let (guests, oracle, misdelivered, calls, issued, faults) = Default::default();
        spawn_local(serve(queue, cloud.clone(), Rc::clone(&calls)));
        let sender = spawn_local(send_frames(host.switch.clone(), Rc::clone(&oracle), Rc::clone(&misdelivered)));
        Self { broker, cloud, host, guests, oracle, misdelivered, sender, calls, issued, faults }
    }

    async fn live(&mut self, random: &mut Rng) -> Result<()> {
        self.populate(random).await?;
        self.take(Step::StartAgent).await?;
        if random.u8(..5) > 0 {
            self.come_to_rest(FIRST_START).await?;
        }
        for _ in 0..if random.u8(..5) == 0 { 2 } else { 1 } {
            self.suffer(random).await?;
            self.recover(random).await?;
        }
        if random.u8(..3) == 0 {
            self.take(Step::BackUp).await?;
            for _ in 0..random.u8(1..3) {
                self.suffer(random).await?;
                self.take(Step::Restore { restarted: random.bool() }).await?;
                self.faults += 1;
            }
            if random.bool() {
                self.suffer(random).await?;
            }
            self.recover(random).await?;
        }
        self.compare_with_fresh_start().await
    }

    async fn recover(&mut self, random: &mut Rng) -> Result<()> {
        self.take(Step::Weather(Weather::default())).await?;
        for repair in self.repairs() {
            if !matches!(repair, Step::Device(..)) || random.bool() {
                self.take(repair).await?;
            }
            sleep(steps::pause(random).min(Duration::from_millis(100))).await;
        }
        self.raise_remote_ports().await?;
        self.come_to_rest(RECOVERY).await
    }

    async fn populate(&mut self, random: &mut Rng) -> Result<()> {
        let egress = |group| Rule { group, allows: Traffic::Egress };
        let mut steps = Vec::from_iter((1..GROUPS).map(|group| Step::AddRule(self.next_number(), egress(group))));
        steps.extend((0..random.u8(1..5)).map(|_| self.new_rule(random)));
        for created in Vec::from_iter((0..random.u8(2..6)).filter_map(|_| self.new_port(random))) {
            let local = if let Step::CreatePort(number, port) = &created {
                Some(*number).filter(|_| port.host == HERE)
            } else {
                None
            };
            steps.extend([created].into_iter().chain(local.map(Step::Plug)));
        }
        for step in steps {
            self.take(step).await?;
        }
        Ok(())
    }

    async fn suffer(&mut self, random: &mut Rng) -> Result<()> {
        let fault_percent = random.u8(15..60);
        for _ in 0..random.u8(4..24) {
            let repairs = self.repairs();
            let mut is_fault = false;
            let step = if random.usize(..4) < repairs.len().min(2) {
                random.choice(repairs)
            } else if random.u8(..100) < fault_percent {
                is_fault = true;
                Some(Step::fault(random))
            } else {
                self.choose_change(random)
            };
            if let Some(step) = step {
                if fastrand::u8(..100) < INJECTED_PERCENT {
                    self.host.inject_fault("/ovs");
                }
                let hit = self.take(step).await?;
                self.faults += u32::from(is_fault && hit);
                sleep(steps::pause(random)).await;
            }
        }
        Ok(())
    }

    /// An agent that missed a removal keeps the entries of a port that is down but still bound there: a pull cannot tell
    /// it from one that is wired and only waits for DHCP. A fresh start would lack them.
    async fn raise_remote_ports(&mut self) -> Result<()> {
        let is_down = |(&number, port): (&Number, &Port)| (port.host != HERE && !port.active).then_some(number);
        let down = Vec::from_iter(self.cloud.borrow().ports.iter().filter_map(is_down));
        for port in down {
            self.take(Step::RemoteStatus(port, true)).await?;
        }
        Ok(())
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

    async fn come_to_rest(&mut self, within: Duration) -> Result<()> {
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

    /// Starts an agent with no cache on a switch with no flows. OVSDB keeps the tags and port numbers comparable.
    async fn compare_with_fresh_start(&mut self) -> Result<()> {
        let healed = self.describe();
        self.host.switch.pin_numbers();
        self.take(Step::EndAgent { gently: false }).await?;
        self.host.disk.files().clear();
        let restart = [Condition::Dead, Condition::Running].map(|condition| Step::Switch(Daemon::Vswitchd, condition));
        for step in restart.into_iter().chain([Step::StartAgent]) {
            self.take(step).await?;
        }
        self.come_to_rest(FIRST_START).await?;
        let fresh = self.describe();
        let Some(odd) = healed.symmetric_difference(&fresh).next() else { return Ok(()) };
        violated(Check::UnlikeFreshStart, format!("it {} {odd:?}", if healed.contains(odd) { "has" } else { "lacks" }))
    }

    fn describe(&self) -> BTreeSet<Part> {
        let (switch, tree) = (&self.host.switch, self.host.observer.snapshot("/").ok());
        let mut parts = BTreeSet::from_iter(switch.flows().into_iter().map(|(bridge, flow)| Part::Flow(bridge, flow)));
        parts.extend(switch.rows().ports.iter().map(|row| Part::Port(row.name.clone(), row.tag)));
        parts.extend(tree.iter().flat_map(|tree| tree.iter()).map(|actor| Part::Actor(actor.path.clone())));
        parts
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// With its tag.
    Port(String, Option<u16>),
    Flow(String, isospin_ovs::Flow),
    Actor(String),
}

fn violated(check: Check, what: String) -> Result<()> {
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

async fn send_frames(switch: MemorySwitch, oracle: Rc<RefCell<Oracle>>, first: Rc<OnceCell<Violation>>) {
    while first.get().is_none() {
        switch.forwarding_changed().await;
        let oracle = oracle.borrow();
        let probes = oracle.probes();
        let mut sample = (0..PROBES_PER_CHANGE).filter_map(|_| fastrand::choice(&probes));
        let violation = match sample.find_map(|&probe| oracle.judge(&switch, probe)) {
            Some(Misdelivery::Forbidden(what)) => Violation { check: Check::Forbidden, what },
            Some(Misdelivery::Lost(what)) => Violation { check: Check::Interrupted, what },
            None => continue,
        };
        info!("{violation}");
        first.get_or_init(|| violation);
    }
}
