//! Neutron's roles, each played by isospin or by stock Neutron.

use std::{fmt, process::Output, str::FromStr};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Api, Builder, Host, Lab, Process, Resource, Stock,
    config::API_PORT,
    nova,
    process::Definition,
    spec::{Shape, controller_name},
};

const STOCK_HAS_CLEANED: &str = "cleanup stale flows";

/// A part of Neutron that can be swapped alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The API, RPC and periodic workers.
    Server,
    /// The Open vSwitch agent.
    Ovs,
    /// The DHCP agent.
    Dhcp,
    /// The L3 agent.
    L3,
    /// The metadata agent.
    Metadata,
    /// The metering agent.
    Metering,
}

/// Who plays a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program under test.
    Isospin,
    /// Neutron from PyPI.
    Stock,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 6] = [Self::Server, Self::Ovs, Self::Dhcp, Self::L3, Self::Metadata, Self::Metering];

    /// Its name on the command line, and that of its process.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Ovs => "ovs",
            Self::Dhcp => "dhcp",
            Self::L3 => "l3",
            Self::Metadata => "metadata",
            Self::Metering => "metering",
        }
    }

    /// Reads `ROLE`, or `ROLE@2` for the role on one node.
    pub fn parse_placed(text: &str) -> Result<(Self, Option<usize>)> {
        let Some((role, node)) = text.split_once('@') else { return Ok((text.parse()?, None)) };
        let node = node.trim_start_matches("node").parse().context("expected a node's number after @")?;
        let role = role.parse()?;
        anyhow::ensure!(role != Self::Server, "servers do not run on nodes");
        Ok((role, Some(node)))
    }

    pub(crate) fn config_file(self) -> &'static str {
        match self {
            Self::Server => "ml2_conf.ini",
            Self::Ovs => "openvswitch_agent.ini",
            Self::Dhcp => "dhcp_agent.ini",
            Self::L3 => "l3_agent.ini",
            Self::Metadata => "metadata_agent.ini",
            Self::Metering => "metering_agent.ini",
        }
    }

    /// Stock Neutron's program, which is also the `binary` that an agent reports.
    pub fn binary(self) -> String {
        match self {
            Self::Server => "neutron-server".into(),
            Self::Ovs => "neutron-openvswitch-agent".into(),
            agent => format!("neutron-{agent}-agent"),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Role {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|role| role.name() == name);
        found.with_context(|| format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Builder {
    /// Runs stock Neutron in each of these roles: on its node if it has one, and otherwise everywhere.
    pub fn stock_placed(self, roles: &[(Role, Option<usize>)]) -> Self {
        roles.iter().fold(self, |builder, &(role, node)| match node {
            Some(node) => builder.stock_on(node, &[role]),
            None => builder.stock(&[role]),
        })
    }
}

impl Host {
    /// The process that plays a role here; in a standalone lab that is the same for all roles.
    pub fn role(&self, role: Role) -> Process {
        self.process(if self.spec.shape == Shape::Standalone { "standalone" } else { role.name() })
    }

    /// Says who plays a role from its next start, also on a node that has not had the role.
    pub fn cast(&self, role: Role, flavor: Flavor) -> Result<Process> {
        let mut definition = match (flavor, &self.spec.stock) {
            (Flavor::Stock, Some(stock)) => stock.definition(self, role)?,
            (Flavor::Stock, None) => Stock::install(self.spec.stock_release.as_deref())?.definition(self, role)?,
            (Flavor::Isospin, _) if role == Role::Server => Definition::new(&[&self.isospin_path(), "server"]),
            (Flavor::Isospin, _) => Definition::new(&[&self.isospin_path(), "agent", role.name()]),
        };
        definition.argv.extend(self.config_args(&[role]));
        self.contain(role, flavor, &mut definition)?;
        self.define(role.name(), &definition)
    }

    /// Stops an agent and starts `flavor` with the same files, without waiting for it. Servers cannot be swapped,
    /// since their databases differ.
    pub fn swap(&self, role: Role, flavor: Flavor) -> Result<()> {
        // Installing stock Neutron takes a while and can fail, so it comes before the stop.
        if flavor == Flavor::Stock && self.spec.stock.is_none() {
            Stock::install(self.spec.stock_release.as_deref())?;
        }
        self.role(role).stop()?;
        self.cast(role, flavor)?.start()
    }

    pub(crate) fn isospin_path(&self) -> String {
        self.spec.isospin.display().to_string()
    }

    /// Runs an isospin command on this host and returns what it printed. A non-zero exit is an error.
    pub fn isospin(&self, arguments: &[&str]) -> Result<String> {
        self.run(&[&[self.isospin_path().as_str()], arguments].concat())
    }

    /// Runs an isospin command on this host, whatever its exit status.
    pub fn try_isospin(&self, arguments: &[impl AsRef<str>]) -> Result<Output> {
        Ok(self.command(&self.spec.isospin)?.args(arguments.iter().map(AsRef::as_ref)).output()?)
    }

    /// Runs an isospin command with `--json`, and parses the answer.
    pub fn isospin_json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.isospin(&[arguments, &["--json"]].concat())?)?)
    }

    /// A new client for the API on this host. In a lab with Nova it is logged in as the admin.
    pub fn api(&self) -> Result<Api> {
        let api = Api::connect(self, &format!("http://127.0.0.1:{API_PORT}"))?;
        Ok(match nova::admin_token(&self.spec)? {
            Some(token) => api.with_header("X-Auth-Token", &token),
            None => api,
        })
    }
}

impl Lab {
    /// Has `start` start a node's stock OVS agent, and waits until that has removed the flows that are not its own.
    /// It does so at the first change of a port after its first pass, so this changes one.
    pub fn return_switch_to_stock(&self, node: &Host, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let agent = node.role(Role::Ovs);
        let earlier = agent.log().len();
        let has_logged = |text: &str| Ok(agent.log().get(earlier..).is_some_and(|new| new.contains(text)));
        start()?;
        agent.wait_until("has seen its ports", || has_logged("ports processed"))?;
        let ports = self.api().list(&format!("ports?binding:host_id={}&status=ACTIVE", node.name()))?;
        self.touch(ports.first().context("the node has no port")?)?;
        agent.wait_until("cleans up stale flows", || has_logged(STOCK_HAS_CLEANED))
    }

    /// Waits until a guest's port is ACTIVE, and until a stock OVS agent on its node has had its one clean-up of stale
    /// flows. That also removes the flows for a group's members who joined in the same pass, unknown to the agent.
    pub fn wait_booted(&self, node: usize, port: &Resource) -> Result<()> {
        self.api().wait_active(port)?;
        let agent = self.node(node).role(Role::Ovs);
        let is_stock = agent.pid().is_ok_and(|pid| pid.command_line().contains(&Role::Ovs.binary()));
        let has_cleaned = || agent.log().contains(STOCK_HAS_CLEANED);
        if is_stock && !has_cleaned() {
            self.touch(port)?;
            agent.wait_until("cleans up stale flows", || Ok(has_cleaned()))?;
        }
        Ok(())
    }

    fn touch(&self, port: &Resource) -> Result<()> {
        let description = format!("changed after revision {}", port["revision_number"]);
        self.api().update(port, json!({"description": description})).map(drop)
    }

    /// The host of a server, counted from 1. Panics if there is no such server.
    #[track_caller]
    pub fn server_host(&self, number: usize) -> &Host {
        match self.spec.shape {
            Shape::Standalone => self.node(number),
            _ => self.host(&controller_name(number)).expect("the server is part of the lab"),
        }
    }

    /// The first server's process, which in a standalone lab is all of isospin.
    #[track_caller]
    pub fn server(&self) -> Process {
        self.server_host(1).role(Role::Server)
    }

    /// A client for the first server, or for the HAProxy before the servers. Panics if the lab has no server.
    #[track_caller]
    pub fn api(&self) -> &Api {
        self.api.get_or_init(|| self.api_host().api().expect("the server's host is up"))
    }

    fn server_hosts(&self) -> impl Iterator<Item = &Host> {
        let count = if self.spec.shape == Shape::Standalone { 1 } else { self.spec.servers };
        (1..=count).map(|number| self.server_host(number))
    }

    fn agents(&self) -> impl Iterator<Item = (Role, &Host)> {
        self.spec
            .placement
            .iter()
            .flat_map(move |(&role, nodes)| nodes.iter().map(move |&node| (role, self.node(node))))
    }

    pub(crate) fn define_roles(&self) -> Result<()> {
        if self.spec.shape == Shape::Standalone {
            let node = self.node(1);
            let argv = [vec![node.isospin_path(), "standalone".into()], node.config_args(&Role::ALL)].concat();
            return node.define("standalone", &Definition::new(&argv)).map(drop);
        }
        for (role, host) in self.server_hosts().map(|host| (Role::Server, host)).chain(self.agents()) {
            host.cast(
                role,
                if self.spec.starts_as_stock(role, host.name()) { Flavor::Stock } else { Flavor::Isospin },
            )?;
        }
        Ok(())
    }

    /// Starts each role that is not running, and waits until the API answers and the agents are alive.
    pub fn start(&self) -> Result<()> {
        let start = |process: Process| if process.is_running() { Ok(()) } else { process.start() };
        self.server_hosts().try_for_each(|host| start(host.role(Role::Server)))?;
        self.wait_api()?;
        self.wait_haproxy()?;
        self.agents().try_for_each(|(role, host)| start(host.role(role)))?;
        if self.spec.switches && self.server_hosts().next().is_some() {
            self.agents().try_for_each(|(role, host)| self.wait_alive(host, role))?;
        }
        Ok(())
    }

    /// Waits until every server answers.
    pub fn wait_api(&self) -> Result<()> {
        self.server_hosts().try_for_each(|host| {
            let api = host.api()?;
            host.role(Role::Server).wait_until("serves the API", || api.get("networks?limit=1").map(|_| true))
        })
    }

    /// Waits until the server counts an agent as alive, which it goes on doing for a while after the agent stops.
    pub fn wait_alive(&self, host: &Host, role: Role) -> Result<()> {
        host.role(role).wait_until(&format!("is alive as {}", role.binary()), || {
            Ok(self.api().agent(host, role)?["alive"] == true)
        })
    }
}
