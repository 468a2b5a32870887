//! Scenarios on a compute host of the usual size, which is `node2`.

use std::{
    fs,
    panic::resume_unwind,
    slice,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use isospin_lab::{Guest, Host, Role};

use crate::{
    Plan, Scenario, System,
    cloud::Cloud,
    packets::Pinger,
    report::{Sheet, Unit, count, key},
    timing::{LIMIT, trials, until},
    usage::Usage,
    veth::Vif,
};

const PORTS: usize = 200;
const LARGE_GROUP: usize = 10_000;
/// Two periods of the agents' state reports, and one of stock Neutron's look at its daemons.
const IDLE: Duration = Duration::from_secs(60);
/// The stock agent can rest for some seconds between two passes over its ports.
const STOCK_REST: Duration = Duration::from_secs(8);
/// Now and then OVN does not recover from a restart of the switch. After this long, the trial is made again.
const OVN_PATIENCE: Duration = Duration::from_secs(20);
const BRIDGES: [&str; 3] = ["br-int", "br-tun", "br-phys1"];

pub(super) struct Scene<'a> {
    plan: &'a Plan,
    system: System,
    cloud: &'a dyn Cloud,
    node: &'a Host,
    /// A guest on each node.
    probes: Option<(Guest, Guest)>,
    /// Ports that are made with the host's, to be plugged in while its agent is down. `None` until then.
    canaries: Option<Vec<Vif>>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(plan: &'a Plan, system: System, cloud: &'a dyn Cloud) -> Self {
        Self { plan, system, cloud, node: cloud.lab().node(2), probes: None, canaries: None }
    }

    pub(super) fn measure(&mut self, scenario: Scenario, sheet: &Sheet) -> Result<()> {
        let (from, to) = match self.probes.take() {
            Some(probes) => probes,
            None => (self.cloud.boot(self.cloud.lab().node(1))?, self.cloud.boot(self.node)?),
        };
        self.probes = Some((from.clone(), to.clone()));
        let mut pinger = Pinger::new(&from, &to)?;
        if !matches!(scenario, Scenario::Plug | Scenario::Burst) && self.canaries.is_none() {
            self.fill(1)?;
        }
        pinger.first_answer(Instant::now())?;
        match scenario {
            Scenario::Plug => self.plug(sheet),
            Scenario::Burst => {
                let label = format!("{} ports at once to all ACTIVE", self.ports());
                sheet.record(key::BURST, label, Unit::Seconds, self.fill(self.repeats(5))?)
            }
            Scenario::Footprint => self.footprint(sheet),
            Scenario::SwitchRestart => self.switch_restart(sheet, &mut pinger),
            Scenario::AgentRestart => self.agent_restart(sheet, &from, &to),
            _ => self.group(sheet, &to),
        }
    }

    fn ports(&self) -> usize {
        self.plan.size(PORTS)
    }

    fn repeats(&self, if_quick: usize) -> usize {
        if self.system.has_stock_server() { 1 } else { self.plan.size(if_quick) }
    }

    fn plug(&self, sheet: &Sheet) -> Result<()> {
        let count = self.plan.size(if self.system.has_stock_server() { 7 } else { 15 });
        let vifs = self.cloud.vifs(self.node, count)?;
        self.cloud.settle()?;
        let samples = trials(count, |trial| {
            // A pause of random length keeps the trials out of step with any polling loop.
            sleep(self.cloud.longest_pause().mul_f64(0.25 + fastrand::f64()));
            let (vif, start) = (slice::from_ref(&vifs[trial]), Instant::now());
            Vif::plug(self.node, vif)?;
            self.cloud.wait_vifs(start, vif, true)
        });
        sheet.record(key::PLUG, "one port, plug to ACTIVE", Unit::Seconds, samples?)
    }

    /// Plugs the host's ports in at once, `times` times over, and leaves them in.
    fn fill(&mut self, times: usize) -> Result<Vec<f64>> {
        let mut vifs = self.cloud.vifs(self.node, self.ports() + self.repeats(5))?;
        self.canaries = Some(vifs.split_off(self.ports()));
        trials(times, |trial| {
            self.wait_for_switch()?;
            self.cloud.settle()?;
            let start = Instant::now();
            let plugged = Vif::plug(self.node, &vifs)?;
            let seconds = self.cloud.wait_vifs(start, &vifs, true)?;
            if trial + 1 < times {
                self.cloud.settle()?;
                plugged.unplug(self.node)?;
                self.cloud.wait_vifs(Instant::now(), &vifs, false)?;
            }
            Ok(seconds)
        })
    }

    /// Returns once ovs-vswitchd has caught up with its database.
    fn wait_for_switch(&self) -> Result<()> {
        self.node.vsctl(format!("set Open_vSwitch . external_ids:bench={}", fastrand::u32(..))).map(drop)
    }

    /// Settles, and for the stock agent also waits until it has written no flow for a while.
    fn outwait_agent(&self) -> Result<()> {
        self.cloud.settle()?;
        if self.system != System::Stock {
            return Ok(());
        }
        let start = Instant::now();
        until(start, "the stock agent's last flow", || {
            let rested = start.elapsed().as_secs_f64() - self.last_flow_written(start)?;
            Ok(rested > STOCK_REST.as_secs_f64())
        })?;
        self.cloud.settle()
    }

    fn footprint(&self, sheet: &Sheet) -> Result<()> {
        self.outwait_agent()?;
        // One of each role.
        let second = self.cloud.agent(self.cloud.lab().node(1)).pid()?;
        let roles = self.cloud.control_plane().into_iter().filter(|role| role.pid().ok() != Some(second));
        let (agent, all) = (Usage::of([self.cloud.agent(self.node)])?, Usage::of(roles)?);
        let ports = self.ports();
        if self.system != System::Swap {
            let (idle, before) = (IDLE.div_f64(self.plan.shrink as f64), all.cpu());
            sleep(idle);
            let share = 100.0 * (all.cpu() - before) / idle.as_secs_f64();
            sheet.record("idle-cpu", "all roles, idle CPU", Unit::PercentOfCore, [share])?;
        }
        sheet.record(key::AGENT_MEMORY, format!("OVS agent memory (PSS), {ports} ports"), Unit::Mib, [agent.pss()?])?;
        sheet.record("agent-anonymous", "of which anonymous", Unit::Mib, [agent.anonymous()?])?;
        sheet.record(key::MEMORY, "all roles, memory (PSS)", Unit::Mib, [all.pss()?])
    }

    fn switch_restart(&self, sheet: &Sheet, pinger: &mut Pinger) -> Result<()> {
        let patience = if self.system == System::Ovn { OVN_PATIENCE } else { LIMIT };
        let mut restart = |refill: &(dyn Fn() -> Result<()> + Sync)| {
            self.node.vswitchd().kill()?;
            // The kernel is still closing the dead switch's sockets.
            sleep(Duration::from_millis(500));
            let start = Instant::now();
            self.node.vswitchd().start()?;
            thread::scope(|scope| {
                let refilling = scope.spawn(refill);
                let answered = pinger.first_answer_within(start, patience);
                refilling.join().unwrap_or_else(|panic| resume_unwind(panic)).and(answered)
            })
        };
        let (mut samples, mut stalls) = (Vec::new(), 0);
        while samples.len() < self.repeats(3) {
            self.cloud.settle()?;
            let answered = restart(&|| Ok(()))?;
            samples.extend(answered);
            if answered.is_none() {
                stalls += 1;
                ensure!(self.system == System::Ovn && stalls <= 3, "no ping was answered in {patience:?}");
                self.cloud.agent(self.node).kill()?;
                self.cloud.agent(self.node).start()?;
            }
        }
        if stalls > 0 {
            sheet.record("stalls", "restarts left out, as no ping was answered", Unit::Count, [f64::from(stalls)])?;
        }
        let label = format!("ovs-vswitchd restart to first ping, {} ports", self.ports());
        sheet.record(key::SWITCH_RESTART, label, Unit::Seconds, samples)?;
        if self.system != System::Isospin {
            return Ok(());
        }

        self.cloud.settle()?;
        let agent = self.node.role(Role::Ovs);
        agent.kill()?;
        let node = self.node;
        let file = |bridge| node.path(&format!("tmp/{bridge}.flows"));
        for bridge in BRIDGES {
            fs::write(file(bridge), self.node.ofctl(format!("--no-stats --no-names dump-flows {bridge}"))?)?;
        }
        let replay = || {
            BRIDGES.into_iter().try_for_each(|bridge| {
                let socket = node.ovs_run_dir().join(format!("{bridge}.mgmt"));
                until(Instant::now(), bridge, || Ok(std::os::unix::net::UnixStream::connect(&socket).is_ok()))?;
                node.ofctl(format!("--bundle --no-names add-flows {bridge} '{}'", file(bridge))).map(drop)
            })
        };
        let floor = trials(self.repeats(3), |_| restart(&replay)?.context("no ping was answered after the replay"));
        agent.start()?;
        self.node.wait_running("/ovs")?;
        sheet.record(key::REPLAY, "the same with no agent, replaying saved flows", Unit::Seconds, floor?)
    }

    /// In sync means that a port plugged while the agent was down is ACTIVE, and that the last flow has been written.
    fn agent_restart(&self, sheet: &Sheet, from: &Guest, to: &Guest) -> Result<()> {
        let (agent, canaries) = (self.cloud.agent(self.node), self.canaries.as_deref().unwrap_or_default());
        let outcomes = trials(canaries.len(), |trial| {
            let canary = slice::from_ref(&canaries[trial]);
            self.cloud.settle()?;
            let ping = from.stream_ping(to.ip())?;
            agent.kill()?;
            Vif::plug(self.node, canary)?;
            self.wait_for_switch()?;
            let start = Instant::now();
            agent.start()?;
            let active = self.cloud.wait_vifs(start, canary, true)?;
            self.outwait_agent()?;
            let traffic = ping.stop();
            Ok((active.max(self.last_flow_written(start)?), traffic.lost as f64))
        })?;
        let label = format!("agent restart to in sync, {} ports", self.ports());
        sheet.record(key::AGENT_RESTART, label, Unit::Seconds, outcomes.iter().map(|outcome| outcome.0))?;
        let lost = outcomes.iter().map(|outcome| outcome.1).sum();
        sheet.record(key::PINGS_LOST, "pings lost meanwhile, at 100 a second", Unit::Count, [lost])
    }

    /// Seconds since `start`, by the age of the youngest flow. A dump takes time, so this errs on the late side.
    fn last_flow_written(&self, start: Instant) -> Result<f64> {
        BRIDGES.into_iter().try_fold(0.0, |latest: f64, bridge| {
            let dump = self.node.ofctl(format!("--no-names dump-flows {bridge}"))?;
            let now = start.elapsed().as_secs_f64();
            Ok(latest.max(now - youngest(&dump).with_context(|| format!("{bridge} has no flows"))?))
        })
    }

    /// The joiner is a guest on the other node, and has joined when the group's rule lets its pings in.
    fn group(&self, sheet: &Sheet, member: &Guest) -> Result<()> {
        let joiner = self.cloud.boot(self.cloud.lab().node(1))?;
        let mut pinger = Pinger::new(&joiner, member)?;
        let agent = Usage::of([self.cloud.agent(self.node)])?;
        let (small, large) = (self.ports(), self.plan.size(LARGE_GROUP));
        for size in [small, large] {
            if size == large {
                self.cloud.add_distant_members(large - small)?;
            }
            let outcomes = trials(self.repeats(5), |_| {
                self.cloud.set_membership(joiner.port(), false)?;
                until(Instant::now(), "the firewall to shut the guest out", || Ok(!pinger.is_answered()?))?;
                self.cloud.settle()?;
                let (cpu, start) = (agent.cpu(), Instant::now());
                self.cloud.set_membership(joiner.port(), true)?;
                let seconds = pinger.first_answer(start)?;
                self.cloud.settle()?;
                Ok((seconds, agent.cpu() - cpu))
            })?;
            let (times, cpu): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
            let label = format!("one member joins a group of {}", count(size));
            sheet.record(&format!("join-{size}"), format!("{label}, to its first ping"), Unit::Seconds, times)?;
            sheet.record(&format!("join-cpu-{size}"), format!("{label}, agent's CPU"), Unit::Seconds, cpu)?;
        }
        let label = format!("OVS agent memory (anonymous), group of {}", count(large));
        sheet.record("group-memory", label, Unit::Mib, [agent.anonymous()?])
    }
}

/// Learned flows, which expire, do not count.
fn youngest(dump: &str) -> Option<f64> {
    let lasting = dump.lines().filter(|flow| !flow.split("actions=").next().unwrap_or(flow).contains("_timeout="));
    lasting.filter_map(|flow| flow.split_once("duration=")?.1.split_once('s')?.0.parse().ok()).reduce(f64::min)
}

#[test]
fn a_learned_flow_is_not_the_agents_last() {
    let dump = "OFPST_FLOW reply:\n cookie=0x1, duration=9.5s, table=0, actions=drop\n \
                cookie=0x1, duration=7.25s, table=10, actions=learn(hard_timeout=300)\n \
                cookie=0x1, duration=0.1s, table=20, hard_timeout=300, actions=output:2\n";
    assert_eq!(youngest(dump), Some(7.25));
}
