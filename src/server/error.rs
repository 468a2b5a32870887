//! Refusals, worded as Neutron's clients expect them.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A message may quote what the caller sent, which can be huge.
const LONGEST_MESSAGE: usize = 2000;

const UNREADABLE: &str = "UnreadableDocument";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{kind}: {message}")]
pub(crate) struct Error {
    /// The HTTP status.
    pub status: u16,
    /// The name of Neutron's exception class, on which clients and agents match.
    pub kind: &'static str,
    pub message: String,
}

impl Error {
    pub fn new(status: u16, kind: &'static str, message: impl Display) -> Self {
        let mut message = message.to_string();
        if message.len() > LONGEST_MESSAGE {
            let (head, tail) = (LONGEST_MESSAGE / 2, message.len() - LONGEST_MESSAGE / 4);
            message.replace_range(message.floor_char_boundary(head)..message.floor_char_boundary(tail), "...");
        }
        Self { status, kind, message }
    }

    pub fn bad_request(kind: &'static str, message: impl Display) -> Self {
        Self::new(400, kind, message)
    }

    /// The request does not have the right shape.
    pub fn malformed(message: impl Display) -> Self {
        Self::bad_request("HTTPBadRequest", message)
    }

    /// The request has the right shape, but makes no sense. The reason has no full stop.
    pub fn invalid(reason: impl Display) -> Self {
        Self::bad_request("InvalidInput", format!("Invalid input for operation: {reason}."))
    }

    /// `rule` is the name of Neutron's policy rule, such as `create_network:shared`.
    pub fn forbidden(rule: impl Display) -> Self {
        Self::new(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
    }

    pub fn not_found(kind: &'static str, message: impl Display) -> Self {
        Self::new(404, kind, message)
    }

    pub fn conflict(kind: &'static str, message: impl Display) -> Self {
        Self::new(409, kind, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(500, "HTTPInternalServerError", message)
    }

    /// For one item of a listing: `None` if it needs a document that is unreadable, which the store has named.
    pub fn unless_unreadable<T>(outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind == UNREADABLE => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl From<isospin_store::Error> for Error {
    fn from(error: isospin_store::Error) -> Self {
        match error {
            isospin_store::Error::Conflict(_) => Self::conflict("Conflict", error),
            isospin_store::Error::Unavailable(_) | isospin_store::Error::Superseded(_) => {
                Self::new(503, "ServiceUnavailable", error)
            }
            isospin_store::Error::Corrupt { .. } => Self::new(500, UNREADABLE, error),
            _ => Self::internal(error),
        }
    }
}
