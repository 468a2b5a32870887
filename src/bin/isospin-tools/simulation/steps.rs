//! What happens in a history: the users' changes, the faults, and the ends of outages.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use isospin_ovs::{
    Change, Flow, Match,
    memory::{Condition, Daemon},
};
use tracing::info;

use super::{
    broker::Weather,
    host::{PHYSICAL_BRIDGE, tap},
    objects::{Number, Port, Rule, Traffic},
    oracle::{HERE, TCP_PORTS},
    world::{PEERS, World},
};

pub(super) const GROUPS: Number = 3;
const NETWORKS: Number = 3;
const MOST_PORTS: usize = 7;
const DAEMONS: [Daemon; 2] = [Daemon::Ovsdb, Daemon::Vswitchd];

#[derive(Debug, Clone)]
pub(super) enum Step {
    CreatePort(Number, Port),
    DeletePort(Number),
    Bind {
        port: Number,
        host: Number,
    },
    Enable(Number, bool),
    SetGroups(Number, Option<BTreeSet<Number>>),
    Readdress(Number),
    /// Another host's agent reports the port.
    RemoteStatus(Number, bool),
    AddRule(Number, Rule),
    DeleteRule(Number),
    MoveEndpoint(Number, Ipv4Addr),
    Plug(Number),
    Unplug(Number),
    Device(Number, bool),
    BackUp,
    /// The database goes back to the backup, with the server stopped meanwhile or not.
    Restore {
        restarted: bool,
    },

    EndAgent {
        gently: bool,
    },
    /// The numbers of these choose among what there is at the time.
    PanicActor(usize),
    RestartActor(usize),
    DeleteFlow(usize),
    AddFlow(usize),
    DeleteOwnPort(usize),
    DeleteQueue(usize),
    DeleteBridge(&'static str),
    Switch(Daemon, Condition),
    Reboot,
    DamageCache,
    Broker {
        reachable: bool,
    },
    Weather(Weather),
    StartAgent,
    AddPhysicalBridge,
}

impl World {
    /// Something that a user, Nova or another host does.
    pub(super) fn choose_change(&mut self, random: &mut Rng) -> Option<Step> {
        let port = random.choice(self.cloud.borrow().ports.keys().copied());
        let guest = random.choice(self.guests.keys().copied());
        Some(match random.u8(..20) {
            0..3 => return self.new_port(random),
            3 => Step::DeletePort(port?),
            4 | 5 => Step::Bind { port: port?, host: host(random) },
            6 => Step::Enable(port?, random.bool()),
            7 | 8 => Step::SetGroups(port?, groups(random)),
            9 => Step::Readdress(port?),
            10 | 11 => Step::RemoteStatus(port?, random.u8(..3) > 0),
            12 => self.new_rule(random),
            13 => Step::DeleteRule(random.choice(self.cloud.borrow().rules.keys().copied())?),
            14 => Step::MoveEndpoint(random.choice(PEERS)?, Ipv4Addr::new(198, 18, 2, self.next_number() as u8)),
            15..18 => Step::Plug(port?),
            18 => Step::Unplug(guest?),
            _ => Step::Device(guest?, random.bool()),
        })
    }

    pub(super) fn new_port(&mut self, random: &mut Rng) -> Option<Step> {
        // Most ports share a network, since only such ports have anything to say to each other.
        let network = if random.bool() { 1 } else { random.u16(..NETWORKS) };
        let (host, groups) = (host(random), groups(random));
        let port = Port { network, host, enabled: true, groups, address: 0, active: host != HERE, revision: 0 };
        let has_room = self.cloud.borrow().ports.len() < MOST_PORTS;
        has_room.then(|| Step::CreatePort(self.next_number(), port))
    }

    pub(super) fn new_rule(&mut self, random: &mut Rng) -> Step {
        let from_group = (random.u8(..3) > 0).then(|| random.u16(..GROUPS));
        let ingress = Traffic::Ingress { tcp_port: TCP_PORTS[random.usize(..TCP_PORTS.len())], from_group };
        let allows = if random.u8(..6) == 0 { Traffic::Egress } else { ingress };
        Step::AddRule(self.next_number(), Rule { group: random.u16(..GROUPS), allows })
    }

    /// The steps that would each end one outage.
    pub(super) fn repairs(&self) -> Vec<Step> {
        let switch = &self.host.switch;
        let away = DAEMONS.into_iter().filter(|&daemon| switch.condition(daemon) != Condition::Running);
        let mut steps = Vec::from_iter(away.map(|daemon| Step::Switch(daemon, Condition::Running)));
        steps.extend(switch.rows().bridges.named(PHYSICAL_BRIDGE).is_none().then_some(Step::AddPhysicalBridge));
        steps.extend((!self.broker.is_reachable()).then_some(Step::Broker { reachable: true }));
        steps.extend((!self.host.has_agent()).then_some(Step::StartAgent));
        steps.extend(self.guests.iter().filter(|&(_, &exists)| !exists).map(|(&port, _)| Step::Device(port, true)));
        steps
    }

    /// Says whether the step found anything to act on.
    pub(super) async fn take(&mut self, step: Step) -> Result<bool> {
        info!("{step:?}");
        let mut hit = true;
        match step {
            Step::EndAgent { gently } => {
                hit = self.host.has_agent();
                self.end_agent(gently).await?;
            }
            Step::StartAgent => self.host.start_agent(&self.broker)?,
            Step::Reboot => {
                self.end_agent(false).await?;
                for daemon in DAEMONS {
                    self.host.switch.set_condition(daemon, Condition::Dead);
                }
                for port in Vec::from_iter(self.guests.keys().copied()) {
                    self.set_device(port, false);
                }
            }
            _ => {
                self.change_the_cloud(&step);
                hit = self.change_the_host(&step).is_some();
            }
        }
        if hit && step.harms_the_switch() {
            self.oracle.borrow_mut().promise_nothing();
        }
        self.observe();
        Ok(hit)
    }

    fn change_the_cloud(&self, step: &Step) {
        let mut cloud = self.cloud.borrow_mut();
        match *step {
            Step::CreatePort(number, ref port) => cloud.set_port(number, Some(port.clone())),
            Step::DeletePort(number) => cloud.set_port(number, None),
            Step::Bind { port, host } => cloud.edit_port(port, |port| {
                port.active &= port.host == host;
                port.host = host;
            }),
            Step::Enable(port, enabled) => cloud.edit_port(port, |port| port.enabled = enabled),
            Step::SetGroups(port, ref groups) => cloud.edit_port(port, |port| port.groups.clone_from(groups)),
            Step::Readdress(port) => cloud.edit_port(port, |port| port.address ^= 1),
            Step::RemoteStatus(port, up) if cloud.ports[&port].host != HERE => {
                cloud.edit_port(port, |port| port.active = up)
            }
            Step::AddRule(number, rule) => cloud.add_rule(number, rule),
            Step::DeleteRule(number) => cloud.delete_rule(number),
            Step::MoveEndpoint(host, address) => cloud.move_endpoint(host, address),
            Step::BackUp => cloud.back_up(),
            Step::Restore { restarted } => cloud.restore(restarted),
            Step::Broker { reachable } => self.broker.set_reachable(reachable),
            Step::Weather(weather) => self.broker.set_weather(weather),
            Step::DeleteQueue(choice) => self.broker.delete_queue(choice),
            _ => {}
        }
    }

    /// Gives nothing if a fault found no target.
    fn change_the_host(&mut self, step: &Step) -> Option<()> {
        let (switch, observer) = (self.host.switch.clone(), &self.host.observer);
        let actor = |choice| {
            let tree = observer.snapshot("/ovs").ok().filter(|_| self.host.has_agent())?;
            pick(tree.iter().map(|child| child.path.clone()).collect(), choice).inspect(|path| info!("that is {path}"))
        };
        let flow = |choice| pick(switch.flows(), choice).inspect(|(bridge, flow)| info!("that is {bridge}: {flow}"));
        match *step {
            Step::Plug(port) if self.host.plug([port]) => self.set_device(port, true),
            Step::Unplug(port) if self.host.delete_port(&tap(port)) => {
                self.set_device(port, false);
                self.guests.remove(&port);
            }
            Step::Device(port, exists) => self.set_device(port, exists),
            Step::PanicActor(choice) if choice % 3 == 0 => observer.panic(&actor(choice)?).ok()?,
            Step::PanicActor(choice) => self.host.inject_fault(&actor(choice)?)?,
            Step::RestartActor(choice) => observer.restart(&actor(choice)?).ok()?,
            Step::DeleteFlow(choice) => {
                // The loss of a flow that drops would let through what no agent can be blamed for.
                let (bridge, flow) =
                    flow(choice).filter(|(bridge, flow)| !flow.actions.is_empty() && bridge != PHYSICAL_BRIDGE)?;
                switch.change_flows(&bridge, Change::Remove(flow.key()));
            }
            Step::AddFlow(choice) => {
                let (bridge, flow) = flow(choice)?;
                switch.change_flows(&bridge, Change::Add(Flow::new(flow.table, 1000, Match::new(), [])));
            }
            Step::DeleteOwnPort(choice) => {
                let is_own = |name: &String| ["vxlan", "patch", "int-", "phy-"].iter().any(|own| name.starts_with(own));
                let mut names = Vec::from_iter(switch.rows().ports.iter().map(|row| row.name.clone()).filter(is_own));
                names.sort();
                let name = pick(names, choice).inspect(|name| info!("that is {name}"))?;
                self.host.delete_port(&name).then_some(())?;
            }
            Step::DeleteBridge(name) => self.host.delete_bridge(name),
            Step::AddPhysicalBridge => self.host.add_physical_bridge(),
            Step::Switch(daemon, Condition::Frozen) if switch.condition(daemon) == Condition::Dead => return None,
            Step::Switch(daemon, condition) if switch.condition(daemon) == condition => return None,
            Step::Switch(daemon, condition) => switch.set_condition(daemon, condition),
            Step::DamageCache => {
                for file in self.host.disk.files().values_mut() {
                    file.truncate(file.len() / 2);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn set_device(&mut self, port: Number, exists: bool) {
        self.guests.insert(port, exists);
        self.host.switch.set_device(&tap(port), exists);
    }
}

impl Step {
    pub(super) fn fault(random: &mut Rng) -> Self {
        let (choice, daemon) = (random.usize(..1000), DAEMONS[random.usize(..DAEMONS.len())]);
        match random.u8(..24) {
            0..4 => Self::EndAgent { gently: random.bool() },
            4..7 => Self::PanicActor(choice),
            7 | 8 => Self::RestartActor(choice),
            9 => Self::DeleteFlow(choice),
            10 => Self::AddFlow(choice),
            11 => Self::DeleteOwnPort(choice),
            12 => Self::DeleteQueue(choice),
            13 => Self::DeleteBridge(if random.bool() { "br-tun" } else { PHYSICAL_BRIDGE }),
            14 | 15 => Self::Switch(daemon, Condition::Dead),
            16 => Self::Switch(daemon, Condition::Frozen),
            17 if random.bool() => Self::Reboot,
            17 => Self::DamageCache,
            18 | 19 => Self::Broker { reachable: false },
            _ => Self::Weather(Weather {
                lost_percent: [0, 10, 30, 100][random.usize(..4)],
                repeated_percent: random.u8(..30),
                longest_delay: Duration::from_millis(10 << random.u8(..11)),
            }),
        }
    }

    fn harms_the_switch(&self) -> bool {
        matches!(
            self,
            Self::DeleteFlow(_)
                | Self::AddFlow(_)
                | Self::DeleteOwnPort(_)
                | Self::DeleteBridge(_)
                | Self::Switch(Daemon::Vswitchd, Condition::Dead)
                | Self::Reboot
        )
    }
}

/// The time between two steps, which mostly ends while the agent is still busy with the first.
pub(super) fn pause(random: &mut Rng) -> Duration {
    Duration::from_millis(match random.u8(..32) {
        0..6 => 0,
        6..16 => random.u64(1..10),
        16..24 => random.u64(10..200),
        24..31 => random.u64(200..2000),
        _ => random.u64(2000..45_000),
    })
}

fn host(random: &mut Rng) -> Number {
    if random.u8(..5) < 3 { HERE } else { PEERS[random.usize(..PEERS.len())] }
}

fn groups(random: &mut Rng) -> Option<BTreeSet<Number>> {
    (random.u8(..6) > 0).then(|| (0..GROUPS).filter(|_| random.bool()).collect())
}

fn pick<T>(mut all: Vec<T>, choice: usize) -> Option<T> {
    (!all.is_empty()).then(|| all.swap_remove(choice % all.len()))
}
