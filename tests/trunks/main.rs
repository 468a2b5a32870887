//! Trunks, in the API and with real packets.

mod api;
mod host;
mod scene;

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");
