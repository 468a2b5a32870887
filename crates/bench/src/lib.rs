//! Times isospin, stock Neutron and OVN on the same black-box scenarios, each in a lab of its own.
//!
//! The benchmark sees only what an operator does: REST or OVN's northbound database, Open vSwitch, packets and
//! `/proc`. A [`Plan`] says what to run; [`Results`] are saved as JSON, a table and a chart after each figure.

mod cloud;
mod fleet;
mod ovsdb;
mod packets;
mod plan;
mod report;
mod scenarios;
mod timing;
mod usage;
mod veth;

pub use plan::{Load, Plan, Scenario, System};
pub use report::Results;
