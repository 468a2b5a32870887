//! The shape of the lab that a run makes.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use isospin_lab::{Builder, Database, Lab, Role, load::SMALL_MAC_TABLE};

use crate::relay;

/// Each node's `state_path`: a small file system of its own, so that filling it fills nothing else.
pub(crate) const STATE_DIR: &str = "/run/state";
/// Its size, with room for two copies of a cache that holds the heavy project's addresses.
pub(crate) const STATE_MIB: usize = 16;
/// The lab's `[isospin] pull_interval`, which bounds how long a lost message matters.
const PULL_INTERVAL: u64 = 8;
/// The longest wait for an agent's next pull.
const LONGEST_QUIET: u64 = 30;

/// What the lab holds, and how long it may take to heal.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "The lab")]
pub struct Setup {
    /// How many nodes there are
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=9))]
    pub nodes: u8,
    /// How many servers share the database and the broker
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    pub servers: u8,
    /// postgresql, mariadb or sqlite; a stock server always gets MariaDB
    #[arg(long, default_value = "postgresql")]
    pub database: Database,
    /// Three controllers with RabbitMQ and Galera clusters behind HAProxy; a seed gives each storm one fault on one
    #[arg(long, conflicts_with_all = ["servers", "database", "stock"])]
    pub cluster: bool,
    /// Make routers distributed, with an L3 agent on every node
    #[arg(long)]
    pub distributed: bool,
    /// Make routers highly available across the first two nodes
    #[arg(long)]
    pub ha: bool,
    /// Add this many stand-ins for external load balancers, and a VIP that they serve
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=9))]
    pub balancers: u8,
    /// Run Neutron from PyPI as server, ovs, dhcp, l3 or metadata; ROLE@2 means on node2 only
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',', value_parser = Role::parse_placed)]
    pub stock: Vec<(Role, Option<usize>)>,
    /// The version of stock Neutron [default: 29.0.0]
    #[arg(long)]
    pub release: Option<String>,
    /// Set an option on every host, such as isospin.pull_interval=300; not one that names a place
    #[arg(long, value_name = "SECTION.OPTION=VALUE", value_parser = parse_option)]
    pub set: Vec<[String; 3]>,
    /// Seconds that anything may take to heal before that counts as a violation
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u16).range(5..))]
    pub patience: u16,
}

/// A lab's hosts see this machine's files, so a path or a URL could lead the run out of the lab.
fn parse_option(text: &str) -> Result<[String; 3]> {
    const PLACES: [&str; 9] = ["path", "dir", "file", "url", "connection", "socket", "confs", "pids", "helper"];
    let [section, option, value] = Builder::parse_assignment(text)?;
    let names_a_place = option != "path_mtu" && option.split('_').any(|word| PLACES.contains(&word));
    let is_a_place = value.starts_with(['/', '.', '~', '$']) || value.contains(":/");
    ensure!(!names_a_place && !is_a_place, "{option} names a place, which could be outside the lab");
    Ok([section, option, value])
}

impl Setup {
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_secs(self.patience.into())
    }

    /// For how long a host must not change to count as done: long enough for every agent to pull once more.
    pub(crate) fn quiet(&self) -> Duration {
        let chosen = self.set.iter().rfind(|[_, option, _]| option == "pull_interval");
        let seconds = chosen.and_then(|[_, _, value]| value.parse().ok()).unwrap_or(PULL_INTERVAL);
        Duration::from_secs(seconds.min(LONGEST_QUIET) + 2)
    }

    pub(crate) fn node_names(&self) -> Vec<String> {
        (1..=self.nodes).map(|number| format!("node{number}")).collect()
    }

    pub(crate) fn server_names(&self) -> Vec<String> {
        let count = if self.cluster { 3 } else { self.servers };
        (1..=count).map(|number| if number == 1 { "ctl".into() } else { format!("ctl{number}") }).collect()
    }

    /// The hosts that have Open vSwitch and a cable to the underlay.
    pub(crate) fn switch_names(&self) -> Vec<String> {
        self.node_names().into_iter().chain((1..=self.balancers).map(|number| format!("lb{number}"))).collect()
    }

    pub(crate) fn network_nodes(&self) -> Vec<usize> {
        if self.ha { vec![1, 2] } else { vec![1] }
    }

    pub(crate) fn has_database_server(&self) -> bool {
        self.database != Database::Sqlite || self.is_stock(Role::Server, "ctl")
    }

    /// Whether the lab has trunks, QoS and metering. Stock agents need a kernel feature for QoS that labs may lack.
    pub(crate) fn has_services(&self) -> bool {
        self.stock.is_empty()
    }

    pub(crate) fn hosts_of(&self, role: Role) -> Vec<String> {
        let mut nodes = self.node_names();
        match role {
            Role::Server => return self.server_names(),
            Role::Ovs => {}
            Role::Dhcp => nodes.truncate(1),
            Role::Metering if !self.has_services() => nodes.clear(),
            Role::L3 | Role::Metadata | Role::Metering if self.distributed => {}
            Role::L3 | Role::Metadata | Role::Metering => nodes.truncate(self.network_nodes().len()),
        }
        nodes
    }

    pub(crate) fn is_stock(&self, role: Role, host: &str) -> bool {
        self.stock.iter().any(|&(stock, node)| stock == role && node.is_none_or(|node| format!("node{node}") == host))
    }

    pub(crate) fn builder(&self, program: &Path) -> Result<Builder> {
        ensure!(program.is_file(), "{} is not a program", program.display());
        let program = std::path::absolute(program).context("the program's path")?;
        let numbers = |role| (1..=self.hosts_of(role).len()).collect::<Vec<_>>();
        let mut builder = Lab::cloud(program, self.nodes.into())
            .servers(self.servers.into())
            .database(self.database)
            .balancers(self.balancers.into())
            .role(Role::L3, &numbers(Role::L3))
            .role(Role::Metadata, &numbers(Role::Metadata))
            .stock_placed(&self.stock)
            .set("ovs", "bridge_mac_table_size", &SMALL_MAC_TABLE.to_string());
        // A cluster keeps production's timers, since how soon it fails over is what the run checks.
        builder = if self.cluster { builder.cluster() } else { with_relays_and_short_timers(builder) };
        for node in self.node_names() {
            builder = builder.set_on(&node, "DEFAULT", "state_path", STATE_DIR);
        }
        if self.has_services() {
            builder = builder.qos().service("trunk").role(Role::Metering, &numbers(Role::Metering));
            builder = builder.set("DEFAULT", "measure_interval", "5").set("DEFAULT", "report_interval", "10");
        }
        if self.distributed {
            builder = builder.distributed(&self.network_nodes());
        }
        if self.ha {
            builder = builder.ha();
        }
        if let Some(release) = &self.release {
            builder = builder.stock_release(release);
        }
        Ok(self.set.iter().fold(builder, |builder, [section, option, value]| builder.set(section, option, value)))
    }
}

/// So that a storm heals in seconds.
fn with_relays_and_short_timers(builder: Builder) -> Builder {
    builder
        .broker_proxies()
        .set("DEFAULT", "transport_url", &relay::url())
        .set("DEFAULT", "rpc_response_timeout", "10")
        .set("DEFAULT", "rpc_response_max_timeout", "20")
        .set("oslo_messaging_rabbit", "heartbeat_timeout_threshold", "6")
        .set("agent", "report_interval", "5")
        .set("isospin", "pull_interval", &PULL_INTERVAL.to_string())
}

#[cfg(test)]
impl Setup {
    pub(crate) fn from_line(line: &str) -> Self {
        #[derive(clap::Parser)]
        struct Line {
            #[command(flatten)]
            setup: Setup,
        }
        <Line as clap::Parser>::parse_from(["chaos"].into_iter().chain(line.split_whitespace())).setup
    }
}

#[test]
fn an_option_cannot_lead_out_of_the_lab() {
    for outside in ["DEFAULT.state_path=x", "database.connection=x", "DEFAULT.log_file=x", "DEFAULT.other=/etc/x"] {
        assert!(parse_option(outside).unwrap_err().to_string().contains("outside the lab"), "{outside}");
    }
    for harmless in ["isospin.pull_interval=300", "ml2.path_mtu=1400", "DEFAULT.l3_ha_net_cidr=169.254.192.0/18"] {
        assert!(parse_option(harmless).is_ok(), "{harmless}");
    }
}
