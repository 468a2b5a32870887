//! The `Open_vSwitch` database: a typed replica that follows it, and transactions that change it.

mod client;
mod datum;
mod endpoint;
mod replica;
mod schema;
mod transaction;

pub use client::{Ovsdb, RowChanges};
pub use datum::{Datum, Id, Map};
pub use endpoint::{Endpoint, InvalidEndpoint};
pub use replica::{Changed, Replica, Table};
pub use schema::{Bridge, Column, Controller, FlowTable, Interface, OpenVswitch, Port, Qos, Queue, Row};
pub use transaction::{Select, Transaction, Values};
