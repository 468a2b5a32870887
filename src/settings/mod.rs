//! Typed options, read from Neutron's files.
//!
//! Each option is one line of a table in `common`, `agents`, `server` or a smaller file; `declare` explains the line.

mod agents;
mod args;
mod auth_section;
mod checks;
mod common;
mod cors;
mod declare;
mod defaults;
mod drivers;
mod foreign;
mod healthcheck;
mod load;
mod metering;
mod network_log;
mod notifications;
mod policy;
mod reader;
mod report;
mod role;
mod secret;
mod sections;
mod server;
mod service_providers;
mod spec;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use agents::*;
pub(crate) use args::ConfigArgs;
pub(crate) use common::*;
pub(crate) use cors::Cors;
pub(crate) use drivers::*;
pub(crate) use healthcheck::{HealthBackend, Healthcheck};
pub(crate) use metering::MeteringDriver;
pub(crate) use notifications::NotificationDriver;
pub(crate) use policy::{Policy, RemoteContentType};
pub use report::ConfigError;
pub(crate) use report::{Remark, Report, Verdict};
pub use role::{Program, Role};
pub(crate) use secret::{Secret, SecretUrl};
pub use sections::Settings;
pub(crate) use server::*;
