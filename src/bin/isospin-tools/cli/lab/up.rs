//! `isospin lab up`.

use std::{
    env, fs, io,
    net::{Ipv4Addr, TcpListener},
    os::fd::{AsFd, OwnedFd},
    process::Stdio,
    thread,
};

use anyhow::{Context, Result};
use isospin_lab::{API_PORT, Builder, Database, Installer, Lab, Proxy, Role};

/// The file, in a lab's directory, that says where its API is on the machine's loopback.
pub(super) const API_URL_FILE: &str = "api-url";

/// Start a lab and leave it running: `isospin standalone` on one node, or with --nodes a cloud around RabbitMQ
#[derive(Debug, clap::Args)]
pub(super) struct Up {
    /// Run a server, RabbitMQ and this many nodes
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=200))]
    nodes: Option<u8>,
    /// How many servers share the database and the broker
    #[arg(long, requires = "nodes", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    servers: u8,
    /// Run three controllers: three servers behind HAProxy, and RabbitMQ and Galera clusters
    #[arg(long, requires = "nodes", conflicts_with_all = ["servers", "database", "stock"])]
    cluster: bool,
    /// How many of the nodes, from the first, hold routers or their centralised half
    #[arg(long, requires = "nodes", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=200))]
    network_nodes: u8,
    /// Make new routers distributed, with an L3 agent on every node
    #[arg(long, requires = "nodes")]
    distributed: bool,
    /// Make new routers highly available across the network nodes
    #[arg(long, requires = "nodes")]
    ha: bool,
    /// Run a metering agent beside each L3 agent
    #[arg(long, requires = "nodes")]
    metering: bool,
    /// With --distributed, the nodes whose L3 agent has no way out of its own (dvr_no_external)
    #[arg(long, requires = "distributed", value_name = "NUMBER,...", value_delimiter = ',')]
    no_external: Vec<usize>,
    /// sqlite, postgresql, mariadb or galera; a stock server always gets MariaDB
    #[arg(long, default_value = "sqlite")]
    database: Database,
    /// Run Neutron from PyPI as server, ovs, dhcp, l3, metadata or metering; ROLE@2 means on node2 only
    #[arg(long, requires = "nodes", value_name = "ROLE,...", value_delimiter = ',', value_parser = Role::parse_placed)]
    stock: Vec<(Role, Option<usize>)>,
    /// Run stock agents as the user neutron, with sudo and rootwrap, and not as root
    #[arg(long, requires = "nodes")]
    rootwrap: bool,
    /// Run the agents in imitations of an installer's containers: kolla or helm
    #[arg(long, requires = "nodes", value_name = "INSTALLER")]
    containers: Option<Installer>,
    /// The version of stock Neutron [default: 29.0.0]
    #[arg(long, requires = "nodes")]
    release: Option<String>,
    /// Add Keystone, Glance, Placement and Nova from PyPI, with libvirt on every node; the database is MariaDB
    #[arg(long, requires = "nodes", conflicts_with = "database")]
    nova: bool,
    /// Tunnel types; tenant networks get the first
    #[arg(long, requires = "nodes", value_delimiter = ',', default_value = "vxlan", value_parser = ["vxlan", "gre", "geneve"])]
    tunnels: Vec<String>,
    /// Set an option on every host, such as securitygroup.firewall_driver=noop
    #[arg(long, value_name = "SECTION.OPTION=VALUE", value_parser = Builder::parse_assignment)]
    set: Vec<[String; 3]>,
    /// The API's port on this machine's loopback [default: 9696, or any free one]
    #[arg(long, value_name = "PORT")]
    api_port: Option<u16>,
}

impl Up {
    pub(super) fn run(self, name: &str) -> Result<()> {
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match self.api_port {
            Some(port) => listen(port).with_context(|| format!("could not listen on 127.0.0.1:{port}"))?,
            None => listen(API_PORT).or_else(|_| listen(0))?,
        };
        let url = format!("http://{}", listener.local_addr()?);
        let lab = self.builder()?.named(name).prepare()?;
        if let Some(installer) = self.containers {
            lab.nodes().try_for_each(|node| lab.use_containers(node, installer))?;
        }
        lab.start()?;

        // The socket stays in the machine's network, and its server ends with the lab.
        let mut forwarder = lab.fabric().command("setsid")?;
        forwarder.arg(env::current_exe()?).args(["lab", "--name", name, "forward-api"]).stdin(OwnedFd::from(listener));
        forwarder.stdout(Stdio::null()).stderr(fs::File::create(lab.fabric().path("log/forward-api.log"))?).spawn()?;
        fs::write(lab.dir().join(API_URL_FILE), &url)?;

        let dir = lab.dir().display().to_string();
        lab.detach()?;
        eprintln!("the lab {name} is up, with its API at {url} and its logs in {dir}/HOST/log");
        Ok(())
    }

    fn builder(&self) -> Result<Builder> {
        let isospin = crate::cli::program::isospin()?;
        let mut builder = match self.nodes {
            None => Lab::standalone(isospin),
            Some(nodes) => {
                let tunnels: Vec<&str> = self.tunnels.iter().map(String::as_str).collect();
                Lab::cloud(isospin, nodes.into()).servers(self.servers.into()).tunnels(&tunnels).qos()
            }
        };
        let first = |count: u8| (1..=count.into()).collect::<Vec<usize>>();
        let network_nodes = first(self.network_nodes);
        builder = builder.database(self.database).role(Role::L3, &network_nodes).role(Role::Metadata, &network_nodes);
        if self.distributed {
            builder = builder.distributed(&network_nodes).role(Role::Metadata, &first(self.nodes.unwrap_or(1)));
        }
        if self.metering {
            let beside_l3 = if self.distributed { self.nodes.unwrap_or(1) } else { self.network_nodes };
            builder = builder.role(Role::Metering, &first(beside_l3));
        }
        for &node in &self.no_external {
            anyhow::ensure!(!network_nodes.contains(&node), "node{node} is a network node, so it needs a way out");
            builder = builder.l3_mode(node, "dvr_no_external");
        }
        if self.cluster {
            builder = builder.cluster();
        }
        if self.ha {
            builder = builder.ha();
        }
        if self.nova {
            builder = builder.nova();
        }
        builder = builder.stock_placed(&self.stock);
        if self.rootwrap || self.containers.is_some() {
            builder = builder.rootwrap();
        }
        if let Some(release) = &self.release {
            builder = builder.stock_release(release);
        }
        Ok(self.set.iter().fold(builder, |builder, [section, option, value]| builder.set(section, option, value)))
    }
}

/// Passes connections from the listening socket on standard input to the API, until the lab goes down.
pub(super) fn forward_api(lab: &Lab) -> Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let _proxy = Proxy::start(listener, lab.api_host(), (Ipv4Addr::LOCALHOST, API_PORT).into())?;
    loop {
        thread::park();
    }
}
