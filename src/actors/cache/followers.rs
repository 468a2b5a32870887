//! Telling each reader of the cache about the keys that it read, and about no others.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::{PortId, SecurityGroupId};
use tokio::sync::watch;

use crate::{msgs::actors::cache::Changes, plan::cache::Key};

/// Keys that nobody follows any more are not looked for among fewer than this.
const FEWEST_PRUNED: usize = 64;

#[derive(Default)]
pub(super) struct Followers {
    by_key: BTreeMap<Key, watch::Sender<()>>,
    /// The members that have changed since each group's actor last asked. A group with no entry has to be read whole.
    changed_members: BTreeMap<SecurityGroupId, BTreeSet<PortId>>,
    /// How many keys the last pruning left.
    kept: usize,
}

impl Followers {
    /// Tells of the next change to any of `keys`.
    pub(super) fn follow(&mut self, keys: impl IntoIterator<Item = Key>) -> Changes {
        if self.by_key.len() > 2 * self.kept.max(FEWEST_PRUNED) {
            self.by_key.retain(|_, sender| sender.receiver_count() > 0);
            self.changed_members.retain(|&group, _| self.by_key.contains_key(&Key::Members(group)));
            self.kept = self.by_key.len();
        }
        Changes(keys.into_iter().map(|key| self.by_key.entry(key).or_default().subscribe()).collect())
    }

    pub(super) fn tell(&mut self, changed: &BTreeSet<Key>) {
        for &key in changed {
            let followed = match key {
                Key::Member(group, member) => {
                    if let Some(members) = self.changed_members.get_mut(&group) {
                        members.insert(member);
                    }
                    Key::Members(group)
                }
                Key::Members(group) => {
                    self.changed_members.remove(&group);
                    key
                }
                Key::Revision(port) => Key::Port(port),
                // A network's actor reads the three together, and each channel takes 400 bytes.
                Key::Forwarding(network) | Key::Vips(network) => Key::Subnets(network),
                _ => key,
            };
            if let Some(sender) = self.by_key.get(&followed) {
                sender.send_replace(());
            }
        }
    }

    /// The group's actor has just read it whole.
    pub(super) fn track_members(&mut self, group: SecurityGroupId) {
        self.changed_members.insert(group, BTreeSet::new());
    }

    /// Some of the members that have changed, and whether there are more. `None` if the group has to be read whole.
    pub(super) fn take_members(&mut self, group: SecurityGroupId, most: usize) -> Option<(Vec<PortId>, bool)> {
        let changed = self.changed_members.get_mut(&group)?;
        let taken = std::iter::from_fn(|| changed.pop_first()).take(most).collect();
        Some((taken, !changed.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_hears_of_its_own_keys_alone() {
        let (mut followers, port, other) = (Followers::default(), PortId::random(), PortId::random());
        let changes = followers.follow([Key::Port(port), Key::Tunnels]);
        followers.tell(&[Key::Port(other)].into());
        assert!(!changes.have_come());
        followers.tell(&[Key::Port(port)].into());
        assert!(changes.have_come());
        assert!(!followers.follow([Key::Port(port)]).have_come());
    }

    #[test]
    fn changed_members_come_in_slices_until_the_whole_group_changes() {
        let (mut followers, group) = (Followers::default(), SecurityGroupId::random());
        let members = BTreeSet::from([(); 3].map(|()| PortId::random()));
        let (changes, in_order) = (followers.follow([Key::Members(group)]), Vec::from_iter(members.clone()));
        followers.track_members(group);
        followers.tell(&members.iter().map(|&member| Key::Member(group, member)).collect());
        assert!(changes.have_come());
        assert_eq!(followers.take_members(group, 2), Some((in_order[..2].to_vec(), true)));
        assert_eq!(followers.take_members(group, 2), Some((in_order[2..].to_vec(), false)));
        followers.tell(&[Key::Members(group)].into());
        assert_eq!(followers.take_members(group, 2), None);
    }

    #[test]
    fn keys_that_nobody_follows_take_no_lasting_room() {
        let mut followers = Followers::default();
        let kept = followers.follow([Key::Tunnels]);
        for _ in 0..10_000 {
            followers.follow([Key::Port(PortId::random())]);
        }
        assert!(followers.by_key.len() <= 2 * FEWEST_PRUNED + 1);
        followers.tell(&[Key::Tunnels].into());
        assert!(kept.have_come());
    }
}
