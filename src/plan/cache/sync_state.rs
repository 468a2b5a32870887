//! How sure the cache is of an answer, and since when.

/// Orders events; the disk copy predates them all.
pub(super) type Tick = u64;

pub(super) const FROM_DISK: Tick = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SyncState {
    None,
    Remembered,
    /// The server has confirmed all that is held, but has not said what else there is.
    Partial,
    Confirmed,
}

pub(super) struct Want {
    pub since: Tick,
    pub sync_state: SyncState,
}
