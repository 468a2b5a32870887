//! To `DeviceMonitor`.

use std::collections::BTreeSet;

use actix::Message;
use tokio::sync::watch;

/// Has `changes` tick when a namespace, a device or a switch port of one of these names changes.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct WatchNames {
    pub names: BTreeSet<String>,
    pub changes: watch::Sender<()>,
}

/// An empty name stands for all, as when changes were missed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct NameChanged(pub String);
