//! Neutron's RPC over two transports, which carry the same bytes: in memory, and RabbitMQ.
//!
//! A role takes a [`Bus`] from the [`Transport`] to send with, and describes what it answers as [`Endpoint`]s.
//! Nothing here reconnects: the `rpc` subtree holds the connection, and its supervisor makes the next one.

mod client;
mod connection;
mod endpoint;
mod error;
mod events;
pub mod link;
mod memory;
mod offload;
mod parts;
mod rabbit;
mod reply;
mod serve;
mod session;
mod stock_agent;
mod transport;
mod workers;

pub(crate) use client::Bus;
pub(crate) use endpoint::Endpoint;
pub(crate) use error::RpcError;
pub(crate) use events::EventSender;
pub(crate) use link::Refusal;
pub(crate) use transport::Transport;
