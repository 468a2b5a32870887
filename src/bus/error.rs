//! Why a call or a cast failed.

use std::time::Duration;

use super::link::{LinkError, Refusal};
use crate::msgs::{Failure, Target};

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum RpcError {
    #[error("the message broker is unreachable: {0}")]
    Disconnected(LinkError),
    #[error("nothing listens on {0}")]
    NoListener(Target),
    #[error("the broker refused {method}: {refusal}")]
    Refused { method: String, refusal: Refusal },
    #[error("{method} got no answer within {} s", after.as_secs_f32())]
    Timeout { method: String, after: Duration },
    #[error(transparent)]
    Remote(Failure),
    #[error("the answer to {method} cannot be read: {reason}")]
    BadReply { method: &'static str, reason: String },
}

impl RpcError {
    /// A random pause to add before the next attempt. Calls that were made together also time out together, and a
    /// back-off that is short beside the timeout would send them back together.
    pub(crate) fn scatter(&self) -> Duration {
        match self {
            Self::Timeout { after, .. } => after.mul_f64(fastrand::f64() / 4.0),
            _ => Duration::ZERO,
        }
    }

    /// Whether the other side raised this Python exception.
    pub(crate) fn is(&self, class: &str) -> bool {
        matches!(self, Self::Remote(failure) if failure.class == class)
    }
}
