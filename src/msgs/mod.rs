//! What servers and agents say to one another: Neutron's topics, RPC methods and versioned objects.
//!
//! A method is the struct of its arguments. Neutron's REST dictionaries travel as plain JSON, so that a receiver reads
//! them one by one and a bad one spares the rest.

pub(crate) mod actors;
pub mod agent;
pub(crate) mod control;
pub mod dhcp;
pub(crate) mod dvr;
pub(crate) mod events;
pub mod history;
pub(crate) mod inspect;
pub mod l2;
pub(crate) mod l3;
mod lenient;
pub(crate) mod local_ip;
pub(crate) mod log;
pub(crate) mod metering;
mod method;
pub(crate) mod network_info;
pub mod objects;
pub(crate) mod owners;
pub mod resources;
pub(crate) mod router_info;
pub mod topics;
pub(crate) mod trace;
pub(crate) mod trunk;

pub use isospin_oslo::messaging::{Failure, Version};
pub(crate) use method::method;
pub use method::{Method, Notification, Target};
