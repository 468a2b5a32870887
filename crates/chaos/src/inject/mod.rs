//! Doing a fault to the lab, and undoing it where that is not the cloud's job.

mod controller;
mod node;
mod process;

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use isospin_lab::Host;

use crate::{
    cloud::Cloud,
    fault::{DAEMONS, Fault, Verb},
    report::Strike,
};

/// What a fault hit, in a few words; nothing if it found no target.
type Hit = Option<String>;

struct Injector<'a> {
    cloud: &'a Cloud,
    host: &'a Host,
    fault: &'a Fault,
    rng: Rng,
    /// When the fault took hold and when it was over, where that is not when its work began and ended.
    start: f64,
    end: Option<f64>,
}

/// Returns when the fault is over.
pub(crate) fn strike(cloud: &Cloud, fault: &Fault, seed: u64) -> Result<()> {
    let journal = &cloud.journal;
    journal.say(format_args!("  {fault}"));
    let host = cloud.lab.host(&fault.host)?;
    let mut injector = Injector { cloud, host, fault, rng: Rng::with_seed(seed), start: journal.now(), end: None };
    let hit = injector.run()?;
    if hit.is_none() {
        journal.say(format_args!("  missed: {fault}"));
    }
    let (start, end) = (injector.start, injector.end.unwrap_or_else(|| journal.now()));
    journal.record(|report| match hit {
        None => report.missed.push(fault.to_string()),
        Some(detail) => {
            let (kind, host) = (fault.kind(), fault.host.clone());
            report.faults.push(Strike { kind, host, detail, start, end, ..Strike::default() });
        }
    });
    Ok(())
}

impl Injector<'_> {
    fn run(&mut self) -> Result<Hit> {
        match (self.fault.verb, self.fault.object.as_str()) {
            (Verb::Kill | Verb::Freeze | Verb::Restart, name) if DAEMONS.contains(&name) => self.signal_daemon(name),
            (_, "controller") => self.lose_controller(),
            (Verb::Partition, cluster) => self.partition(cluster),
            (Verb::Kill | Verb::Restart, name) => self.end_process(name),
            (Verb::Freeze, name) => Ok(self.freeze(name)),
            (Verb::Crash, role) => Ok(self.upset_actor(role, "--panic")),
            (Verb::Hang, role) => Ok(self.upset_actor(role, "--hang")),
            (Verb::DeleteFlows, bridge) => Ok(self.delete_flows(bridge)),
            (Verb::AddFlows, bridge) => Ok(self.add_flows(bridge)),
            (Verb::Delete, "tunnel") => Ok(self.delete_tunnel()),
            (Verb::Delete, "device") => Ok(self.delete_device()),
            (Verb::Delete, "namespace") => Ok(self.delete_namespace()),
            (Verb::Delete, bridge) => self.delete_bridge(bridge),
            (Verb::Cut | Verb::BlackHole, link) => self.break_link(link),
            (Verb::Messages(mischief), _) => {
                let touched = self.cloud.relays[self.host.name()].misbehave(mischief, self.length());
                Ok((touched > 0).then(|| format!("{touched} messages")))
            }
            (Verb::Fill, _) => self.fill_state(),
            (Verb::Damage, _) => Ok(self.damage_state()),
            (Verb::Reboot, _) => self.reboot(),
        }
    }

    fn length(&self) -> Duration {
        Duration::from_secs_f64(self.fault.seconds)
    }

    /// Lets the fault last, and dates its end.
    fn last(&mut self) {
        sleep(self.length());
        self.end = Some(self.cloud.journal.now());
    }

    /// Dates a fault that is over at once, after the search for its target.
    fn just_hit(&mut self, what: impl Into<String>) -> Hit {
        self.end = Some(self.cloud.journal.now());
        Some(what.into())
    }

    fn break_link(&mut self, link: &str) -> Result<Hit> {
        let (lab, is_cut) = (&self.cloud.lab, self.fault.verb == Verb::Cut);
        let (device, wire) = match link {
            "underlay" => ("tun", "underlay"),
            "physnet" => ("phys1", "physnet1"),
            "database" => ("mgmt", "mgmt"),
            _ => {
                let proxy = lab.broker_link(self.host);
                if is_cut {
                    proxy.cut()
                } else {
                    proxy.black_hole()
                }
                self.last();
                proxy.restore();
                return Ok(Some(String::new()));
            }
        };
        // A cut cable loses its carrier, and one that leads nowhere keeps it.
        let cable = format!("{}-{device}", self.host.name());
        lab.fabric().run(&["ip", "link", "set", &cable, if is_cut { "down" } else { "nomaster" }])?;
        self.last();
        lab.fabric().run(&["ip", "link", "set", &cable, "up", "master", wire])?;
        Ok(Some(String::new()))
    }
}
