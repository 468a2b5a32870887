//! Notifications for other services, such as Ceilometer. They are called events here, as agents' casts have that name.

pub(crate) use isospin_oslo::messaging::Event;
use serde::{Deserialize, Serialize};

/// An event for one destination, as a value that can be stored until it has been sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OutgoingEvent {
    /// `None` for the log.
    pub topic: Option<String>,
    pub event: Event,
}
