//! The checks that are made when the faults pause or stop.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use chrono::DateTime;
use isospin_lab::wait_within;

use crate::{
    cloud::Cloud,
    inventory::Inventory,
    report::{Check, GAUGES, Report, Restart, Verdict},
    workload::Workload,
};

/// One cause can make hundreds of differences.
const MOST_REPORTED: usize = 40;
/// A soak's first third is for pools and buffers to fill, and the other two are compared.
const FEWEST_SAMPLES: usize = 9;

impl Cloud {
    /// Records the problems as violations, and says whether there were none.
    pub(crate) fn judge(&self, check: Check, mut problems: Vec<String>) -> bool {
        let more = problems.split_off(problems.len().min(MOST_REPORTED)).len();
        problems.extend((more > 0).then(|| format!("and {more} more")));
        for problem in problems.iter() {
            self.journal.violation(check, problem.clone());
        }
        problems.is_empty()
    }

    pub(crate) fn held(&self, check: Check) {
        self.journal.record(|report| report.checks.insert(check, Verdict::Held));
    }

    /// Looks until there is no problem or patience ends, and returns the last problems.
    fn outwait(&self, pause: Duration, mut problems: impl FnMut() -> Result<Vec<String>>) -> Vec<String> {
        let began = Instant::now();
        loop {
            let found = problems().unwrap_or_else(|error| vec![format!("{error:#}")]);
            if found.is_empty() || began.elapsed() > self.setup.patience() {
                return found;
            }
            sleep(pause);
        }
    }

    /// Waits until packets do just what the API says, and returns since when they have.
    pub(crate) fn settle(&self, workload: &Workload) -> Option<f64> {
        let (traffic, began, mut since) = (&self.traffic, Instant::now(), None);
        loop {
            traffic.begin_pass();
            let mut announced = None::<Instant>;
            let unanswered = self.outwait(Duration::from_millis(20), || {
                if announced.is_none_or(|last| last.elapsed() > Duration::from_secs(3)) {
                    announced = Some(Instant::now());
                    self.revive()?;
                    workload.announce_shared()?;
                }
                Ok(traffic.unanswered())
            });
            if !self.judge(Check::Allowed, unanswered.iter().map(|path| format!("no answer from {path}")).collect()) {
                return None;
            }
            // A path that is shut proves something only while all the allowed ones are open, so a second pass follows.
            let Some(open_since) = since else {
                since = Some(traffic.now());
                continue;
            };
            let untried = self.outwait(Duration::from_millis(50), || {
                ensure!(traffic.has_tried_everything(), "the probes have stopped");
                Ok(Vec::new())
            });
            if !self.judge(Check::Forbidden, untried) {
                return None;
            }
            let Some((at, stale)) = traffic.stale() else { break };
            if began.elapsed() > self.setup.patience() {
                self.judge(Check::Forbidden, vec![stale]);
                return None;
            }
            since = Some(at.max(open_since));
        }
        traffic.policy(|policy| policy.settle());
        let inactive = self.outwait(Duration::from_millis(500), || workload.inactive_ports());
        since.filter(|_| self.judge(Check::Allowed, inactive))
    }

    /// The inventory once every actor is at work and nothing has changed for `quiet`.
    pub(crate) fn steady_inventory(&self, quiet: Duration) -> Result<Inventory> {
        let mut last: Option<Inventory> = None;
        wait_within(self.setup.patience() + 2 * quiet, "the hosts stop changing", || {
            let now = Inventory::take(self)?;
            if let Some(trouble) = now.trouble {
                last = None;
                anyhow::bail!(trouble);
            }
            let changes = last.as_ref().map(|last| now.differences(last));
            if changes.as_ref().is_some_and(Vec::is_empty) {
                return Ok(Some(now));
            }
            last = Some(now);
            sleep(quiet);
            changes.map_or(Ok(None), |changes| anyhow::bail!("last {}", changes[0]))
        })
    }

    /// Wipes every node, lets it start from the API alone, and compares that with what it held.
    pub(crate) fn compare_with_fresh_start(&self, workload: &Workload) -> Result<()> {
        // What a lost message left behind, and traffic does not show, goes with the next pull.
        let healed = match self.steady_inventory(self.setup.quiet()) {
            Ok(healed) => healed,
            Err(error) => {
                self.journal.violation(Check::Fresh, format!("{error:#}"));
                return Ok(());
            }
        };
        let watched = self.traffic.stop_watching();
        self.journal.say(format_args!("wiping every node, to compare {} facts with a fresh start", healed.len()));
        self.lab.nodes().try_for_each(|node| self.power_off(node))?;
        self.lab.nodes().try_for_each(|node| self.reinstall(node))?;
        self.lab.nodes().try_for_each(|node| self.replug(node))?;
        if self.settle(workload).is_some() {
            let differences = self.outwait(Duration::from_secs(2), || Ok(healed.differences(&Inventory::take(self)?)));
            if self.judge(Check::Fresh, differences) {
                self.held(Check::Fresh);
            }
        }
        self.traffic.watch(watched);
        Ok(())
    }

    pub(crate) fn look_for_leftovers(&self, empty: &Inventory, workload: &Workload) {
        let left = self.outwait(Duration::from_secs(2), || {
            let mut left = Inventory::take(self)?.with_queues(self)?.differences(empty);
            left.extend(workload.client.list("ports")?.iter().map(|port| format!("the API has {}", port.path())));
            Ok(left)
        });
        if self.judge(Check::Leftovers, left) {
            self.held(Check::Leftovers);
        }
    }

    /// Takes the restarts of actors from isospin's logs, which outlast its processes. Only a fault may cause a panic.
    pub(crate) fn read_logs(&self) {
        let began = self.journal.record(|report| report.began);
        for (host, role) in self.isospin_roles() {
            let log = host.role(role).log();
            let restarts = log.lines().filter_map(|line| restart(line, host.name(), began));
            self.journal.record(|report| report.restarts.extend(restarts));
            let panics =
                log.lines().filter(|line| line.contains("panicked at") && !line.contains("requested by an operator"));
            self.judge(Check::Survives, panics.map(|line| format!("{role} on {}: {line}", host.name())).collect());
        }
    }
}

fn restart(line: &str, host: &str, began: f64) -> Option<Restart> {
    let time = DateTime::parse_from_rfc3339(line.split(' ').next()?).ok()?;
    let (before, after) = line.split_once(" restarts").or_else(|| line.split_once(" is parked for "))?;
    let actor = before.rsplit(' ').next().filter(|path| path.starts_with('/'))?;
    let at = time.timestamp_micros() as f64 / 1e6 - began;
    let fields = [" actor=", " network=", " router=", " port="];
    let cause = fields.iter().fold(after.split_once(": ")?.1, |text, field| text.split(field).next().unwrap_or(text));
    Some(Restart { at, host: host.into(), actor: actor.into(), cause: cause.into() })
}

/// What has grown by more than a tenth from the middle third of a soak to the last, by the median.
pub(crate) fn growth(report: &Report) -> Vec<String> {
    let mut problems = Vec::new();
    for (process, samples) in report.samples_by_process() {
        if samples.len() < FEWEST_SAMPLES {
            return vec![format!("{} storms are too few to tell; soak for longer", samples.len())];
        }
        let third = samples.len() / 3;
        for (name, read, noise) in GAUGES {
            let [middle, last] = [third..2 * third, samples.len() - third..samples.len()].map(|range| {
                let mut values: Vec<_> = samples[range].iter().map(|sample| read(sample)).collect();
                values.sort();
                values[values.len() / 2]
            });
            if last > middle + noise.max(middle / 10) {
                problems.push(format!("{name} of {process} grew from {middle} to {last}"));
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Sample;

    #[test]
    fn a_restart_is_read_from_its_log_line() {
        let line = "1970-01-01T00:01:40.5Z  WARN actor: /ovs/switch/ovsdb restarts in 50ms: lost: it closed actor=/ovs";
        let (actor, cause) = ("/ovs/switch/ovsdb".into(), "lost: it closed".into());
        assert_eq!(restart(line, "node1", 90.0), Some(Restart { at: 10.5, host: "node1".into(), actor, cause }));
        assert_eq!(restart("1970-01-01T00:01:40.5Z  INFO it restarts: soon", "node1", 90.0), None);
    }

    #[test]
    fn a_leak_is_growth_and_warming_up_is_not() {
        let sample = |step: u64| Sample {
            at: 0.0,
            process: "ovs on node1".into(),
            memory_kib: 10_000 + 2000 * step.min(9),
            descriptors: 20 + step,
            actors: 50 + step % 7,
        };
        let report = Report { samples: (0..30).map(sample).collect(), ..Report::default() };
        assert_eq!(growth(&report), ["descriptors of ovs on node1 grew from 35 to 45"]);
    }
}
