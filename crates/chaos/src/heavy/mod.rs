//! A project that works at its quotas and limits during each storm, and the check that another is still served.

mod quotas;
mod steps;

use std::{
    panic::resume_unwind,
    sync::{
        atomic::AtomicU32,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use isospin_lab::{
    Api, Guest, Resource, json,
    load::{Project, Router},
};

use self::{quotas::Forwarded, steps::Sizes};
use crate::{
    cloud::Cloud,
    lock,
    neighbour::Neighbour,
    policy::Id,
    report::{Check, LoadReport, Step, StepKind},
};

/// The node of the project's guests, which every lab has.
const NODE: usize = 2;
/// Its filtered guest and its open one, among the cloud's.
const GUESTS: [Id; 2] = [Id::MAX - 1, Id::MAX];
const SHORTEST_REST: Duration = Duration::from_millis(200);
const BETWEEN_NEIGHBOURS: Duration = Duration::from_millis(500);

/// Each step replaces what the last of its kind made, so the project holds the same amount after any of them.
pub(crate) struct HeavyProject<'a> {
    cloud: &'a Cloud,
    seed: u64,
    sizes: Sizes,
    servers: Vec<Api>,
    project: Project,
    forwarded: Forwarded,
    router: Router,
    /// The port that gains and loses a floating IP.
    floating_port: Resource,
    /// The guest without port security.
    open_guest: Guest,
    fillers_made: AtomicU32,
    neighbour: Neighbour<'a>,
}

impl<'a> HeavyProject<'a> {
    /// Takes each step once, so that the first storm finds the project at its quotas.
    pub(crate) fn build(cloud: &'a Cloud, external: &Resource, seed: u64, shrink: usize) -> Result<Self> {
        let (lab, servers) = (&cloud.lab, cloud.servers()?);
        let project = Project::new(lab.api(), "heavy")?;
        quotas::grant(lab.api(), &project, shrink)?;
        let sizes = Sizes::new(&quotas::read(&project)?, shrink);
        let router = Router::new(&project, external, sizes.forwardings)?;
        let floating_port = project.api().port(&project.small_network)?;
        let filtered = lab.plug(NODE, &project.filtered_port(&project.small_network)?)?;
        let open_guest = lab.plug(NODE, &project.open_port()?)?;
        lock(&cloud.guests).extend(GUESTS.into_iter().zip([filtered, open_guest.clone()]));
        let forwarded = Forwarded::new(&project, external)?;
        let neighbour = Neighbour::new(cloud, "neighbour")?;
        let heavy = Self {
            cloud,
            seed,
            sizes,
            servers,
            project,
            forwarded,
            router,
            floating_port,
            open_guest,
            fillers_made: AtomicU32::new(0),
            neighbour,
        };

        let mut rng = Rng::with_seed(seed);
        for kind in StepKind::ALL {
            heavy
                .take(kind, &heavy.project, &mut rng)
                .with_context(|| format!("the heavy project's {}", kind.title()))?;
        }
        Ok(heavy)
    }

    fn record<T>(&self, change: impl FnOnce(&mut LoadReport) -> T) -> T {
        self.cloud.journal.record(|report| change(report.load.get_or_insert_default()))
    }

    /// Works during `storm`, which says whether the cloud settled. If it did, the work goes on beside a neighbour's
    /// new ports until every node has had one and every kind of step has been taken.
    pub(crate) fn beside(&self, storm: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let steps_taken = || self.record(|load| load.steps.len());
        let (before, number) = (steps_taken(), self.cloud.journal.record(|report| report.storms.len()));
        // How many steps a storm has depends on the machine, so each storm draws from a sequence of its own.
        let rng = Rng::with_seed(self.seed.rotate_left(32) ^ (number as u64 + 1));
        thread::scope(|scope| {
            let (settled, settlements) = mpsc::channel();
            let worker = scope.spawn(move || self.work(rng, &settlements));
            let outcome = storm();
            if matches!(outcome, Ok(true)) && settled.send(()).is_ok() {
                let enough = (before + StepKind::ALL.len()).max(steps_taken() + 1);
                let nodes = usize::from(self.cloud.setup.nodes);
                for turn in 0.. {
                    let is_done = turn >= nodes && steps_taken() >= enough;
                    // The heavy project's own node comes first.
                    if is_done || worker.is_finished() || !self.check_neighbour((NODE - 1 + turn) % nodes + 1) {
                        break;
                    }
                    sleep(BETWEEN_NEIGHBOURS);
                }
            }
            drop(settled);
            worker.join().unwrap_or_else(|panic| resume_unwind(panic));
            outcome
        })
    }

    /// Takes steps until `settled` closes or a step fails. Until the cloud has settled it rests for as long as it
    /// works, so that a slow machine still has time to heal.
    fn work(&self, mut rng: Rng, settled: &Receiver<()>) {
        let (mut rests, mut left) = (true, Vec::new());
        loop {
            if left.is_empty() {
                left = StepKind::ALL.to_vec();
            }
            let kind = left.swap_remove(rng.usize(..left.len()));
            let Some(took) = self.insist_on(kind, rng.u64(..)) else { return };
            match settled.recv_timeout(if rests { took.max(SHORTEST_REST) } else { Duration::ZERO }) {
                Ok(()) => rests = false,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Takes a step from its start, through each server in turn, until no fault is in its way. Returns how long the
    /// last attempt took.
    fn insist_on(&self, kind: StepKind, seed: u64) -> Option<Duration> {
        let (journal, mut attempts) = (&self.cloud.journal, 0);
        let (start, first) = (journal.now(), seed as usize % self.servers.len());
        let outcome = self.cloud.insist(&format!("the heavy project's {}", kind.title()), || {
            let (server, began) = (&self.servers[(first + attempts) % self.servers.len()], Instant::now());
            attempts += 1;
            let did = self.take(kind, &self.project.through(server), &mut Rng::with_seed(seed))?;
            Ok((did, began.elapsed()))
        });
        match outcome {
            Ok((did, took)) => {
                let step = Step { kind, did, start, end: journal.now(), attempts };
                self.record(|load| load.steps.push(step));
                Some(took)
            }
            Err(error) => {
                journal.violation(Check::Quotas, format!("{error:#}"));
                None
            }
        }
    }

    fn check_neighbour(&self, node: usize) -> bool {
        match self.neighbour.plug_a_port(node) {
            Ok(port) => {
                self.record(|load| load.neighbour_ports.push(port));
                true
            }
            Err(error) => self.cloud.judge(Check::Neighbour, vec![format!("{error:#}")]),
        }
    }

    /// Unplugs its guests and deletes its routes and forwardings. The rest is deleted with everyone's resources.
    pub(crate) fn leave(self) -> Result<()> {
        for id in GUESTS {
            let guest = lock(&self.cloud.guests).remove(&id).context("the guest is not plugged in")?;
            self.cloud.remove_guest(&guest)?;
        }
        self.project.api().put(&format!("routers/{}", self.router.id()), json!({"router": {"routes": []}}))?;
        self.project.clear_floating_ips()?;
        self.project.delete_with_forwardings(&self.forwarded.address)
    }
}
