//! A neighbour's times beside each of another project's loads, against its times in the same lab before any load.
//!
//! Both projects have their guests on `node2`, and their routers and DHCP on `node1`.

mod faults;
mod loads;
mod nova;
mod sampler;

use std::{
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use isospin_lab::{
    Api, Database, Host, Lab, Resource, Role, Value, json,
    load::{Project, SMALL_MAC_TABLE},
};

use self::{
    nova::Nova,
    sampler::{Measure, Sampler, Samples},
};
use crate::{
    Load, Plan, Scenario, System,
    report::{Recorder, Sheet, Unit},
    timing::until_within,
    usage::Usage,
};

/// The longest wait for the neighbour, after which a load counts as failed.
const PATIENCE: Duration = Duration::from_secs(90);
const USUAL_SAMPLES: usize = 30;
/// The worst of more samples is worse, so a load's are held against as many usual ones, up to this many.
const MOST_USUAL_SAMPLES: usize = 200;
const USUAL_RESTARTS: usize = 5;
/// A short load is repeated until it has this many samples, or has had this long.
const ENOUGH_SAMPLES: usize = 20;
const LONG_ENOUGH: Duration = Duration::from_secs(10);
/// How long a load lasts that has no end of its own.
const LASTING: Duration = Duration::from_secs(5);
/// The pause of a project that makes one small change after another.
const BETWEEN_CHANGES: Duration = Duration::from_millis(50);

/// Loads share a lab until one fails, or leaves behind what would slow the next.
pub(super) fn run(plan: &Plan, name: &str, recorder: &Recorder) -> Result<()> {
    let mut kept = None;
    for load in plan.chosen_loads() {
        recorder.scenario(System::Isospin, Scenario::Neighbour, Some(load), |sheet| {
            let scene = match kept.take() {
                Some(scene) => scene,
                None => {
                    recorder.say("    starting a lab, and taking the usual times");
                    Scene::up(plan, name)?
                }
            };
            scene.measure(load, sheet)?;
            kept = (load != Load::AgentArrival).then_some(scene);
            Ok(())
        })?;
    }
    Ok(())
}

struct Scene<'a> {
    plan: &'a Plan,
    external: Resource,
    nova: Nova,
    sampler: Sampler,
    usual: Samples,
    lab: Lab,
}

impl<'a> Scene<'a> {
    fn up(plan: &'a Plan, name: &str) -> Result<Self> {
        let builder = Lab::cloud(&plan.isospin, 2).named(name).servers(2).database(Database::MariaDb);
        let builder = builder.role(Role::L3, &[1]).set("ovs", "bridge_mac_table_size", &SMALL_MAC_TABLE.to_string());
        let lab = Nova::configure(builder).prepare()?;
        let nova = Nova::start(&lab)?;
        lab.start()?;
        // Only one load has a second server, which would otherwise serve the agents while the first is busy.
        lab.server_host(2).role(Role::Server).stop()?;
        let flat =
            json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
        let external = lab.api().create("networks", flat)?;
        lab.api().subnet(&external, "198.18.2.0/24", json!({"enable_dhcp": false}))?;
        let sampler = Sampler::new(&lab, &external, nova.clone())?;
        let mut scene = Self { plan, external, nova, sampler, usual: Samples::default(), lab };
        scene.usual = scene.take_usual()?;
        Ok(scene)
    }

    /// Each extra measure has a pass of its own, so that it does not slow the usual plug.
    fn take_usual(&self) -> Result<Samples> {
        let pass = |extra, count: usize| {
            let mut samples = Samples::default();
            (0..count).try_for_each(|_| self.sampler.take_turn(extra, &mut samples, || true))?;
            self.tidy().map(|()| samples)
        };
        // The first requests wait for the router, for DHCP and for cold caches.
        pass(Some(Measure::FloatingIp), 3)?;
        let count = self.plan.size(USUAL_SAMPLES).max(3);
        let mut usual = pass(None, self.plan.size(MOST_USUAL_SAMPLES).max(count))?;
        let wanted = |loads: &[Load]| self.plan.chosen_loads().any(|load| loads.contains(&load));
        if wanted(&[Load::Forwardings, Load::ServerKilled]) {
            usual.adopt(Measure::FloatingIp, pass(Some(Measure::FloatingIp), count)?);
        }
        if wanted(&[Load::FailingNova]) {
            usual.adopt(Measure::Event, pass(Some(Measure::Event), count)?);
        }
        for _ in 0..if wanted(&[Load::LargeGroup]) { self.plan.size(USUAL_RESTARTS) } else { 0 } {
            usual.add(Measure::Restart, self.sampler.plug_while_agent_restarts(|| Ok(()))?);
            self.tidy()?;
        }
        Ok(usual)
    }

    fn measure(&self, load: Load, sheet: &Sheet) -> Result<()> {
        let project = self.project(load)?;
        match load {
            Load::ManyAddresses => self.many_addresses(&project, sheet),
            Load::ManyMacs => self.many_macs(&project, sheet),
            Load::Forwardings => self.forwardings(&project, sheet),
            Load::FailingNova => self.failing_nova(&project, sheet),
            Load::FullQueue => self.full_queue(&project, sheet),
            Load::ServerKilled => self.server_killed(&project, sheet),
            Load::BulkPush => self.bulk_push(&project, sheet),
            Load::AddressGroups => self.address_groups(&project, sheet),
            Load::AgentArrival => self.agent_arrival(&project, sheet),
            Load::LargeGroup => self.large_group(&project, sheet),
        }
    }

    /// A new project with no quotas, so that a load is carried and not refused.
    fn project(&self, load: Load) -> Result<Project> {
        let (admin, path) = (self.lab.api(), format!("quotas/{load}"));
        let mut quotas = admin.get(&path)?;
        for limit in quotas["quota"].as_object_mut().into_iter().flat_map(|limits| limits.values_mut()) {
            *limit = Value::from(-1);
        }
        admin.put(&path, quotas)?;
        Project::new(admin, &load.to_string())
    }

    fn node(&self) -> &Host {
        self.lab.node(2)
    }

    /// Deletes the neighbour's used ports, and waits until the lab is idle.
    fn tidy(&self) -> Result<()> {
        self.sampler.delete_used_ports()?;
        let (lab, first) = (&self.lab, self.lab.node(1));
        let agents = [first.role(Role::Ovs), first.role(Role::Dhcp), first.role(Role::L3), self.node().role(Role::Ovs)];
        Usage::of(agents.into_iter().chain([lab.server(), self.node().vswitchd()]))?.settle(Duration::from_millis(400))
    }

    /// Samples the neighbour for as long as `load` runs. A sample counts if it began before the load ended.
    fn beside<T: Send>(
        &self,
        extra: Option<Measure>,
        samples: &mut Samples,
        load: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        thread::scope(|scope| {
            let load = scope.spawn(load);
            let mut sampled = Ok(());
            while sampled.is_ok() && !load.is_finished() {
                sampled = self.sampler.take_turn(extra, samples, || !load.is_finished());
            }
            let outcome = load.join().unwrap_or_else(|panic| resume_unwind(panic));
            sampled.and(outcome)
        })
    }

    /// Repeats a round of a load, each time in an idle lab, until there are enough samples.
    fn repeat(&self, mut round: impl FnMut(&mut Samples) -> Result<()>) -> Result<Samples> {
        let (start, mut samples) = (Instant::now(), Samples::default());
        loop {
            self.tidy()?;
            round(&mut samples)?;
            let (count, spent) = (samples.of(Measure::Plug).len(), start.elapsed());
            if count >= self.plan.size(ENOUGH_SAMPLES) || (count > 0 && spent > LONG_ENOUGH) {
                return Ok(samples);
            }
            ensure!(spent < PATIENCE, "the load always ended before the neighbour had plugged a port");
        }
    }

    /// Repeats a piece of work without pause.
    fn keep_doing(&self, length: Duration, work: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let (start, length) = (Instant::now(), (length / self.plan.shrink as u32).max(Duration::from_secs(1)));
        (0..).take_while(|_| start.elapsed() < length).try_for_each(work)
    }

    fn record(&self, sheet: &Sheet, key: &str, title: &str, samples: &Samples) -> Result<()> {
        ensure!(!samples.of(Measure::Plug).is_empty(), "the load ended before the neighbour had plugged a port");
        for (measure, samples) in samples.all() {
            let (key, label) = (format!("{key}-{}", measure.key()), format!("{title}: {}", measure.title()));
            let usual = self.usual.of(measure);
            let usual = &usual[..samples.len().max(USUAL_SAMPLES).min(usual.len())];
            sheet.against(usual).record(&key, label, Unit::Seconds, samples.iter().copied())?;
        }
        Ok(())
    }
}

/// The seconds from `start` until a port or a floating IP has a status.
fn wait_status(api: &Api, start: Instant, resource: &Resource, status: &str) -> Result<f64> {
    let path = format!("{}?fields=status", resource.path());
    until_within(PATIENCE, start, &format!("{} to be {status}", resource.path()), || {
        let answer = api.get(&path)?;
        Ok(answer.as_object().is_some_and(|kinds| kinds.values().any(|fields| fields["status"] == status)))
    })
}
