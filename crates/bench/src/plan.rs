//! What can be measured, and on what.

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{
    Results,
    report::Recorder,
    scenarios::{self, Stage},
};

/// What is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// isospin in every role
    Isospin,
    /// OVN, driven through its northbound database
    Ovn,
    /// Stock Neutron in every role
    Stock,
    /// isospin's agents under a stock server
    Swap,
}

impl System {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Isospin => "isospin",
            Self::Ovn => "OVN",
            Self::Stock => "Stock",
            Self::Swap => "Agents only",
        }
    }

    /// Whether it takes so long that a large scenario is tried only once.
    pub(crate) fn has_stock_server(self) -> bool {
        matches!(self, Self::Stock | Self::Swap)
    }
}

/// The scenarios, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// One port, from its plug to ACTIVE
    Plug,
    /// 200 ports plugged in one transaction, to all ACTIVE
    Burst,
    /// Memory and idle CPU with 200 ports
    Footprint,
    /// From a start of the OVS agent to being in sync, and the pings lost
    AgentRestart,
    /// From a start of ovs-vswitchd to the first ping, against replaying saved flows
    SwitchRestart,
    /// One member joins a security group of 200, and one of 10,000
    Group,
    /// 50 new networks, to the last lease
    Networks,
    /// From the death of dnsmasq to the next lease
    Dnsmasq,
    /// Ports created by 8 clients
    CreatePort,
    /// A list of 1,000 ports
    ListPorts,
    /// 500 DHCP networks and 2,000 ports on one node
    FullNode,
    /// 50,000 ports and 500 simulated agents on one server
    FullServer,
    /// One project's times beside each of another's loads, against their usual
    Neighbour,
}

/// What the scenario `neighbour` is measured beside, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Load {
    /// Five parallel requests for ports of 1,000 addresses
    ManyAddresses,
    /// A guest that sends from more MAC addresses than its bridge learns
    ManyMacs,
    /// Ten wide port forwardings, and changes to their router
    Forwardings,
    /// A Nova that answers 500 for one project's instances
    FailingNova,
    /// A full queue under a reject-publish policy
    FullQueue,
    /// One of two servers is killed
    ServerKilled,
    /// One bulk request whose push is larger than RabbitMQ's limit
    BulkPush,
    /// Five address groups of 50,000, named by a plugged guest's rules
    AddressGroups,
    /// A DHCP agent arrives to 300 unscheduled networks
    AgentArrival,
    /// An OVS agent restarts with a group and network of 10,000 ports, and of 50,000
    LargeGroup,
}

impl Scenario {
    fn applies_to(self, system: System) -> bool {
        use Scenario::*;
        match system {
            System::Isospin => true,
            System::Ovn => matches!(self, Plug | Burst | Footprint | SwitchRestart | Group),
            // Stock Neutron would need half an hour just to create the large group.
            System::Stock => !matches!(self, Group | FullNode | FullServer | Neighbour),
            System::Swap => matches!(self, Plug | Burst | Footprint | AgentRestart | Networks),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no scenario is hidden").get_name())
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no load is hidden").get_name())
    }
}

/// One run of the benchmark.
#[derive(Debug)]
pub struct Plan {
    /// The program to measure.
    pub isospin: PathBuf,
    /// All of them, if empty.
    pub systems: Vec<System>,
    /// All of them, if empty.
    pub scenarios: Vec<Scenario>,
    /// For the scenario `neighbour`; all of them, if empty.
    pub loads: Vec<Load>,
    /// Divides every count of ports, networks and agents.
    pub shrink: usize,
    /// The directory for the results.
    pub output: PathBuf,
    /// Keeps the results that are there, but for those that are measured again.
    pub append: bool,
}

impl Plan {
    /// Runs it, with progress on standard error. A scenario that fails is noted in the results, and the rest go on.
    pub fn run(&self) -> Result<Results> {
        let labs = self.labs();
        ensure!(!labs.is_empty(), "none of these scenarios applies to these systems");
        let has_neighbour = labs.iter().any(|(_, stage, _)| *stage == Stage::Neighbour);
        ensure!(has_neighbour || self.loads.is_empty(), "loads are for the scenario neighbour, on isospin");
        let parts = |(_, stage, scenarios): &(System, Stage, Vec<Scenario>)| match stage {
            Stage::Neighbour => self.chosen_loads().count(),
            _ => scenarios.len(),
        };
        let recorder = Recorder::new(self, labs.iter().map(parts).sum())?;
        for (system, stage, chosen) in labs {
            scenarios::run(self, system, stage, &chosen, &recorder)?;
        }
        Ok(recorder.finish())
    }

    /// The labs to bring up, one after the other, with the scenarios of each.
    fn labs(&self) -> Vec<(System, Stage, Vec<Scenario>)> {
        let mut labs = Vec::new();
        for system in chosen(&self.systems) {
            let applicable = Vec::from_iter(chosen(&self.scenarios).filter(|scenario| scenario.applies_to(system)));
            let together = applicable.chunk_by(|&a, &b| Stage::of(a) == Stage::of(b));
            labs.extend(together.map(|scenarios| (system, Stage::of(scenarios[0]), scenarios.to_vec())));
        }
        labs
    }

    pub(crate) fn chosen_loads(&self) -> impl Iterator<Item = Load> {
        chosen(&self.loads)
    }

    pub(crate) fn size(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }
}

fn chosen<T: ValueEnum + PartialEq + Copy>(named: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().copied().filter(move |one| named.is_empty() || named.contains(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(systems: &[System], scenarios: &[Scenario]) -> Plan {
        let (isospin, loads, output) = Default::default();
        Plan { isospin, systems: systems.into(), scenarios: scenarios.into(), loads, shrink: 1, output, append: false }
    }

    #[test]
    fn scenarios_share_a_lab_and_skip_systems_that_lack_them() {
        let labs = plan(&[System::Ovn, System::Isospin], &[Scenario::Dnsmasq, Scenario::Burst, Scenario::Plug]).labs();
        let on_host = vec![Scenario::Plug, Scenario::Burst];
        let expected = [
            (System::Isospin, Stage::Host, on_host.clone()),
            (System::Isospin, Stage::Tenants, vec![Scenario::Dnsmasq]),
            (System::Ovn, Stage::Host, on_host),
        ];
        assert_eq!(labs, expected);
    }

    #[test]
    fn a_plan_with_nothing_to_do_is_refused() {
        let error = plan(&[System::Ovn], &[Scenario::Dnsmasq]).run().unwrap_err();
        assert_eq!(error.to_string(), "none of these scenarios applies to these systems");
    }
}
