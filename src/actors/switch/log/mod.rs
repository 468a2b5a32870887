//! The `log` extension: a line for each packet that a security group log asks for.
//!
//! No port waits for any of it. A port's flows for logging are a set of their own, so if the switch refuses them, or
//! the server does not list the logs, the port forwards all the same.

mod extension;
mod flows;
mod inspect;
mod pull;
mod writer;

pub(crate) use extension::Logging;
pub(crate) use flows::LogFlows;
pub(crate) use inspect::LogInspector;
pub(crate) use pull::{KnownLogs, Puller};
pub(crate) use writer::Writer;
