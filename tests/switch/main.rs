//! The OVS agent, with real packets through real Open vSwitch.

mod balancing;
mod bridges;
mod mesh;
mod migration;
mod operators;
mod ports;
mod restarts;
mod support;
mod tunnels;
mod vips;
