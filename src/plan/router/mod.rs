//! From a router to its namespaces, their nftables rules and its daemons' configuration.

pub(crate) mod connections;
pub(crate) mod conntrackd;
mod contents;
mod crossing;
mod device;
pub(crate) mod distributed;
mod forwarding;
pub(crate) mod helpers;
pub(crate) mod holders;
pub(crate) mod limits;
pub(crate) mod nat;
pub(crate) mod ndp_proxy;
pub(crate) mod neighbours;
mod planner;
pub(crate) mod probes;
pub(crate) mod pushed_ports;
mod radvd;
mod retranslation;
mod rules;
mod sides;
mod stock_marks;
mod syntax;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod vrrp;

pub(crate) use contents::Contents;
pub(crate) use device::is_interface;
pub(crate) use planner::{Router, has_gateway, plan};
