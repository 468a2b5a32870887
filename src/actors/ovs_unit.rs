//! What systemd knows about one of Open vSwitch's daemons, to say why it is away.

use std::{fmt::Display, time::Duration};

use tokio::sync::watch;
use tracing::warn;

use crate::host::systemd::{Systemd, UnitState};

/// A socket closes a few milliseconds before systemd has noticed why.
const SIGNAL_TIMEOUT: Duration = Duration::from_millis(100);

/// Knows nothing on a host without systemd, or where Open vSwitch has no such unit.
pub(crate) struct OvsUnit {
    name: &'static str,
    watched: Option<(Systemd, watch::Receiver<UnitState>)>,
}

impl OvsUnit {
    pub(crate) async fn watch(systemd: Option<Systemd>, name: &'static str) -> Self {
        let watched = match systemd {
            Some(systemd) => Some((systemd.clone(), systemd.watch(name).await)),
            None => None,
        };
        Self { name, watched }
    }

    /// The unit's state if that explains the error, and otherwise the error.
    pub(crate) fn explain(&self, error: impl Display) -> String {
        match self.watched.as_ref().map(|(_, state)| state.borrow()) {
            Some(state) if state.exists() && !state.is_active() => format!("{} {}", self.name, *state),
            _ => format!("{error:#}"),
        }
    }

    /// `explain`, for a connection that has only just ended.
    pub(crate) async fn explain_loss(&self, error: impl Display) -> String {
        if let Some((_, mut state)) = self.watched.clone() {
            tokio::time::timeout(SIGNAL_TIMEOUT, state.wait_for(|state| !state.is_active())).await.ok();
        }
        self.explain(error)
    }

    /// For a daemon that has stopped answering. One that systemd is starting or stopping is left to it.
    pub(crate) async fn revive(&self) {
        if let Some((systemd, _)) = self.watched.as_ref().filter(|(_, state)| state.borrow().is_active()) {
            warn!("asking systemd to restart {}, which has hung", self.name);
            systemd.revive(self.name).await.unwrap_or_else(|error| warn!("{error:#}"));
        }
    }
}
