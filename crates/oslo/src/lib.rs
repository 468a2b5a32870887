//! The oslo.config syntax and the oslo.messaging envelope.

pub mod config;
pub mod messaging;
