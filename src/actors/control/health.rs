//! The whole tree's condition in one line.

use std::fmt;

use isospin_supervision::{Observer, Snapshot, State};

/// Whatever is not at work, likeliest cause first.
pub(super) struct Health(Vec<Snapshot>);

impl Health {
    pub(super) fn of(observer: &Observer) -> Self {
        let mut unwell = observer.unwell();
        // A wait that quotes an error is for something outside; most of the others only wait for that actor.
        let is_cause = |node: &Snapshot| match &node.waiting_for {
            Some(what) => what.contains(": "),
            None => matches!(node.state, State::Parked | State::Restarting),
        };
        unwell.sort_by_key(|node| (!is_cause(node), node.state != State::Waiting, node.in_group));
        Self(unwell)
    }

    pub(super) fn is_in_sync(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether everything that is not at work can say why.
    pub(super) fn has_started(&self) -> bool {
        self.0.iter().all(|node| node.state != State::Starting)
    }

    /// One port or network in trouble does not take the daemon out of service. Nor does its control socket, or the broker
    /// of a server's notifications, which wait in the database.
    pub(super) fn can_serve(&self) -> bool {
        let is_optional =
            |node: &Snapshot| ["/control/", "/server/notifications"].iter().any(|start| node.path.starts_with(start));
        self.0.iter().all(|node| node.in_group || node.waits_for_item || is_optional(node))
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.0.split_first() else { return f.write_str("in sync") };
        write!(f, "{} is {}", first.path, first.state.as_str())?;
        match (&first.waiting_for, &first.last_exit) {
            (Some(what), _) => write!(f, " for {what}")?,
            (None, Some(exit)) => write!(f, " ({exit})")?,
            (None, None) => {}
        }
        if others.is_empty() { Ok(()) } else { write!(f, "; {} more not running", others.len()) }
    }
}
