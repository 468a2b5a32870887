//! Keystone v3: logging in as a service, and validating callers' tokens.

mod session;
mod tokens;

pub(crate) use session::Session;
pub(crate) use tokens::{Token, Validator};
