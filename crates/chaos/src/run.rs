//! A run from beginning to end.

use std::{
    fs,
    panic::resume_unwind,
    path::PathBuf,
    sync::Arc,
    thread::{self, sleep},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::{
    Report, Schedule, Setup, checks,
    cloud::Cloud,
    failover::{self, NewPorts},
    fault::Fault,
    heavy::HeavyProject,
    inject, inventory,
    journal::Journal,
    page,
    report::{Check, LoadReport, Storm, Verdict},
    undisturbed,
    workload::Workload,
};

const BETWEEN_CHANGES: Duration = Duration::from_millis(700);

/// Everything that decides a run.
pub struct Run {
    /// The isospin that plays the roles.
    pub program: PathBuf,
    pub setup: Setup,
    pub schedule: Schedule,
    /// Decides the workload, and which flow, actor or file a fault hits.
    pub seed: u64,
    /// Whether the workload makes changes during storms.
    pub churn: bool,
    /// What the heavy project's sizes are divided by; nothing for a run without one.
    pub load_shrink: Option<usize>,
    /// Whether a storm that does not settle is followed by a restart of the agents and the next storm.
    pub keep_going: bool,
    /// The command that does the same again, for the report.
    pub replay: String,
    /// The directory for `report.json`, `report.html` and `logs`.
    pub output: PathBuf,
}

/// The projects that work beside the workload.
struct Others<'a> {
    heavy: Option<HeavyProject<'a>>,
    new_ports: Option<NewPorts<'a>>,
}

impl Run {
    fn checks_failover(&self) -> bool {
        self.setup.cluster && self.schedule.storms.iter().any(|faults| failover::applies_to(faults))
    }

    /// Makes a lab, breaks it, takes it down and writes the report. It is an error only if there is no report.
    pub fn go(&self) -> Result<Report> {
        let mut checks =
            vec![Check::Allowed, Check::Forbidden, Check::Writes, Check::Fresh, Check::Leftovers, Check::Survives];
        checks.extend(self.schedule.soak.map(|_| Check::Steady));
        let has_actor_storm = self.schedule.storms.iter().any(|faults| undisturbed::applies_to(faults));
        checks.extend(has_actor_storm.then_some(Check::Undisturbed));
        checks.extend(self.checks_failover().then_some(Check::Failover));
        checks.extend(self.load_shrink.into_iter().flat_map(|_| [Check::Neighbour, Check::Quotas]));
        let journal = Arc::new(Journal::new(Report {
            replay: self.replay.clone(),
            seed: self.seed,
            began: SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64(),
            checks: checks.into_iter().map(|check| (check, Verdict::NotReached)).collect(),
            hosts: [self.setup.server_names(), self.setup.switch_names()].concat(),
            load: self.load_shrink.map(|shrink| LoadReport { shrink, ..LoadReport::default() }),
            ..Report::default()
        }));
        journal.say("making the lab");
        let cloud = Cloud::up(&self.setup, &self.program, self.seed, journal.clone())?;
        let logs = self.output.join("logs");
        fs::create_dir_all(&logs).with_context(|| format!("could not make {}", logs.display()))?;

        let outcome = self.exercise(&cloud);
        cloud.traffic.stop_watching();
        cloud.read_logs();
        for host in cloud.lab.hosts() {
            for process in host.processes() {
                fs::write(logs.join(format!("{}-{}.log", host.name(), process.name())), process.log())?;
            }
        }
        drop(cloud);

        let mut report = journal.record(std::mem::take);
        (report.error, report.seconds) = (outcome.err().map(|error| format!("{error:#}")), journal.now());
        report.conclude();
        fs::write(self.output.join("report.json"), serde_json::to_vec_pretty(&report)?)?;
        fs::write(self.output.join("report.html"), page::render(&report))?;
        Ok(report)
    }

    /// Ends at the first storm with a violation, since what follows one proves little.
    fn exercise(&self, cloud: &Cloud) -> Result<()> {
        let journal = &cloud.journal;
        cloud.lab.start()?;
        let empty = cloud.steady_inventory(Duration::ZERO)?.with_queues(cloud)?;
        journal.say(format_args!("the lab {} is up; making networks, a router and guests", cloud.lab.name()));
        let mut workload = Workload::build(cloud, self.seed)?;
        let heavy = self.load_shrink.map(|shrink| {
            journal.say("a heavy project fills its quotas");
            HeavyProject::build(cloud, &workload.external, self.seed, shrink)
        });
        let new_ports = self.checks_failover().then(|| NewPorts::new(cloud));
        let others = Others { heavy: heavy.transpose()?, new_ports: new_ports.transpose()? };
        let mut is_sound = cloud.settle(&workload).is_some();

        let (mut rng, began, storms) = (Rng::with_seed(self.seed), Instant::now(), &self.schedule.storms);
        for (index, faults) in storms.iter().enumerate() {
            let left = self.schedule.soak.map(|length| length.saturating_sub(began.elapsed()));
            if !is_sound || !(self.keep_going || journal.is_clean()) || left == Some(Duration::ZERO) {
                break;
            }
            let progress = left.map_or(format!(" of {}", storms.len()), |left| format!(", with {left:.0?} to go"));
            journal.say(format_args!("storm {}{progress}", index + 1));
            is_sound = self.storm(cloud, &mut workload, &others, faults, &mut rng)?;
            if !is_sound && self.keep_going {
                journal.say("restarting the agents where the storm was");
                let mut struck = cloud.lab.nodes().filter(|node| faults.iter().any(|fault| fault.host == node.name()));
                struck.try_for_each(|node| cloud.restart_agents(node))?;
                is_sound = cloud.settle(&workload).is_some();
            }
        }
        if !journal.is_clean() {
            return Ok(());
        }
        [Check::Allowed, Check::Forbidden, Check::Writes, Check::Survives]
            .into_iter()
            .for_each(|check| cloud.held(check));
        if journal.record(|report| !report.failovers.is_empty()) {
            cloud.held(Check::Failover);
        }
        if self.schedule.soak.is_some() && cloud.judge(Check::Steady, journal.record(|report| checks::growth(report))) {
            cloud.held(Check::Steady);
        }

        journal.say("waiting for the hosts to stop changing");
        cloud.compare_with_fresh_start(&workload)?;
        // What a fault has spoilt in an agent may show only when things are deleted, and these agents are new.
        if let Some(faults) = storms.last().filter(|_| self.churn && self.schedule.soak.is_none() && journal.is_clean())
        {
            journal.say("the last storm once more");
            self.storm(cloud, &mut workload, &others, faults, &mut rng)?;
        }
        if journal.is_clean() {
            journal.say("deleting everything");
            cloud.traffic.stop_watching();
            others.heavy.map_or(Ok(()), HeavyProject::leave)?;
            workload.delete_everything()?;
            cloud.look_for_leftovers(&empty, &workload);
        }
        Ok(())
    }

    /// Says whether the cloud settled afterwards.
    fn storm(
        &self,
        cloud: &Cloud,
        workload: &mut Workload,
        others: &Others,
        faults: &[Fault],
        rng: &mut Rng,
    ) -> Result<bool> {
        let new_ports = others.new_ports.as_ref().filter(|_| failover::applies_to(faults));
        let mut strike = || self.strike_and_settle(cloud, workload, new_ports, faults, rng);
        let settled = match &others.heavy {
            // The heavy project's work can fill the switch's queues, which is no actor's doing.
            _ if undisturbed::applies_to(faults) => cloud.expect_no_loss(faults, strike)?,
            Some(heavy) => heavy.beside(strike)?,
            None => strike()?,
        };
        if settled {
            cloud.judge(Check::Writes, workload.client.audit()?);
            let processes = cloud.insist("isospin's processes show their trees", || inventory::processes(cloud))?;
            cloud.journal.record(|report| report.samples.extend(processes.into_iter().map(|process| process.sample)));
        }
        Ok(settled)
    }

    /// Returns when the faults and the workload's changes are over, and a cluster is whole again.
    fn strike(&self, cloud: &Cloud, workload: &mut Workload, faults: &[Fault], rng: &mut Rng) -> Result<()> {
        let began = Instant::now();
        let wait_until = move |offset: Duration| sleep(offset.saturating_sub(began.elapsed()));
        let length = faults.iter().map(|fault| fault.at + fault.seconds).fold(0.0, f64::max);
        let changes = if self.churn { (length / BETWEEN_CHANGES.as_secs_f64()) as u32 + 1 } else { 0 };

        thread::scope(|scope| {
            let strikes = faults.iter().map(|fault| (fault, rng.u64(..))).map(|(fault, seed)| {
                scope.spawn(move || {
                    wait_until(Duration::from_secs_f64(fault.at));
                    inject::strike(cloud, fault, seed).with_context(|| format!("after `{fault}`"))
                })
            });
            let strikes: Vec<_> = strikes.collect();
            let changed = (0..changes).try_for_each(|number| {
                wait_until(BETWEEN_CHANGES * number);
                workload.change()
            });
            let struck =
                strikes.into_iter().try_for_each(|strike| strike.join().unwrap_or_else(|panic| resume_unwind(panic)));
            struck.and(changed)
        })?;
        cloud.wait_for_controllers()?;
        workload.client.delete_late_copies()
    }

    fn strike_and_settle(
        &self,
        cloud: &Cloud,
        workload: &mut Workload,
        new_ports: Option<&NewPorts>,
        faults: &[Fault],
        rng: &mut Rng,
    ) -> Result<bool> {
        let journal = &cloud.journal;
        workload.make_room()?;
        let mut strike = || (journal.now(), self.strike(cloud, workload, faults, rng));
        let (start, struck) = match new_ports {
            Some(new_ports) => new_ports.beside(faults, strike)?,
            None => strike(),
        };
        let end = journal.record(|report| report.faults.iter().map(|fault| fault.end).fold(start, f64::max));
        let last_node = faults.iter().rev().find_map(|fault| fault.host.strip_prefix("node")?.parse().ok());
        cloud.revive()?;
        // Each of these has had the whole of the run's patience, so its failure is the cloud's.
        let settled = match struck.and_then(|()| workload.boot_newcomer(last_node.unwrap_or(2))) {
            Ok(()) => cloud.settle(workload),
            Err(error) => {
                journal.violation(Check::Allowed, format!("{error:#}"));
                None
            }
        };
        let settled_in = settled.map(|at| at - end);
        journal.record(|report| report.storms.push(Storm { start, end, settled_in }));
        let Some(seconds) = settled_in else { return Ok(false) };
        journal.say(format_args!("settled {seconds:.1} s after the last fault"));
        Ok(true)
    }
}
