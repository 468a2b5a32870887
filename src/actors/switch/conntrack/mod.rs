//! The firewall's tracked connections: ending those of past owners, and sharing out the table.

mod actor;
mod datapath;
pub(crate) mod shares;
mod sweeper;
mod userspace;

pub(crate) use actor::Conntrack;
pub(crate) use datapath::Datapath;
pub(crate) use sweeper::Sweeper;
