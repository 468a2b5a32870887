//! Starting afresh with a server whose database has been rolled back.
//!
//! What is held stays in force until the server speaks of it again, but its revision no longer outranks anything.

use super::{
    item::Item,
    recent::RecentNetworks,
    state::{Held, HostState},
    sync_state::{FROM_DISK, Tick},
    tombstones::Tombstones,
};

impl HostState {
    /// Takes the number of restores that the server has told of.
    pub(crate) fn count_restores(&mut self, restores: u64) {
        if std::mem::replace(&mut self.restores, restores) != restores {
            self.forget_revisions();
        }
    }

    /// Voids every revision, deletion, answer on its way and acknowledgement, and asks for everything again.
    pub(super) fn forget_revisions(&mut self) {
        self.restored = self.tick();
        self.tombstones = Tombstones::default();
        self.recent_networks = RecentNetworks::default();
        for &query in self.wants.keys() {
            self.pull_queue.ask_again(query);
        }
        self.refresh_forwarding(false);
        self.repeat_all_reports();
    }

    pub(super) fn predates_restore(&self, held: &Held) -> bool {
        held.arrived < self.restored
    }

    /// Whether its revision is known to be one of the database as it is now.
    pub(super) fn has_valid_revision(&self, held: &Held) -> bool {
        held.heard != FROM_DISK && !self.predates_restore(held)
    }

    /// Whether a pull that began at `started` shows `item` older than it was known to be by then. That is the only sign
    /// of a restore that a stock server gives.
    pub(super) fn was_rolled_back(&self, item: &Item, started: Tick) -> bool {
        let (id, revision) = (item.id(), item.revision());
        let is_newer = |held: &Held| self.has_valid_revision(held) && held.item.revision() > revision;
        self.held.get(&id).is_some_and(|held| is_newer(held) && held.arrived < started)
            || self.tombstones.saw_higher(id, revision).is_some_and(|when| when < started)
            || self.groups_named(item).chain([id]).any(|id| self.tombstones.was_deleted_before(id, started))
    }
}
