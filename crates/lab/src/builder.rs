//! Saying what a lab is to hold.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{
    Database, Lab, Role,
    spec::{Override, Shape, Spec, node_name},
};

/// A lab that is not up yet.
#[must_use]
pub struct Builder {
    spec: Spec,
}

impl Lab {
    /// One node running `isospin standalone`, where tenant networks are `local`. `isospin` is the program's path.
    pub fn standalone(isospin: impl AsRef<Path>) -> Builder {
        let mut builder = Self::switches(1).role(Role::Ovs, &[1]).role(Role::Dhcp, &[1]);
        builder.spec.shape = Shape::Standalone;
        builder.spec.isospin = isospin.as_ref().into();
        builder
    }

    /// `isospin standalone` with Open vSwitch absent: the cheapest lab that has an API.
    pub fn api_only(isospin: impl AsRef<Path>) -> Builder {
        let mut builder = Self::standalone(isospin);
        builder.spec.switches = false;
        builder
    }

    /// A server, RabbitMQ and `nodes` nodes joined by VXLAN, with an OVS agent on each and a DHCP agent on the first.
    pub fn cloud(isospin: impl AsRef<Path>, nodes: usize) -> Builder {
        let all: Vec<usize> = (1..=nodes).collect();
        let mut builder = Self::switches(nodes).role(Role::Ovs, &all).role(Role::Dhcp, &all[..nodes.min(1)]);
        builder.spec.shape = Shape::Cloud;
        builder.spec.isospin = isospin.as_ref().into();
        builder.servers(1).broker().tunnels(&["vxlan"]).l2_population(true)
    }

    /// Nodes with Open vSwitch and no Neutron of either kind. With no nodes, it holds just a broker or a database.
    pub fn switches(nodes: usize) -> Builder {
        let name = format!("t{}-{:06x}", std::process::id(), fastrand::u32(..1 << 24));
        let firewall = "openvswitch".into();
        Builder { spec: Spec { name, nodes, physnets: 1, switches: true, firewall, ..Spec::default() } }
    }
}

impl Builder {
    pub(crate) fn with(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(&mut self.spec);
        self
    }

    /// Names the lab, for [`Lab::open`]. By default the name is random.
    pub fn named(self, name: &str) -> Self {
        self.with(|spec| (spec.name, spec.named) = (name.into(), true))
    }

    /// How many servers share the database and the broker.
    pub fn servers(self, count: usize) -> Self {
        self.with(|spec| spec.servers = count)
    }

    /// The database; SQLite by default, and always MariaDB under a stock server.
    pub fn database(self, database: Database) -> Self {
        self.with(|spec| spec.database = database)
    }

    /// Adds RabbitMQ, which a cloud has anyway.
    pub fn broker(self) -> Self {
        self.with(|spec| spec.broker = true)
    }

    /// Makes each host reach the broker through its own proxy: see [`Lab::broker_link`].
    pub fn broker_proxies(self) -> Self {
        self.with(|spec| spec.broker_proxies = true)
    }

    /// How many physical networks there are; one by default.
    pub fn physnets(self, count: usize) -> Self {
        self.with(|spec| spec.physnets = count)
    }

    /// The tunnel types. Tenant networks get the first; with none, a cloud's get VLANs.
    pub fn tunnels(self, types: &[&str]) -> Self {
        self.with(|spec| spec.tunnel_types = types.iter().map(|&name| name.into()).collect())
    }

    /// Adds stand-ins for external load balancers, and names them to the OVS agents: see [`Lab::vip`].
    pub fn balancers(self, count: usize) -> Self {
        self.with(|spec| spec.balancers = count)
    }

    /// Uses the kernel's datapath, which needs the `openvswitch` module, and internal ports in namespaces.
    pub fn kernel_datapath(self) -> Self {
        self.with(|spec| spec.kernel_datapath = true)
    }

    /// Gives the tunnels IPv6 endpoints.
    pub fn ipv6_underlay(self) -> Self {
        self.with(|spec| spec.ipv6_underlay = true)
    }

    /// Turns l2population and the ARP responder on or off. A cloud has them on.
    pub fn l2_population(self, enabled: bool) -> Self {
        self.with(|spec| spec.l2_population = enabled)
    }

    /// The `firewall_driver`; `openvswitch` by default.
    pub fn firewall(self, driver: &str) -> Self {
        self.with(|spec| spec.firewall = driver.into())
    }

    /// Turns QoS on in a cloud's server and OVS agents. A standalone lab has it anyway.
    pub fn qos(self) -> Self {
        self.with(|spec| spec.qos = true)
    }

    /// Adds a service plugin, such as `trunk`, to a cloud's server, and any extension for it to the L3 agents.
    pub fn service(self, name: &str) -> Self {
        self.with(|spec| spec.services.push(name.to_owned()))
    }

    /// The nodes that run an agent, counted from 1; none leaves it out. An L3 or metering agent turns its service on in
    /// a cloud's server.
    pub fn role(self, role: Role, nodes: &[usize]) -> Self {
        self.with(|spec| drop(spec.placement.insert(role, nodes.into())))
    }

    /// Makes new routers distributed. Every node gets an L3 agent: in mode `dvr_snat` on `network_nodes`, and `dvr`
    /// elsewhere.
    pub fn distributed(self, network_nodes: &[usize]) -> Self {
        let all: Vec<usize> = (1..=self.spec.nodes).collect();
        let builder = all.iter().fold(self, |builder, &node| builder.l3_mode(node, "dvr"));
        let builder = network_nodes.iter().fold(builder, |builder, &node| builder.l3_mode(node, "dvr_snat"));
        builder.with(|spec| spec.distributed = true)
    }

    /// Makes new routers highly available. Place several L3 agents with [`role`](Self::role) or
    /// [`distributed`](Self::distributed).
    pub fn ha(self) -> Self {
        self.with(|spec| spec.ha = true)
    }

    /// Gives a node an L3 agent with this `agent_mode`.
    pub fn l3_mode(self, node: usize, mode: &str) -> Self {
        self.with(|spec| {
            spec.l3_modes.insert(node_name(node), mode.into());
            let nodes = spec.placement.entry(Role::L3).or_default();
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        })
    }

    /// Runs stock Neutron in these roles, wherever they are placed.
    pub fn stock(self, roles: &[Role]) -> Self {
        self.with(|spec| spec.stock_roles.extend(roles.iter().map(|&role| (role, None))))
    }

    /// Runs stock Neutron in these roles on one node.
    pub fn stock_on(self, node: usize, roles: &[Role]) -> Self {
        self.with(|spec| spec.stock_roles.extend(roles.iter().map(|&role| (role, Some(node)))))
    }

    /// Runs stock agents as packages do: as the user `neutron`, with sudo and rootwrap. Otherwise they run as root.
    pub fn rootwrap(self) -> Self {
        self.with(|spec| spec.rootwrap = true)
    }

    /// The version of stock Neutron, as PyPI names it. See [`Stock::install`](crate::Stock::install).
    pub fn stock_release(self, version: &str) -> Self {
        self.with(|spec| spec.stock_release = Some(version.into()))
    }

    /// Sets an option on every host, over the lab's own value.
    pub fn set(self, section: &str, option: &str, value: &str) -> Self {
        self.add_override(None, section, option, value)
    }

    /// Sets an option on one host, such as `node2` or `ctl`.
    pub fn set_on(self, host: &str, section: &str, option: &str, value: &str) -> Self {
        self.add_override(Some(host.into()), section, option, value)
    }

    fn add_override(self, host: Option<String>, section: &str, option: &str, value: &str) -> Self {
        let entry = Override { host, section: section.into(), option: option.into(), value: value.into() };
        self.with(|spec| spec.overrides.push(entry))
    }

    /// Brings up the hosts, Open vSwitch, the broker and the database. The roles are configured but not started.
    pub fn prepare(mut self) -> Result<Lab> {
        let spec = &mut self.spec;
        ensure!(spec.nodes <= 200 && spec.servers <= 9, "a lab holds at most 200 nodes and 9 servers");
        ensure!(spec.balancers <= 9, "a lab holds at most 9 balancers");
        ensure!(spec.balancers == 0 || (spec.switches && !spec.tunnel_types.is_empty()), "balancers need tunnels");
        ensure!(spec.physnets <= 9, "a lab holds at most 9 physical networks");
        ensure!(spec.stock_roles.is_empty() || spec.shape == Shape::Cloud, "stock Neutron needs a lab with a broker");
        ensure!(!spec.nova || spec.shape == Shape::Cloud, "Nova needs a lab with a broker");
        ensure!(!spec.nova || spec.database == Database::MariaDb, "Nova needs MariaDB");
        let placed = spec.placement.values().flatten();
        for node in placed.chain(spec.stock_roles.iter().filter_map(|(_, node)| node.as_ref())) {
            ensure!((1..=spec.nodes).contains(node), "there is no node {node} in a lab of {}", spec.nodes);
        }
        if spec.starts_as_stock(Role::Server, "ctl") {
            spec.database = Database::MariaDb;
        }
        Lab::create(self.spec)
    }

    /// [`prepare`](Self::prepare), then starts every role and waits until the API answers and the agents are alive.
    pub fn up(self) -> Result<Lab> {
        let lab = self.prepare()?;
        lab.start()?;
        Ok(lab)
    }
}
