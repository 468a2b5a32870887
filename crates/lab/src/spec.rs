//! The description of a lab, saved in its directory.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{Database, Role, Stock};

/// What a balancer's number is added to in its address.
pub(crate) const BALANCER_OFFSET: u8 = 220;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub name: String,
    /// Whether its maker chose the name.
    pub named: bool,
    pub dir: PathBuf,
    pub isospin: PathBuf,
    pub shape: Shape,
    pub nodes: usize,
    pub servers: usize,
    pub physnets: usize,
    pub switches: bool,
    #[serde(default)]
    pub balancers: usize,
    pub broker: bool,
    #[serde(default)]
    pub broker_cluster: bool,
    #[serde(default)]
    pub haproxy: bool,
    #[serde(default)]
    pub kernel_datapath: bool,
    pub broker_proxies: bool,
    pub database: Database,
    pub tunnel_types: Vec<String>,
    pub ipv6_underlay: bool,
    pub l2_population: bool,
    pub firewall: String,
    pub qos: bool,
    /// Further service plugins.
    #[serde(default)]
    pub services: Vec<String>,
    #[serde(default)]
    pub distributed: bool,
    #[serde(default)]
    pub ha: bool,
    /// Each L3 agent's `agent_mode`, by node, where it is not `legacy`.
    #[serde(default)]
    pub l3_modes: BTreeMap<String, String>,
    /// The nodes that run each agent.
    pub placement: BTreeMap<Role, Vec<usize>>,
    /// Roles that start as stock Neutron, on one node or everywhere.
    pub stock_roles: Vec<(Role, Option<usize>)>,
    /// Whether stock agents run as `neutron`, with sudo and rootwrap.
    #[serde(default)]
    pub rootwrap: bool,
    pub stock_release: Option<String>,
    /// Found or installed when the lab starts with a stock role.
    pub stock: Option<Stock>,
    #[serde(default)]
    pub nova: bool,
    /// Found or installed when the lab starts with Nova.
    #[serde(default)]
    pub nova_venv: Option<PathBuf>,
    pub overrides: Vec<Override>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// No Neutron of either kind.
    #[default]
    Bare,
    /// `isospin standalone` on `node1`.
    Standalone,
    /// A process for each role, around a broker.
    Cloud,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Override {
    pub host: Option<String>,
    pub section: String,
    pub option: String,
    pub value: String,
}

impl Spec {
    pub fn datapath_type(&self) -> &'static str {
        if self.kernel_datapath { "system" } else { "netdev" }
    }

    /// The names of all hosts, in the order in which they are made.
    pub fn hosts(&self) -> Vec<String> {
        let controllers = self.servers.max(usize::from(self.broker || self.database != Database::Sqlite));
        let mut names = vec!["fabric".to_owned()];
        names.extend((1..=controllers).map(controller_name));
        names.extend((1..=self.nodes).map(node_name));
        names.extend((1..=self.balancers).map(|number| format!("lb{number}")));
        names
    }

    /// The underlay's address that ends in `number`.
    pub fn tunnel_ip(&self, number: u8) -> IpAddr {
        if self.ipv6_underlay {
            format!("fd18::{number}").parse().expect("three digits fit an IPv6 group")
        } else {
            Ipv4Addr::new(198, 18, 1, number).into()
        }
    }

    pub fn nodes_with(&self, role: Role) -> &[usize] {
        self.placement.get(&role).map_or(&[], Vec::as_slice)
    }

    pub fn starts_as_stock(&self, role: Role, host: &str) -> bool {
        self.stock_roles.iter().any(|&(stock, node)| stock == role && node.is_none_or(|node| node_name(node) == host))
    }
}

pub(crate) fn node_name(number: usize) -> String {
    format!("node{number}")
}

pub(crate) fn controller_name(number: usize) -> String {
    if number == 1 { "ctl".into() } else { format!("ctl{number}") }
}
