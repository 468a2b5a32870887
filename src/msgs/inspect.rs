//! The questions behind `isospin explain` and `isospin verify`, which each role answers for its own part.

use std::{fmt::Display, time::SystemTime};

use chrono::{DateTime, Utc};
use isospin_model::PortId;
use serde::{Deserialize, Serialize};

use super::control::Question;

/// Answered by the steps that the role takes for this port, in order; by none if the port is not its concern.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Explain {
    pub port: PortId,
}

impl Question for Explain {
    const NAME: &'static str = "explain";
    type Answer = Vec<Step>;
}

/// One thing that has to happen before a port is ACTIVE.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    /// One word, such as `plugged`.
    pub name: String,
    pub done: bool,
    pub at: Option<DateTime<Utc>>,
    /// What came of it or, until it is done, what stands in its way.
    pub detail: String,
}

impl Step {
    /// The name of the step that follows all others, whichever role tells of it.
    pub(crate) const ACTIVE: &str = "active";

    pub(crate) fn done(name: &str, at: Option<SystemTime>, detail: impl Display) -> Self {
        Self { name: name.to_owned(), done: true, at: at.map(Into::into), detail: detail.to_string() }
    }

    pub(crate) fn awaited(name: &str, cause: impl Display) -> Self {
        Self { name: name.to_owned(), done: false, at: None, detail: cause.to_string() }
    }
}

/// Answered by the ways in which the host differs from what the role wants.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Verify {}

impl Question for Verify {
    const NAME: &'static str = "verify";
    type Answer = Vec<Difference>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Difference {
    /// Such as `bridge br-int`.
    pub object: String,
    pub problem: String,
}

impl Difference {
    pub(crate) fn new(object: impl Display, problem: impl Display) -> Self {
        Self { object: object.to_string(), problem: problem.to_string() }
    }
}
