//! What adds to a port's flows besides switching: the firewall, distributed routing, and the extensions that
//! `[agent] extensions` names. `supervisors::ovs` has the list.

pub(crate) mod distributed;
mod extension;
pub(crate) mod fdb;
pub(crate) mod firewall;
pub(crate) mod hybrid;
mod kept;
pub(crate) mod qos;
pub(crate) mod remote_group;
pub(crate) mod remote_groups;

pub(crate) use extension::{Extension, Extensions, Plan, Wired};
