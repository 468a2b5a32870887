//! The firewall's tracked connections: ending those of past owners, and sharing out the table.

mod actor;
mod datapath;
pub(crate) mod shares;
mod userspace;

pub(crate) use actor::{Conntrack, ConntrackLinks};
pub(crate) use datapath::Datapath;
