//! What a run saw. Times are seconds since it began.

mod load;

use std::{collections::BTreeMap, fmt};

pub(crate) use load::{LoadReport, NeighbourPort, Quotas, Step, StepKind};
use serde::Serialize;

/// An outage that begins this long after a fault is over can still be its doing.
const AFTERSHOCK: f64 = 1.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    Allowed,
    Forbidden,
    Undisturbed,
    Writes,
    Failover,
    Neighbour,
    Quotas,
    Fresh,
    Leftovers,
    Survives,
    Steady,
}

impl Check {
    pub(crate) fn promise(self) -> &'static str {
        match self {
            Self::Allowed => "what the API allows gets through",
            Self::Forbidden => "what the API forbids never does",
            Self::Undisturbed => "an actor's panic or hang costs other ports no packet",
            Self::Writes => "no write is lost and no address is given twice",
            Self::Failover => "a fault on one controller delays a new port by under 10 s",
            Self::Neighbour => "beside a project at its limits, another's new ports go ACTIVE",
            Self::Quotas => "a project gets all of its quotas and limits, and no more",
            Self::Fresh => "each host equals a fresh start",
            Self::Leftovers => "nothing is left after everything is deleted",
            Self::Survives => "no role exits or panics by itself",
            Self::Steady => "memory, descriptors and actors stay flat",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Held,
    Violated,
    NotReached,
}

impl Verdict {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Violated => "violated",
            Self::NotReached => "not reached",
        }
    }
}

/// The outcome of a run. It serializes as `report.json`, and displays as a summary.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// Whether the run came to its end with no violation.
    pub passed: bool,
    /// The command that runs the same schedule and workload again.
    pub replay: String,
    /// Why the run could not go on, if the lab itself failed.
    pub error: Option<String>,
    pub(crate) seed: u64,
    /// Seconds since the Unix epoch.
    pub(crate) began: f64,
    pub(crate) seconds: f64,
    pub(crate) checks: BTreeMap<Check, Verdict>,
    pub(crate) violations: Vec<Violation>,
    pub(crate) writes: u64,
    pub(crate) arrivals: u64,
    pub(crate) hosts: Vec<String>,
    pub(crate) paths: Vec<String>,
    pub(crate) storms: Vec<Storm>,
    pub(crate) faults: Vec<Strike>,
    /// Faults that found nothing to hit, such as a daemon that was already down.
    pub(crate) missed: Vec<String>,
    /// Processes other than isospin's that ended unasked, and were started again.
    pub(crate) exits: Vec<String>,
    /// Always empty, for the readers of this key. The agents purge their switches' caches where that is needed.
    pub(crate) purges: Vec<f64>,
    pub(crate) restarts: Vec<Restart>,
    pub(crate) outages: Vec<Outage>,
    pub(crate) samples: Vec<Sample>,
    /// Nothing if the run had no heavy project.
    pub(crate) load: Option<LoadReport>,
    pub(crate) failovers: Vec<Failover>,
}

/// How new ports fared during a storm on a cluster's controllers.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Failover {
    pub faults: String,
    /// The seconds that a port took before the storm, by the median.
    pub usual: f64,
    /// How much longer the slowest took during it.
    pub delay: f64,
    pub ports: Vec<NeighbourPort>,
}

impl fmt::Display for Failover {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { faults, usual, delay, ports } = self;
        write!(
            f,
            "{faults}: the slowest of {} new ports took {delay:.1} s more than the usual {usual:.1} s",
            ports.len()
        )
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Violation {
    pub at: f64,
    pub check: Check,
    pub detail: String,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Storm {
    pub start: f64,
    /// When its last fault was over.
    pub end: f64,
    /// Seconds from then until every path did as the API says, those of a guest booted at that moment included.
    pub settled_in: Option<f64>,
}

/// A fault that hit something.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Strike {
    pub kind: String,
    pub host: String,
    /// What exactly it hit.
    pub detail: String,
    pub start: f64,
    pub end: f64,
    /// The longest outage that began with it, or 0.
    pub outage: f64,
    /// Seconds from its end until the last such outage was over.
    pub recovery: f64,
    /// Whether no other fault began or lasted in that time.
    pub alone: bool,
    /// Whether the cloud settled after its storm. If not, `recovery` is only how long the run waited.
    pub healed: bool,
}

/// An actor that its supervisor restarted.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Restart {
    pub at: f64,
    pub host: String,
    pub actor: String,
    pub cause: String,
}

impl Restart {
    /// Whether a fault that was armed with `--after` has caused it.
    fn is_mid_change(&self) -> bool {
        ["in the middle of its work", "it read no mail"].iter().any(|words| self.cause.contains(words))
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Outage {
    pub path: String,
    pub start: f64,
    pub end: f64,
}

/// What one of isospin's processes held when the cloud had settled.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Sample {
    pub at: f64,
    pub process: String,
    /// Anonymous resident memory.
    pub memory_kib: u64,
    pub descriptors: u64,
    pub actors: u64,
}

/// Something that a sample measures: its name, its value, and the growth that is noise.
pub(crate) type Gauge = (&'static str, fn(&Sample) -> u64, u64);

pub(crate) const GAUGES: [Gauge; 3] = [
    ("memory (KiB)", |sample| sample.memory_kib, 1024),
    ("descriptors", |sample| sample.descriptors, 8),
    ("actors", |sample| sample.actors, 8),
];

impl Report {
    /// Gives each fault its outages, and each check its verdict.
    pub(crate) fn conclude(&mut self) {
        self.faults.sort_by(|a, b| a.start.total_cmp(&b.start));
        let spans: Vec<_> = self.faults.iter().map(|fault| (fault.start, fault.end)).collect();
        for fault in &mut self.faults {
            let begun = self.storms.partition_point(|storm| storm.start <= fault.start);
            let (storm, next) = (self.storms[..begun].last(), self.storms.get(begun));
            fault.healed = storm.is_some_and(|storm| storm.settled_in.is_some());
            let its_storm = storm.map_or(0.0, |storm| storm.start)..next.map_or(f64::MAX, |next| next.start);
            // A process that is slow to start may cause its outage late, which is plain only if nothing else happened.
            let is_only = spans.iter().filter(|(start, _)| its_storm.contains(start)).count() == 1;
            let settled = storm.and_then(|storm| Some(storm.end + storm.settled_in?)).filter(|_| is_only);
            // An outage is dated from the last answer, which came a tick or two before its cause.
            let window = fault.start - 0.25..settled.unwrap_or(0.0).max(fault.end + AFTERSHOCK);
            for outage in self.outages.iter().filter(|outage| window.contains(&outage.start)) {
                fault.outage = fault.outage.max(outage.end - outage.start);
                fault.recovery = fault.recovery.max(outage.end - fault.end);
            }
            let until = fault.end + fault.recovery.max(AFTERSHOCK);
            fault.alone =
                spans.iter().filter(|(start, end)| *start <= until && end + AFTERSHOCK >= fault.start).count() == 1;
        }
        self.checks.extend(self.violations.iter().map(|violation| (violation.check, Verdict::Violated)));
        if self.faults.is_empty() && !self.missed.is_empty() {
            self.error.get_or_insert_with(|| format!("no fault found anything to hit: {}", self.missed.join("; ")));
        }
        if self.violations.is_empty() && self.error.is_none() {
            self.judge_load();
        }
        self.passed = self.error.is_none() && self.checks.values().all(|&verdict| verdict == Verdict::Held);
    }

    /// Its checks hold only if the heavy project and its neighbour were both at work.
    fn judge_load(&mut self) {
        let Some(load) = &self.load else { return };
        self.error = load.gap();
        if self.error.is_none() {
            self.checks.extend([(Check::Neighbour, Verdict::Held), (Check::Quotas, Verdict::Held)]);
        }
    }

    pub(crate) fn load_totals(&self) -> String {
        self.load.as_ref().map_or_else(|| "This run had no heavy project".to_owned(), LoadReport::totals)
    }

    pub(crate) fn totals(&self) -> String {
        let asides = [
            (self.restarts.iter().filter(|restart| restart.is_mid_change()).count(), "actors struck in mid-change"),
            (self.missed.len(), "faults that found nothing to hit"),
            (self.exits.len(), "other processes that exited by themselves"),
        ];
        let asides = asides.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {what}: {count}"));
        format!(
            "{} faults, {} restarts of actors, {} outages, {} writes and {} packets delivered in {:.0} s{}",
            self.faults.len(),
            self.restarts.len(),
            self.outages.len(),
            self.writes,
            self.arrivals,
            self.seconds,
            asides.collect::<String>()
        )
    }

    pub(crate) fn samples_by_process(&self) -> BTreeMap<&str, Vec<&Sample>> {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for sample in &self.samples {
            grouped.entry(sample.process.as_str()).or_default().push(sample);
        }
        grouped
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}\n{}", self.totals(), self.load_totals())?;
        self.failovers.iter().try_for_each(|failover| writeln!(f, "{failover}"))?;
        for (check, verdict) in &self.checks {
            writeln!(f, "  {:<12} {}", verdict.word(), check.promise())?;
            let mut violations = self.violations.iter().filter(|violation| violation.check == *check).take(5);
            violations
                .try_for_each(|violation| writeln!(f, "{:15}at {:.1} s: {}", "", violation.at, violation.detail))?;
        }
        self.error.iter().try_for_each(|error| writeln!(f, "The run broke off: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_blamed_only_for_outages_that_began_with_it() {
        let strike = |start, end| Strike { start, end, ..Strike::default() };
        let outage = |start, end| Outage { path: "tunnel".into(), start, end };
        let faults = vec![strike(10.0, 12.0), strike(11.0, 11.0), strike(30.0, 31.0)];
        let mut report = Report { faults, outages: vec![outage(10.0, 13.0), outage(30.5, 35.0)], ..Report::default() };
        report.conclude();
        let seen: Vec<_> = report.faults.iter().map(|fault| (fault.outage, fault.recovery, fault.alone)).collect();
        assert_eq!(seen, [(3.0, 1.0, false), (0.0, 0.0, false), (4.5, 4.0, true)]);
    }

    #[test]
    fn a_storms_only_fault_is_blamed_until_the_cloud_settles() {
        let faults = [10.0, 30.0].map(|start| Strike { start, end: start + 2.0, ..Strike::default() }).into();
        let storms =
            [(10.0, Some(9.0)), (30.0, None)].map(|(start, settled_in)| Storm { start, end: start + 2.0, settled_in });
        let outages = vec![Outage { path: "tunnel".into(), start: 17.0, end: 20.0 }];
        let mut report = Report { faults, storms: storms.into(), outages, ..Report::default() };
        report.conclude();
        let seen: Vec<_> = report.faults.iter().map(|fault| (fault.recovery, fault.healed)).collect();
        assert_eq!(seen, [(8.0, true), (0.0, false)]);
    }

    #[test]
    fn a_heavy_project_or_a_neighbour_that_did_nothing_does_not_pass() {
        let outcome = |kinds: &[StepKind], plugged_at: f64| {
            let step = |&kind| Step { kind, did: String::new(), start: 1.0, end: 2.0, attempts: 1 };
            let neighbour_ports = vec![NeighbourPort { host: "node1".into(), start: plugged_at, seconds: 0.1 }];
            let load = LoadReport { steps: kinds.iter().map(step).collect(), neighbour_ports, ..LoadReport::default() };
            let mut report = Report { load: Some(load), ..Report::default() };
            report.conclude();
            (report.passed, report.checks.get(&Check::Neighbour).copied())
        };
        assert_eq!(outcome(&StepKind::ALL, 1.5), (true, Some(Verdict::Held)));
        assert_eq!(outcome(&StepKind::ALL[1..], 1.5), (false, None));
        assert_eq!(outcome(&StepKind::ALL, 3.0), (false, None));
    }

    #[test]
    fn a_run_in_which_nothing_was_hit_does_not_pass() {
        let mut report = Report { missed: vec!["crash ovs/swtich on node1".into()], ..Report::default() };
        report.conclude();
        assert_eq!(report.error.as_deref(), Some("no fault found anything to hit: crash ovs/swtich on node1"));
        assert!(!report.passed);
    }
}
