//! A role's `rpc` subtree: its connection, a consumer per topic, and an agent's heartbeat.

mod connection;
mod consumer;
mod heartbeat;
mod late;
mod restores;
#[cfg(test)]
mod tests;

pub(crate) use heartbeat::Heartbeat;
use isospin_supervision::{Child, Tree};

use crate::bus::{Bus, Endpoint};

/// Children that are added to this tree restart with the connection.
pub(crate) fn tree(bus: &Bus, endpoints: impl IntoIterator<Item = Endpoint>) -> Tree {
    let consumers = Tree::one_for_one().children(endpoints.into_iter().map(|endpoint| consumer::child(bus, endpoint)));
    Tree::rest_for_one().child(connection::child(bus)).child(Child::tree("consumers", consumers))
}
