//! Which faults come when: from a seed, or from a scenario.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use isospin_lab::Role;

use crate::{
    Setup,
    fault::{Fault, VERBS, Verb},
};

const FAULTS_IN_A_STORM: usize = 20;
/// One in this many of a seed's faults goes into a storm that hits only actors.
const ACTOR_SHARE: usize = 5;
/// More storms than any soak gets through, since each takes several seconds.
const SECONDS_FOR_A_STORM: u64 = 8;

/// Storms of faults. The cloud must settle after each.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub(crate) storms: Vec<Vec<Fault>>,
    /// For a soak: no storm begins after this.
    pub(crate) soak: Option<Duration>,
}

impl Schedule {
    /// `count` faults of every kind that the lab allows. In a cluster they hit controllers, one in each storm.
    pub fn seeded(seed: u64, count: usize, setup: &Setup) -> Self {
        let of_actors = menu(setup, |verb, _| verb.hits_an_actor());
        let (mut rng, menu) = (Rng::with_seed(seed), menu(setup, |_, _| true));
        if setup.cluster {
            return Self { storms: controller_storms(&mut rng, menu, count), soak: None };
        }
        let on_actors = if of_actors.is_empty() { 0 } else { (count / ACTOR_SHARE).min(FAULTS_IN_A_STORM) };
        let mut storms = Vec::from_iter((on_actors > 0).then(|| storm(&mut rng, &of_actors, on_actors)));
        let others = count - on_actors;
        let mixed = others.div_ceil(FAULTS_IN_A_STORM);
        storms.extend((0..mixed).map(|index| storm(&mut rng, &menu, (others + index) / mixed)));
        Self { storms, soak: None }
    }

    /// Light storms for as long as `length`. They end none of the roles' processes, so that a leak can add up.
    pub fn soak(seed: u64, length: Duration, setup: &Setup) -> Self {
        let spares_roles = |verb, object: &str| match verb {
            Verb::Kill | Verb::Restart => object != "controller" && object.parse::<Role>().is_err(),
            other => other != Verb::Reboot,
        };
        let (mut rng, menu) = (Rng::with_seed(seed), menu(setup, spares_roles));
        let count = (length.as_secs() / SECONDS_FOR_A_STORM) as usize + 1;
        let storms = if setup.cluster {
            controller_storms(&mut rng, menu, count)
        } else {
            (0..count).map(|_| storm(&mut rng, &menu, 12)).collect()
        };
        Self { storms, soak: Some(length) }
    }

    /// Reads a scenario: a fault on each line, and `settle` between storms.
    pub fn parse(text: &str, setup: &Setup) -> Result<Self> {
        let (mut storms, mut storm) = (Vec::new(), Vec::new());
        for (index, line) in text.lines().enumerate() {
            match line.split('#').next().unwrap_or_default().trim() {
                "" => {}
                "settle" => storms.push(std::mem::take(&mut storm)),
                line => {
                    let fault = line.parse().and_then(|fault: Fault| fault.check(setup).map(|()| fault));
                    storm.push(fault.with_context(|| format!("line {}", index + 1))?);
                }
            }
        }
        storms.extend((!storm.is_empty()).then_some(storm));
        ensure!(!storms.is_empty(), "it has no fault");
        for storm in storms.iter_mut() {
            storm.sort_by(|a, b| a.at.total_cmp(&b.at));
        }
        Ok(Self { storms, soak: None })
    }
}

/// As a scenario.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.storms.iter().try_for_each(|storm| {
            storm.iter().try_for_each(|fault| writeln!(f, "{:<5} {fault}", fault.at))?;
            writeln!(f, "settle")
        })
    }
}

/// Every fault that the lab allows, each with its weight.
fn menu(setup: &Setup, wanted: impl Fn(Verb, &str) -> bool) -> Vec<(f64, Fault)> {
    let mut menu = Vec::new();
    for (_, verb) in VERBS {
        for object in verb.objects().into_iter().filter(|object| wanted(verb, object)) {
            let hosts = verb.hosts(object, setup);
            let weight = match (verb, object) {
                // RabbitMQ takes as long to start as a whole storm lasts.
                (Verb::Kill | Verb::Restart, "broker") => 0.4,
                (_, "metadata" | "metering") => 0.3,
                (Verb::Crash | Verb::Hang, "ovs") => 4.0,
                (Verb::Messages(_) | Verb::Fill | Verb::Damage | Verb::Reboot, _) => 2.5,
                (Verb::Kill, "vswitchd" | "ovs" | "server") | (Verb::Cut | Verb::BlackHole, "broker") => 2.0,
                _ => 1.0,
            } / hosts.len() as f64;
            let fault = |host| Fault { at: 0.0, verb, object: object.into(), part: None, host, seconds: 0.0 };
            menu.extend(hosts.into_iter().map(|host| (weight, fault(host))));
        }
    }
    menu
}

/// Two faults at once could take a cluster's quorum. Each lasts for longer than a new port may wait.
fn controller_storms(rng: &mut Rng, mut menu: Vec<(f64, Fault)>, count: usize) -> Vec<Vec<Fault>> {
    menu.retain(|(_, fault)| fault.is_on_a_controller() && fault.verb.lasts(&fault.object));
    let mut one = || Fault { seconds: rng.u8(12..=20).into(), ..menu[rng.usize(..menu.len())].1.clone() };
    (0..count).map(|_| vec![one()]).collect()
}

fn storm(rng: &mut Rng, menu: &[(f64, Fault)], size: usize) -> Vec<Fault> {
    let tenths = |seconds: f64| (seconds * 10.0).round() / 10.0;
    let (mut faults, mut clock) = (Vec::<Fault>::new(), 0.0);
    for _ in 0..size {
        // A third of the faults hit a host just as it begins to recover from the last.
        let chased = faults.last().filter(|_| rng.u8(..3) == 0);
        let choices = || menu.iter().filter(|(_, fault)| chased.is_none_or(|last| last.host == fault.host));
        let mut left = rng.f64() * choices().map(|(weight, _)| weight).sum::<f64>();
        let Some((_, chosen)) = choices().find(|(weight, _)| {
            left -= weight;
            left <= 0.0
        }) else {
            continue;
        };
        clock += rng.f64() * 1.6;
        let at = chased.map_or(clock, |last| last.at + last.seconds + rng.f64() * 0.4);
        let seconds = match chosen.verb {
            Verb::Messages(_) | Verb::Fill => 3.0 + rng.f64() * 3.0,
            verb if verb.lasts(&chosen.object) => 0.2 + rng.f64() * 3.8,
            _ => 0.0,
        };
        faults.push(Fault { at: tenths(at), seconds: tenths(seconds), ..chosen.clone() });
    }
    faults.sort_by(|a, b| a.at.total_cmp(&b.at));
    faults
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_one_schedule_and_that_reads_back_as_a_scenario() {
        for line in ["", "--ha --distributed --servers 2", "--stock ovs@2,l3 --database sqlite --nodes 2", "--cluster"]
        {
            let setup = Setup::from_line(line);
            for seed in 0..20 {
                let schedule = Schedule::seeded(seed, 53, &setup);
                assert_eq!(schedule.storms.iter().flatten().count(), 53);
                assert_eq!(schedule, Schedule::seeded(seed, 53, &setup));
                assert_eq!(schedule, Schedule::parse(&schedule.to_string(), &setup).unwrap());
            }
        }
    }

    #[test]
    fn seeds_reach_every_fault() {
        let schedules =
            ["--ha --servers 2", "--cluster"].map(|line| Schedule::seeded(1, 5000, &Setup::from_line(line)));
        let faults = schedules.iter().flat_map(|schedule| schedule.storms.iter().flatten());
        let seen: BTreeSet<_> = faults.map(Fault::kind).collect();
        assert_eq!(seen.len(), VERBS.iter().map(|(_, verb)| verb.objects().len()).sum::<usize>());
    }

    #[test]
    fn a_seeds_first_storm_hits_only_actors() {
        let storms = Schedule::seeded(1, 50, &Setup::from_line("")).storms;
        let shapes = Vec::from_iter(storms.iter().map(|storm| (storm.len(), crate::undisturbed::applies_to(storm))));
        assert_eq!(shapes, [(10, true), (20, false), (20, false)]);
    }

    #[test]
    fn a_soak_ends_no_role() {
        let text = Schedule::soak(1, Duration::from_secs(1800), &Setup::from_line("")).to_string();
        assert!(text.contains("kill vswitchd"));
        assert!(["reboot", "kill ovs ", "restart server"].iter().all(|fault| !text.contains(fault)));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let complaint = |text| format!("{:#}", Schedule::parse(text, &Setup::from_line("--stock l3")).unwrap_err());
        assert_eq!(complaint("# only this"), "it has no fault");
        for (text, expected) in [
            ("\n0 kill dhcp on node2", "line 2: this lab can kill dhcp on node1, not on node2"),
            ("0 hang l3 on node1", "line 1: this lab has nowhere to hang l3"),
            ("0 partition broker on ctl", "line 1: this lab has nowhere to partition broker"),
            ("0 fill /etc on node1", "line 1: fill takes state, not \"\""),
            ("NaN reboot node on node1", "line 1: \"NaN\" is not a number of seconds from 0 to 3600"),
            ("0 delete-flows br-int/0;id on node1", "line 1: \"0;id\" is not a table's number"),
            ("0 delete tunnel on node1 for 2", "line 1: `delete tunnel` is over at once, so it takes no `for`"),
        ] {
            assert_eq!(complaint(text), expected);
        }
    }

    #[test]
    fn the_shipped_scenarios_are_valid() {
        for (directory, line) in [("scenarios", ""), ("scenarios/cluster", "--cluster")] {
            let files = std::fs::read_dir(format!("{}/{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            for file in files.map(|file| file.unwrap().path()).filter(|path| path.is_file()) {
                Schedule::parse(&std::fs::read_to_string(file).unwrap(), &Setup::from_line(line)).unwrap();
            }
        }
    }
}
