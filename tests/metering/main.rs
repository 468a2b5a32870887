//! Metering, in the API and with real packets.

mod agent;
mod api;
pub mod collector;
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");
