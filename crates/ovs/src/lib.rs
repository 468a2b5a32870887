//! Clients for the three protocols of Open vSwitch: [`Ovsdb`], [`OpenFlow`] and [`Appctl`].
//!
//! A client is a cheap, cloneable handle on one connection, served by a task that ends with the last handle. It never
//! reconnects: `closed()` tells its owner that the connection is over, and why. Every call has a deadline, and a
//! silent peer is probed and then given up.

mod error;
mod jsonrpc;
mod link;
pub mod memory;
mod openflow;
mod ovsdb;

pub use error::{Error, Result};
pub use jsonrpc::{Appctl, appctl};
pub use link::Timeouts;
pub use openflow::*;
pub use ovsdb::*;
