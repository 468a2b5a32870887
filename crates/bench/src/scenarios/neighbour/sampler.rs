//! The neighbour, which does one thing at a time and times each.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use isospin_lab::{Api, Host, Lab, Resource, Role, json, load::member};
use uuid::Uuid;

use super::{PATIENCE, nova::Nova, wait_status};
use crate::{
    cloud::Neutron,
    timing::{seconds, until_within},
    veth::{Veth, new_mac},
};

const PROJECT: &str = "neighbour";
const MEAN_PAUSE: Duration = Duration::from_millis(100);
/// Used in turn, so that a busy switch has let go of a device before it comes again.
const DEVICES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Plug,
    Create,
    List,
    FloatingIp,
    Event,
    Restart,
}

impl Measure {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Plug => "plug",
            Self::Create => "create",
            Self::List => "list",
            Self::FloatingIp => "floating-ip",
            Self::Event => "event",
            Self::Restart => "restart",
        }
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Plug => "plug to ACTIVE",
            Self::Create => "create a port",
            Self::List => "list networks",
            Self::FloatingIp => "floating IP to ACTIVE",
            Self::Event => "plug to Nova's event",
            Self::Restart => "agent's start to ACTIVE",
        }
    }
}

#[derive(Default)]
pub(super) struct Samples(BTreeMap<Measure, Vec<f64>>);

impl Samples {
    pub(super) fn add(&mut self, measure: Measure, seconds: f64) {
        self.0.entry(measure).or_default().push(seconds);
    }

    pub(super) fn of(&self, measure: Measure) -> &[f64] {
        self.0.get(&measure).map_or(&[], Vec::as_slice)
    }

    /// Takes those of one measure from another pass.
    pub(super) fn adopt(&mut self, measure: Measure, mut other: Self) {
        self.0.extend(other.0.remove_entry(&measure));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Measure, &[f64])> {
        self.0.iter().map(|(&measure, samples)| (measure, samples.as_slice()))
    }
}

pub(super) struct Sampler {
    member: Api,
    /// An admin of the project, as Nova is when it binds a port.
    binder: Api,
    node: Host,
    network: Resource,
    external: Resource,
    nova: Nova,
    state: Mutex<State>,
}

struct State {
    /// The next to be used comes first.
    veths: Vec<Veth>,
    used_ports: Vec<Resource>,
}

impl Sampler {
    /// Its network has DHCP, so a port goes ACTIVE only when a notification has reached that agent too.
    pub(super) fn new(lab: &Lab, external: &Resource, nova: Nova) -> Result<Self> {
        let (member, binder) = (member(lab.api(), PROJECT), lab.api().with_header("X-Project-Id", PROJECT));
        let (network, node) = (member.network("10.0.0.0/20")?, lab.node(2).clone());
        let router = member.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
        member.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": network["subnets"][0]}))?;
        // A guest that stays, or else each plug would also be the network's first on the node.
        lab.api().wait_active(lab.plug(2, &member.port(&network)?)?.port())?;
        let state = Mutex::new(State { veths: Veth::make(lab, &node, DEVICES)?, used_ports: Vec::new() });
        Ok(Self { member, binder, node, network, external: external.clone(), nova, state })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An instance's port, for the first of the veths.
    fn create_port(&self, state: &mut State) -> Result<Resource> {
        state.veths.rotate_left(1);
        state.veths[0].mac = new_mac();
        let mut fields = Neutron::bound_port(&self.network, self.node.name(), state.veths[0].mac);
        fields["device_id"] = Uuid::new_v4().to_string().into();
        let port = self.binder.create("ports", fields)?;
        state.used_ports.push(port.clone());
        Ok(port)
    }

    /// Pauses, then lists its networks, creates a port, plugs it in and does `extra`. It keeps each time whose clock
    /// started while `counts` was true.
    pub(super) fn take_turn(
        &self,
        extra: Option<Measure>,
        samples: &mut Samples,
        counts: impl Fn() -> bool,
    ) -> Result<()> {
        // A pause of random length keeps the turns out of step with the load.
        sleep(MEAN_PAUSE.mul_f64(0.5 + fastrand::f64()));
        let mut state = self.state();
        if !counts() {
            return Ok(());
        }
        samples.add(Measure::List, seconds(|| self.member.download("networks"))?);

        let (counted, start) = (counts(), Instant::now());
        let port = self.create_port(&mut state)?;
        if counted {
            samples.add(Measure::Create, start.elapsed().as_secs_f64());
        }
        if !counts() {
            return Ok(());
        }
        let start = Instant::now();
        let plugged = Veth::plug(&self.node, [(&state.veths[0], &port)])?;
        samples.add(Measure::Plug, wait_status(&self.binder, start, &port, "ACTIVE")?);
        match extra {
            Some(Measure::Event) => {
                let heard = || Ok(self.nova.has_heard_of_plug(&port));
                samples.add(Measure::Event, until_within(PATIENCE, start, "Nova to hear of a plug", heard)?);
            }
            Some(Measure::FloatingIp) if counts() => samples.add(Measure::FloatingIp, self.float(&port)?),
            _ => {}
        }
        plugged.unplug(&self.node)
    }

    fn float(&self, port: &Resource) -> Result<f64> {
        let (start, fields) =
            (Instant::now(), json!({"floating_network_id": self.external.id(), "port_id": port.id()}));
        let address = self.member.create("floatingips", fields)?;
        let seconds = wait_status(&self.member, start, &address, "ACTIVE")?;
        self.member.delete(&address).map(|()| seconds)
    }

    /// Kills the node's OVS agent, does `meanwhile`, and plugs a port in. The time runs from the agent's start.
    pub(super) fn plug_while_agent_restarts(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (mut state, agent) = (self.state(), self.node.role(Role::Ovs));
        let port = self.create_port(&mut state)?;
        agent.kill()?;
        meanwhile()?;
        let plugged = Veth::plug(&self.node, [(&state.veths[0], &port)])?;
        let start = Instant::now();
        agent.start()?;
        let seconds = wait_status(&self.binder, start, &port, "ACTIVE")?;
        plugged.unplug(&self.node).map(|()| seconds)
    }

    /// This waits until no load runs, so that no stall can hide in a request that is not timed.
    pub(super) fn delete_used_ports(&self) -> Result<()> {
        self.state().used_ports.drain(..).try_for_each(|port| self.binder.delete(&port))
    }
}
