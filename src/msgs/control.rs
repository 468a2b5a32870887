//! What commands say to a running daemon: one line of JSON each way over its control socket.

use isospin_supervision::{Fault, Restart, Snapshot};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{settings::Role, telemetry::logging::LogLevel};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Request {
    /// Answered by an [`Overview`].
    Tree {
        path: String,
    },
    /// Answered by a [`Condition`].
    Health,
    Restart {
        path: String,
        panic: bool,
    },
    Hang {
        path: String,
    },
    Inject {
        path: String,
        fault: Fault,
        points_to_pass: u32,
    },
    /// Answered by the level then in effect.
    LogLevel {
        set: Option<LogLevel>,
    },
    /// Answered by a [`Reloaded`].
    Reload,
    /// Answered by one [`Answer`] from each role that takes the question.
    Ask {
        question: String,
        args: Value,
    },
}

pub(crate) type Response = Result<Value, Refusal>;

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Refusal {
    /// The path may belong to another daemon on this host.
    #[error("{0}")]
    NotFound(String),
    #[error("only root, or the daemon's own user, may do that; try sudo")]
    Forbidden,
    #[error("{0}")]
    Failed(String),
}

/// One daemon's tree, as `isospin tree --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub pid: u32,
    pub roles: Vec<Role>,
    pub tree: Snapshot,
    /// Newest first.
    pub restarts: Vec<Restart>,
}

/// One daemon's health, as `/readyz` tells it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub program: String,
    pub can_serve: bool,
    pub summary: String,
}

/// The options that differ from those in effect, each as `[section] option`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reloaded {
    pub applied: Vec<String>,
    pub need_restart: Vec<String>,
}

/// Something that an operator asks of the roles, such as why a port is down.
pub(crate) trait Question: Serialize + DeserializeOwned + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Answer<T> {
    pub role: Role,
    pub outcome: Result<T, String>,
}
