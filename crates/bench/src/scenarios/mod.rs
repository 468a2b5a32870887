//! The scenarios, by the lab that they share.

mod full_node;
mod full_server;
mod host;
mod neighbour;
mod tenants;

use anyhow::Result;

use crate::{
    Plan, Scenario, System,
    cloud::{Neutron, Ovn},
    report::{Recorder, Sheet},
};

/// A lab. Each starts afresh, so that what one stage leaves behind does not slow the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Host,
    Tenants,
    FullNode,
    FullServer,
    Neighbour,
}

impl Stage {
    pub(crate) fn of(scenario: Scenario) -> Self {
        use Scenario::*;
        match scenario {
            Plug | Burst | Footprint | SwitchRestart | AgentRestart | Group => Self::Host,
            Networks | Dnsmasq | CreatePort | ListPorts => Self::Tenants,
            FullNode => Self::FullNode,
            FullServer => Self::FullServer,
            Neighbour => Self::Neighbour,
        }
    }
}

/// Brings a lab up and runs scenarios in it. Only results that cannot be saved are an error.
pub(crate) fn run(
    plan: &Plan,
    system: System,
    stage: Stage,
    scenarios: &[Scenario],
    recorder: &Recorder,
) -> Result<()> {
    let name = format!("bench-{}", std::process::id());
    let each = |measure: &mut dyn FnMut(Scenario, &Sheet) -> Result<()>| {
        scenarios
            .iter()
            .try_for_each(|&scenario| recorder.scenario(system, scenario, None, |sheet| measure(scenario, sheet)))
    };
    let no_lab = |error: anyhow::Error| each(&mut |_, _| anyhow::bail!("its lab did not start: {error:#}"));
    if stage == Stage::Neighbour {
        return neighbour::run(plan, &name, recorder);
    }
    recorder.say(format_args!("{}: starting a lab", system.title()));
    if system == System::Ovn {
        return Ovn::up(&name).map_or_else(no_lab, |ovn| {
            let mut host = host::Scene::new(plan, system, &ovn);
            each(&mut |scenario, sheet| host.measure(scenario, sheet))
        });
    }
    Neutron::up(&plan.isospin, &name, system).map_or_else(no_lab, |cloud| match stage {
        Stage::Host => {
            let mut host = host::Scene::new(plan, system, &cloud);
            each(&mut |scenario, sheet| host.measure(scenario, sheet))
        }
        Stage::Tenants => {
            let mut tenants = tenants::Scene::new(plan, system, &cloud);
            each(&mut |scenario, sheet| tenants.measure(scenario, sheet))
        }
        Stage::FullNode => each(&mut |_, sheet| full_node::measure(plan, &cloud, sheet)),
        Stage::FullServer => each(&mut |_, sheet| full_server::measure(plan, &cloud, sheet)),
        Stage::Neighbour => unreachable!("it has labs of its own"),
    })
}
