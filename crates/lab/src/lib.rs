//! A cloud in network namespaces, for trying and testing isospin.
//!
//! A [`Lab`] is a set of [`Host`]s on private wires, with no route out. Each host has its own network, mount and UTS
//! namespace, its own `/run` and, if it is a node, its own Open vSwitch. A [`Guest`] is a network namespace on a veth.
//! Everything needs root, and ends when the `Lab` is dropped or its process dies.
//!
//! ```no_run
//! use isospin_lab::{Lab, Result};
//!
//! fn guests_survive_a_switch_restart(isospin: &str) -> Result<()> {
//!     let lab = Lab::standalone(isospin).up()?;
//!     let network = lab.api().network("198.19.0.0/24")?;
//!     let (a, b) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
//!     a.ping(b.ip())?;
//!
//!     lab.node(1).vswitchd().crash_and_start()?;
//!     a.ping(b.ip())
//! }
//! ```
//!
//! | Host | Management | Tunnels | Runs |
//! |---|---|---|---|
//! | `ctl`, `ctl2`, ... | 198.18.0.1, .2, ... | | a server each; on `ctl` also the broker and the database |
//! | `node1`, `node2`, ... | 198.18.0.11, .12, ... | 198.18.1.11 or `fd18::11`, ... | Open vSwitch and agents |
//! | `lb1`, `lb2`, ... | | 198.18.1.221 or `fd18::221`, ... | stand-ins for external load balancers |
//! | `fabric` | | | the wires, as Linux bridges `mgmt`, `underlay`, `physnet1`, ... |
//! | `outside` | | | 198.18.2.1/24, untagged on `physnet1` |
//!
//! On a node, `physnet1` is the bridge `br-phys1` with the uplink `phys1`, and has the VLANs 100 to 1099.

mod account;
mod api;
mod balancer;
mod broker;
mod builder;
mod cache;
mod capture;
mod cluster;
mod config;
mod container;
mod database;
mod dhcp;
pub mod frame;
mod guest;
mod haproxy;
mod host;
mod lab;
pub mod load;
mod namespace;
mod nova;
mod pid;
mod process;
mod proxy;
mod role;
mod sandbox;
mod spec;
mod stand_in;
mod stock;
mod switch;
mod topology;
mod traffic;
mod tree;
mod trunk;
mod wait;

pub use anyhow::Result;
pub use api::{Api, Reply, Resource, refused};
pub use balancer::Vip;
pub use builder::Builder;
pub use cache::virtualenv;
pub use capture::Capture;
pub use config::API_PORT;
pub use container::Installer;
pub use database::Database;
pub use dhcp::Lease;
pub use guest::Guest;
pub use host::Host;
pub use isospin_model::Mac;
pub use isospin_supervision::{Kind, Snapshot, State};
pub use lab::Lab;
pub use namespace::Namespace;
pub use nix::sys::signal::Signal;
pub use pid::Pid;
pub use process::Process;
pub use proxy::Proxy;
pub use role::{Flavor, Role};
pub use sandbox::Sandbox;
pub use serde_json::{Value, json};
pub use stand_in::{Heard, Said, StandIn};
pub use stock::Stock;
pub use topology::OUTSIDE_IP;
pub use traffic::{Address, Echo, Report, Traffic};
pub use trunk::TrunkGuest;
pub use wait::{PATIENCE, eventually, holds_for, wait_for, wait_within};
