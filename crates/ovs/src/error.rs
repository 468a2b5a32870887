//! What can go wrong between us and Open vSwitch.

use std::{io, sync::Arc, time::Duration};

/// The result of a call to Open vSwitch.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call or a lost connection. The message includes the cause.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing listens there, or we may not talk to it.
    #[error("cannot connect to {peer}: {cause}")]
    Connect { peer: String, cause: Arc<io::Error> },
    /// The connection ended, or the peer stopped answering probes.
    #[error("lost {peer}: {reason}")]
    Closed { peer: String, reason: String },
    /// The deadline passed. The request may still take effect.
    #[error("{peer} did not {what} within {deadline:?}")]
    Timeout { peer: String, what: String, deadline: Duration },
    /// The peer sent bytes that the protocol does not allow.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// The change or operation at `index` was refused, and with it the bundle or transaction.
    #[error("Open vSwitch rejected {what}: {reason}")]
    Rejected { index: usize, what: String, reason: String },
    /// A request was refused as a whole.
    #[error("Open vSwitch refused to {what}: {reason}")]
    Refused { what: String, reason: String },
}

/// How the reason for a connection that failed its probe begins.
pub(crate) const UNANSWERED_PROBE: &str = "no answer to a probe";

impl Error {
    /// Whether the peer is there but failed a probe, or left a request unanswered for `patience` or longer.
    pub fn is_silence(&self, patience: Duration) -> bool {
        match self {
            Self::Closed { reason, .. } => reason.starts_with(UNANSWERED_PROBE),
            Self::Timeout { deadline, .. } => *deadline >= patience,
            _ => false,
        }
    }

    /// Whether Open vSwitch is away or hung, so that the caller should wait for it and not blame its request.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Closed { .. } | Self::Timeout { .. })
    }
}
