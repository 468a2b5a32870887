//! The outcome of one check.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    /// The roles run, but something is missing or at risk.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// Present unless all is well.
    pub fix: Option<String>,
}

impl Finding {
    pub(super) fn ok(check: &'static str, detail: impl Display) -> Self {
        Self { check, status: Status::Ok, detail: detail.to_string(), fix: None }
    }

    pub(super) fn failed(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self { check, status: Status::Failed, detail: format!("{detail:#}"), fix: Some(fix.to_string()) }
    }

    pub(super) fn of(check: &'static str, outcome: Result<impl Display>, fix: impl Display) -> Self {
        outcome.map_or_else(|error| Self::failed(check, error, fix), |detail| Self::ok(check, detail))
    }

    /// For the start-up checks, whose errors read "problem; fix".
    pub(super) fn advised(check: &'static str, outcome: Result<impl Display>) -> Self {
        match outcome {
            Ok(detail) => Self::ok(check, detail),
            Err(error) => {
                let text = format!("{error:#}");
                let (problem, fix) = text.split_once("; ").unwrap_or((&text, "run this as the daemon's user"));
                Self::failed(check, problem, fix)
            }
        }
    }

    pub(super) fn at_worst_a_warning(self) -> Self {
        Self { status: if self.status == Status::Ok { Status::Ok } else { Status::Warning }, ..self }
    }
}
