//! Telling each reader of the keys that it follows, and of no others.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use futures::Stream;
use tokio::sync::broadcast;

use super::{Cache, Key, lock};
use crate::{msgs::objects::Port, plan::cache::Index};

/// More than one push holds.
const PUSHED_PORTS_KEPT: usize = 16_384;

#[derive(Default)]
pub(super) struct Followers {
    by_key: Index<Key, u64>,
    inboxes: BTreeMap<u64, Inbox>,
    issued: u64,
    /// Made for the first who asks.
    pushed_ports: Option<broadcast::Sender<Arc<Port>>>,
}

#[derive(Default)]
struct Inbox {
    changed: BTreeSet<Key>,
    waker: Option<Waker>,
}

impl Cache {
    /// Every port that the server pushes from now on, whether or not the cache keeps it.
    pub(crate) fn pushed_ports(&self) -> broadcast::Receiver<Arc<Port>> {
        lock(&self.0.followers)
            .pushed_ports
            .get_or_insert_with(|| broadcast::Sender::new(PUSHED_PORTS_KEPT))
            .subscribe()
    }

    pub(super) fn tell_of_pushed(&self, port: &Arc<Port>) {
        if let Some(followers) = &lock(&self.0.followers).pushed_ports {
            followers.send(port.clone()).ok();
        }
    }
}

impl Followers {
    pub(super) fn tell(&mut self, changed: &BTreeSet<Key>) {
        for &key in changed {
            let followed = if let Key::Member(group, _) = key { Key::Members(group) } else { key };
            for follower in self.by_key.get(&followed) {
                let inbox = self.inboxes.entry(follower).or_default();
                inbox.changed.insert(key);
                inbox.waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }
}

/// The followed keys that have changed, gathered until they are taken. As a stream it never ends.
pub(crate) struct Changes {
    followers: Arc<Mutex<Followers>>,
    id: u64,
    keys: BTreeSet<Key>,
}

impl Changes {
    pub(super) fn new(followers: Arc<Mutex<Followers>>, keys: impl IntoIterator<Item = Key>) -> Self {
        let id = {
            let mut followers = lock(&followers);
            followers.issued += 1;
            followers.issued
        };
        let mut changes = Self { followers, id, keys: BTreeSet::new() };
        changes.follow(keys);
        changes
    }

    /// Follows `keys` instead.
    pub(crate) fn follow(&mut self, keys: impl IntoIterator<Item = Key>) {
        let keys = BTreeSet::from_iter(keys);
        let mut followers = lock(&self.followers);
        self.keys.difference(&keys).for_each(|key| followers.by_key.remove(key, &self.id));
        keys.difference(&self.keys).for_each(|&key| followers.by_key.insert(key, self.id));
        self.keys = keys;
    }

    /// Waits for a change. Dropping the future loses none.
    pub(crate) async fn next(&mut self) -> BTreeSet<Key> {
        poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&self, cx: &Context<'_>) -> Poll<BTreeSet<Key>> {
        let mut followers = lock(&self.followers);
        let inbox = followers.inboxes.entry(self.id).or_default();
        if inbox.changed.is_empty() {
            inbox.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(std::mem::take(&mut inbox.changed))
    }
}

impl Stream for Changes {
    type Item = BTreeSet<Key>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BTreeSet<Key>>> {
        self.poll(cx).map(Some)
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.follow([]);
        lock(&self.followers).inboxes.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use isospin_model::{PortId, SecurityGroupId};

    use super::*;

    #[test]
    fn a_follower_gets_its_own_keys_once() {
        let (followers, group) = (Arc::<Mutex<Followers>>::default(), SecurityGroupId::random());
        let (port, other) = (PortId::random(), PortId::random());
        let mut changes = Changes::new(followers.clone(), [Key::Port(port), Key::Members(group)]);
        for _ in 0..3 {
            lock(&followers).tell(&[Key::Port(port), Key::Port(other), Key::Member(group, other)].into());
        }
        assert_eq!(changes.next().now_or_never(), Some([Key::Port(port), Key::Member(group, other)].into()));

        changes.follow([Key::Tunnels]);
        lock(&followers).tell(&[Key::Port(port)].into());
        assert_eq!(changes.next().now_or_never(), None);
        drop(changes);
        assert!(lock(&followers).inboxes.is_empty());
    }
}
