//! What servers and agents say to one another: Neutron's topics, RPC methods and versioned objects.
//!
//! A method is the struct of its arguments. Neutron's REST dictionaries travel as plain JSON, so that a receiver reads
//! them one by one and a bad one spares the rest.

pub(crate) mod agent;
pub(crate) mod control;
pub(crate) mod dhcp;
pub(crate) mod dvr;
pub(crate) mod history;
pub(crate) mod inspect;
pub(crate) mod l2;
pub(crate) mod l3;
mod lenient;
mod method;
pub(crate) mod network_info;
pub(crate) mod objects;
pub(crate) mod owners;
pub(crate) mod resources;
pub(crate) mod router_info;
pub(crate) mod topics;
pub(crate) mod trace;

pub(crate) use isospin_oslo::messaging::{Failure, Version};
pub(crate) use method::{Method, Notification, Target, method};
