//! The wire format of oslo.messaging's RPC, and its `transport_url`.

mod envelope;
mod failure;
mod url;
mod version;

pub use envelope::{Malformed, Reply, ReplyTo, Request};
pub use failure::Failure;
pub use url::{BrokerAddress, InvalidUrl, TransportUrl};
pub use version::{InvalidVersion, Version};
