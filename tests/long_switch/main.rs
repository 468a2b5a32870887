//! The OVS agent's slower tests: faults across nodes, migration, and many ports.

mod agent;
#[path = "../switch/balancing.rs"]
mod balancing;
mod large;
#[path = "../switch/mesh.rs"]
mod mesh;
#[path = "../switch/support.rs"]
mod support;
mod tunnels;
mod vips;
