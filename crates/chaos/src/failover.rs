//! The check that a fault on one of three controllers delays a new port only briefly.

use std::{
    panic::resume_unwind,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, ScopedJoinHandle},
    time::Duration,
};

use anyhow::Result;

use crate::{
    cloud::Cloud,
    fault::Fault,
    neighbour::Neighbour,
    report::{Check, Failover, NeighbourPort},
};

/// In seconds.
const LONGEST_DELAY: f64 = 10.0;
const BETWEEN_PORTS: Duration = Duration::from_secs(1);
/// More would only queue behind these, and on a small machine the run would measure its own load.
const MOST_AT_ONCE: usize = 4;
/// How many ports before a storm show how long one usually takes.
const USUAL_PORTS: usize = 3;

/// Whether the check applies to a storm. A node that is down delays its ports for as long as that lasts.
pub(crate) fn applies_to(faults: &[Fault]) -> bool {
    !faults.is_empty() && faults.iter().all(Fault::is_on_a_controller)
}

/// A project that plugs new ports in throughout a storm.
pub(crate) struct NewPorts<'a> {
    cloud: &'a Cloud,
    project: Neighbour<'a>,
}

impl<'a> NewPorts<'a> {
    pub(crate) fn new(cloud: &'a Cloud) -> Result<Self> {
        Ok(Self { cloud, project: Neighbour::new(cloud, "failover")? })
    }

    /// Begins a port every second while `storm` runs, and judges the slowest.
    pub(crate) fn beside<T>(&self, faults: &[Fault], storm: impl FnOnce() -> T) -> Result<T> {
        let mut before = Vec::new();
        for turn in 0..USUAL_PORTS {
            before.push(self.plug(turn)?.seconds);
        }
        before.sort_by(f64::total_cmp);
        let (outcome, plugged) = thread::scope(|scope| {
            let (running, ended) = mpsc::channel();
            let plugging = scope.spawn(move || self.plug_until(&ended));
            let outcome = storm();
            drop(running);
            (outcome, plugging.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });

        let (mut ports, mut problems) = (Vec::new(), Vec::new());
        for port in plugged {
            match port {
                Ok(port) => ports.push(port),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        let usual = before[USUAL_PORTS / 2];
        let delay = ports.iter().map(|port| port.seconds - usual).fold(0.0, f64::max);
        let faults = Vec::from_iter(faults.iter().map(Fault::to_string)).join("; ");
        let failover = Failover { faults, usual, delay, ports };
        self.cloud.journal.say(&failover);
        if delay >= LONGEST_DELAY {
            problems.push(failover.to_string());
        }
        self.cloud.journal.record(|report| report.failovers.push(failover));
        self.cloud.judge(Check::Failover, problems);
        self.project.client.delete_late_copies()?;
        self.cloud.judge(Check::Writes, self.project.client.audit()?);
        Ok(outcome)
    }

    /// Ports overlap, so that one begins just as the fault does.
    fn plug_until(&self, ended: &Receiver<()>) -> Vec<Result<NeighbourPort>> {
        thread::scope(|scope| {
            let mut plugging: Vec<ScopedJoinHandle<_>> = Vec::new();
            loop {
                if plugging.iter().filter(|port| !port.is_finished()).count() < MOST_AT_ONCE {
                    let turn = plugging.len();
                    plugging.push(scope.spawn(move || self.plug(turn)));
                }
                if ended.recv_timeout(BETWEEN_PORTS) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            plugging.into_iter().map(|port| port.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
        })
    }

    fn plug(&self, turn: usize) -> Result<NeighbourPort> {
        self.project.plug_a_port(turn % usize::from(self.cloud.setup.nodes) + 1)
    }
}
