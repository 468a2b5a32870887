//! ML2: which segment carries a network, where a port is bound, and when it is ACTIVE.

mod copies;
mod drivers;
mod extension_drivers;
mod l2population;
mod migration;
mod openvswitch;
mod ports;
mod segments;
mod tunnels;
mod type_drivers;
mod types;

pub(crate) use copies::Copies;
pub(crate) use drivers::{postcommit, precommit, refresh_tunnels};
pub(crate) use l2population::forwarding_entries;
pub(crate) use migration::*;
pub(crate) use ports::*;
pub(crate) use segments::*;
pub(crate) use tunnels::*;
pub(crate) use types::*;
