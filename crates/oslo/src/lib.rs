//! The oslo.config syntax and the oslo.messaging envelope.

pub mod messaging;

pub mod config;
