//! One history: a host comes to rest, suffers changes and faults, and has to come to rest again.

use std::{collections::BTreeSet, hash::Hasher, sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use isospin_ovs::memory::{Condition, Daemon};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{
    broker::Weather,
    clock::simulate,
    host,
    objects::{Number, Port, Rule, Traffic},
    oracle::HERE,
    steps::{self, GROUPS, Step},
    world::{Check, LOCAL_IP, Violation, World, violated},
};
use isospin::settings::Settings;

/// Within this time of the last fault the host has to be in order: a late message, a call's timeout and its back-off,
/// or a parked actor's rest, and then a timed pull where casts may have been lost. An injected hang may strike and be
/// found first, which takes 25 s.
const RECOVERY: Duration = Duration::from_secs(100);
/// How many steps have a panic or a hang injected into the work that they cause.
const INJECTED_PERCENT: u8 = 15;
const FIRST_START: Duration = Duration::from_secs(3);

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub seed: u64,
    pub faults: u32,
    /// The panics and hangs that struck an actor in the middle of a change.
    pub strikes: u32,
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
        simulate(seed, async || {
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
                strikes: world.host.strikes(),
                simulated_ms: started.elapsed().as_millis() as u64,
                digest: format!("{:016x}", digest.finish()),
                violation: world.misdelivered.get().cloned().or(ended),
            }
        })
    }
}

impl World {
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
        self.compare_with_fresh_start().await?;
        if random.u8(..4) == 0 {
            self.upset_actors(random).await?;
            self.recover(random).await?;
        }
        Ok(())
    }

    /// Changes, each with a panic or a hang in its work. Nothing else harms the host, so no other port may lose a frame.
    async fn upset_actors(&mut self, random: &mut Rng) -> Result<()> {
        self.sends_every_frame.set(true);
        for _ in 0..random.u8(2..8) {
            if let Some(change) = self.choose_change(random) {
                self.host.inject_fault("/ovs");
                self.take(change).await?;
                sleep(steps::pause(random)).await;
            }
        }
        Ok(())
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
