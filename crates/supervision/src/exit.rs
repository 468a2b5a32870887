//! Why an incarnation ended.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The ways in which a child ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExitKind {
    /// It had no more to do.
    Finished,
    /// It reported an error.
    Failed,
    /// It panicked.
    Panicked,
    /// It missed a deadline or its liveness probe.
    Stuck,
    /// Something that it depends on went away.
    Lost,
    /// An operator asked for a restart.
    Requested,
    /// Its supervisor stopped it.
    Stopped,
}

impl ExitKind {
    /// The name used in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Panicked => "panicked",
            Self::Stuck => "stuck",
            Self::Lost => "lost",
            Self::Requested => "requested",
            Self::Stopped => "stopped",
        }
    }
}

/// How and why a child ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// How.
    pub kind: ExitKind,
    /// Why, for people.
    pub reason: String,
}

impl Exit {
    pub(crate) fn new(kind: ExitKind, reason: impl fmt::Display) -> Self {
        // The alternate form makes anyhow print an error's whole chain.
        Self { kind, reason: format!("{reason:#}") }
    }

    pub(crate) fn finished() -> Self {
        Self::new(ExitKind::Finished, "ended by itself")
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ExitKind::Finished | ExitKind::Lost | ExitKind::Requested | ExitKind::Stopped => f.write_str(&self.reason),
            kind => write!(f, "{}: {}", kind.as_str(), self.reason),
        }
    }
}
