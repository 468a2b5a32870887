//! The oslo.config syntax, oslo.policy's rules and the oslo.messaging envelope.

pub mod config;
pub mod messaging;
pub mod policy;
