//! What notifications have said of ports since a pull began, which its answer must not undo.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::PortId;

use crate::msgs::network_info::Port;

#[derive(Default)]
pub(super) struct PortChanges {
    /// The highest revision of each.
    pub pushed: BTreeMap<PortId, Port>,
    pub deleted: BTreeSet<PortId>,
}

impl PortChanges {
    pub(super) fn push(&mut self, port: &Port) {
        if is_current(port, self.pushed.get(&port.id)) {
            self.pushed.insert(port.id, port.clone());
        }
    }
}

pub(super) fn is_current(port: &Port, known: Option<&Port>) -> bool {
    known.is_none_or(|known| known.revision_number <= port.revision_number)
}
