//! Keystone v3: logging in as a service, and validating callers' tokens.

mod access_rules;
mod session;
mod tokens;

pub(crate) use session::{Login, Session};
pub(crate) use tokens::{Token, Validator};
