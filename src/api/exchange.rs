//! A request and its reply, free of the HTTP library.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Error, RemoteChecks, Result};

#[derive(Clone)]
pub(crate) struct Request {
    /// How the client reaches the API, up to but without `/v2.0`.
    pub base_url: String,
    pub path: String,
    /// What stood in the path for each `{}` of the route.
    pub params: Vec<String>,
    pub query: Vec<(String, String)>,
    /// Null if there was none.
    pub body: Value,
    /// The revision that `If-Match` asks for.
    pub if_match: Option<u64>,
    pub remote_checks: RemoteChecks,
}

pub(crate) struct Reply {
    pub status: u16,
    /// JSON, or nothing.
    pub body: Vec<u8>,
}

impl Request {
    /// What the body holds under its one key.
    pub fn unwrapped(&self, key: &str) -> Result<&Value> {
        self.body.get(key).ok_or_else(|| Error::malformed(format!("Unable to find '{key}' in request body")))
    }

    pub fn check_revision(&self, current: u64) -> Result<()> {
        match self.if_match {
            Some(wanted) if wanted != current => Err(Error::new(
                412,
                "RevisionNumberConstraintFailed",
                format!("Constrained to {wanted}, but current revision is {current}"),
            )),
            _ => Ok(()),
        }
    }
}

impl Reply {
    pub const NO_CONTENT: Self = Self { status: 204, body: Vec::new() };

    pub fn json(status: u16, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => Self { status, body },
            Err(error) => Error::internal(error).into(),
        }
    }

    /// `value` under one key.
    pub fn wrapped(status: u16, key: &str, value: impl Serialize) -> Self {
        Self::json(status, &BTreeMap::from([(key, value)]))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        // The cause of a failure is for the operator, who finds it in the log under the request's id.
        let message = match error.status {
            500 => "Request Failed: internal server error while processing your request.",
            503 => "The service is unavailable; try again later.",
            _ => &error.message,
        };
        Self::wrapped(error.status, "NeutronError", json!({"type": error.kind, "message": message, "detail": ""}))
    }
}
