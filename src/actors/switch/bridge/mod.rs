//! One bridge: its row in OVSDB, its link to the integration bridge, and the one writer of its flows.

mod actor;
mod connection;
mod flows;
mod forwarding;
mod groups;
mod open;
mod writer;

pub(crate) use actor::Bridge;
pub(crate) use connection::BridgeLinks;
pub(super) use flows::address_flows;
pub(super) use open::Opener;
