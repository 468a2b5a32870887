//! Local IPs: the API, and real guests' packets through real Open vSwitch.

mod api;
mod host;
mod scene;

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");
