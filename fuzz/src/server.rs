//! The server's modules that read a query, around a context with no transaction.

#[path = "../../src/server/caller.rs"]
mod caller;
#[path = "../../src/server/error.rs"]
mod error;
#[path = "../../src/server/extensions.rs"]
mod extensions;
#[path = "../../src/server/policy.rs"]
mod policy;
#[path = "rest.rs"]
pub(crate) mod rest;

use caller::Caller;
use error::{Error, Result};

use crate::settings::Settings;

pub(crate) struct Context<'a> {
    settings: &'a Settings,
}
