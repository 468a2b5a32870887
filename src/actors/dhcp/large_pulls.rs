//! Which large networks are being pulled, and how each pull stands.

use std::collections::BTreeMap;

use isospin_model::NetworkId;
use tokio::sync::watch;

use super::port_changes::PortChanges;
use crate::msgs::actors::dhcp::LargePulls;

/// `pulls` and `shown` have the same networks.
#[derive(Default)]
pub(super) struct LargeNetworks {
    pulls: BTreeMap<NetworkId, Pull>,
    shown: watch::Sender<LargePulls>,
}

#[derive(Default)]
struct Pull {
    /// Whether it was asked for after the call on its way began.
    is_due: bool,
    /// `Some` while a call is on its way.
    changes: Option<PortChanges>,
}

impl LargeNetworks {
    pub(super) fn subscribe(&self) -> watch::Receiver<LargePulls> {
        self.shown.subscribe()
    }

    pub(super) fn contains(&self, network: NetworkId) -> bool {
        self.pulls.contains_key(&network)
    }

    pub(super) fn pull(&mut self, network: NetworkId) {
        self.pulls.entry(network).or_default().is_due = true;
        self.shown.send_modify(|shown| _ = shown.networks.entry(network).or_default());
    }

    /// Takes on those of the networks that are being pulled apart already, and returns the others.
    pub(super) fn divert(&mut self, networks: Vec<NetworkId>) -> Vec<NetworkId> {
        let (large, others): (Vec<_>, _) = networks.into_iter().partition(|&network| self.contains(network));
        for network in large {
            self.pull(network);
        }
        others
    }

    /// Gives up the pulls of the other networks, of which there is newer word.
    pub(super) fn retain(&mut self, keep: impl Fn(NetworkId) -> bool) {
        self.pulls.retain(|&network, _| keep(network));
        self.shown.send_modify(|shown| shown.networks.retain(|&network, _| keep(network)));
    }

    pub(super) fn begin(&mut self, network: NetworkId) {
        if let Some(pull) = self.pulls.get_mut(&network) {
            *pull = Pull { is_due: false, changes: Some(PortChanges::default()) };
        }
    }

    /// What has changed since the call began. `None` if the call has been given up, and its answer does not count.
    pub(super) fn finish(&mut self, network: NetworkId) -> Option<PortChanges> {
        let pull = self.pulls.get_mut(&network)?;
        let changes = pull.changes.take()?;
        if pull.is_due {
            self.shown.send_modify(|shown| _ = shown.networks.insert(network, None));
        } else {
            self.retain(|other| other != network);
        }
        Some(changes)
    }

    pub(super) fn fail(&mut self, network: NetworkId, why: String) {
        if let Some(pull) = self.pulls.get_mut(&network) {
            pull.changes = None;
            self.shown.send_modify(|shown| _ = shown.networks.insert(network, Some(why)));
        }
    }

    /// One for each call that is on its way.
    pub(super) fn changes(&mut self) -> impl Iterator<Item = &mut PortChanges> {
        self.pulls.values_mut().filter_map(|pull| pull.changes.as_mut())
    }

    pub(super) fn is_unlisted(&self) -> bool {
        self.shown.borrow().is_unlisted
    }

    pub(super) fn set_unlisted(&mut self, is_unlisted: bool) {
        self.shown.send_modify(|shown| shown.is_unlisted = is_unlisted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_pulled_until_a_call_has_begun_after_the_last_wish() {
        let (mut large, network) = (LargeNetworks::default(), NetworkId::random());
        large.pull(network);
        large.begin(network);
        large.pull(network);
        assert!(large.finish(network).is_some() && large.contains(network));
        large.begin(network);
        assert!(large.finish(network).is_some() && large.subscribe().borrow().networks.is_empty());
    }

    #[test]
    fn the_answer_to_a_call_from_before_a_deletion_does_not_count() {
        let (mut large, network) = (LargeNetworks::default(), NetworkId::random());
        large.pull(network);
        large.begin(network);
        large.retain(|_| false);
        large.pull(network);
        assert!(large.finish(network).is_none() && large.contains(network));
    }
}
