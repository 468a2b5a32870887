//! The wire format of oslo.messaging's RPC and notifications, and its `transport_url`.

mod envelope;
mod event;
mod failure;
mod url;
mod version;

pub use envelope::{Malformed, Reply, ReplyTo, Request};
pub use event::Event;
pub use failure::Failure;
pub use url::{BrokerAddress, InvalidUrl, TransportUrl};
pub use version::{InvalidVersion, Version};
