//! Trunks. Each `tbr-` bridge has a subtree: the trunk's actor, and one for its parent and for each subport.
//!
//! They keep only the patch ports. The end on the integration bridge is a port like any other, with its own actor,
//! firewall and QoS. The rows outlive the agent, so a trunk needs its server only to be plugged in and to change.

mod actor;
pub(crate) mod inspect;
pub(crate) mod monitor;
mod port;
pub(crate) mod server;
mod sync;

pub(crate) use actor::{Trunk, TrunkLinks};
pub(crate) use port::TrunkPort;
