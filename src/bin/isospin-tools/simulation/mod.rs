//! The OVS agent's real tree on a paused clock, between a switch in memory, a faulty broker and a model of the server.
//!
//! Everything runs on one thread, and every choice comes from the seed, so a history replays exactly. Code in that tree
//! keeps this so by taking randomness from `fastrand` and time from tokio, and by making each `select!` biased.

mod broker;
mod clock;
mod cloud;
mod history;
mod host;
mod machine;
mod objects;
mod oracle;
mod restore;
mod server;
mod steps;
pub(crate) mod storm;
#[cfg(test)]
mod tests;
mod world;

pub(crate) use history::{Outcome, Plant, Simulator};
pub(crate) use world::{Check, Violation};
