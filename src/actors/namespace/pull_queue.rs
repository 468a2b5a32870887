//! What a cache has yet to pull, and how far an answer counts. Only an answer removes anything; silence never does.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem,
};

use isospin_supervision::{Later, Waiters};
use tokio::sync::oneshot;

use crate::msgs::actors::pulls::{Listing, PullAgain, PullAnswer, PullOrder, PullTrouble};

/// How many keys that the cache lacks are pulled before those that it has get another turn.
const NEW_KEYS_AT_ONCE: usize = 32;

/// One pull is under way at a time. One that is never finished is made up for by the next pull of everything.
pub(crate) struct PullQueue<K> {
    everything: bool,
    keys: BTreeSet<K>,
    /// Since the pull under way began. Its answer must not bring them back.
    withdrawn: BTreeSet<K>,
    /// `None` stands for the pull of everything.
    failed: BTreeMap<Option<K>, String>,
    /// A pull of everything has been answered.
    is_complete: bool,
    /// Each gets what a pull of everything could not learn: the next one, and the one under way.
    verifiers: Vec<oneshot::Sender<Vec<String>>>,
    current_verifiers: Vec<oneshot::Sender<Vec<String>>>,
    puller: Waiters<(), ()>,
}

impl<K: Copy + Ord + Display> PullQueue<K> {
    pub(crate) fn new() -> Self {
        Self {
            everything: false,
            keys: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
            failed: BTreeMap::new(),
            is_complete: false,
            verifiers: Vec::new(),
            current_verifiers: Vec::new(),
            puller: Waiters::default(),
        }
    }

    pub(crate) fn refresh(&mut self, key: K) {
        self.keys.insert(key);
        self.wake();
    }

    pub(crate) fn again(&mut self, what: PullAgain) {
        match what {
            PullAgain::Everything => self.everything = true,
            PullAgain::Failed => {
                self.everything |= self.failed.contains_key(&None);
                self.keys.extend(self.failed.keys().flatten());
            }
        }
        self.wake();
    }

    pub(crate) fn withdraw(&mut self, key: K) {
        self.keys.remove(&key);
        self.failed.remove(&Some(key));
        self.withdrawn.insert(key);
    }

    pub(crate) fn await_pull(&mut self) -> Later<()> {
        self.puller.add((), (self.everything || !self.keys.is_empty()).then_some(()))
    }

    pub(crate) fn await_full_pull(&mut self) -> Option<Later<Vec<String>>> {
        self.is_complete.then(|| {
            let (verifier, outcome) = Later::new();
            self.verifiers.retain(|earlier| !earlier.is_closed());
            self.verifiers.push(verifier);
            self.again(PullAgain::Everything);
            outcome
        })
    }

    pub(crate) fn begin(&mut self, is_known: impl Fn(K) -> bool) -> PullOrder<K> {
        self.withdrawn.clear();
        self.current_verifiers.append(&mut self.verifiers);
        let (mut keys, mut new): (Vec<_>, Vec<_>) = mem::take(&mut self.keys).into_iter().partition(|&it| is_known(it));
        if !self.everything && new.len() > NEW_KEYS_AT_ONCE {
            self.keys.extend(new.drain(NEW_KEYS_AT_ONCE..));
        }
        keys.append(&mut new);
        PullOrder { everything: mem::take(&mut self.everything), keys }
    }

    /// Returns what the cache is to take. `held` are its keys, and it hears of those that are pulled apart otherwise.
    pub(crate) fn finish<V>(
        &mut self,
        PullAnswer { listing, mut pulled }: PullAnswer<K, V>,
        held: impl Iterator<Item = K>,
        is_pulled_apart: impl Fn(K) -> bool,
    ) -> Vec<(K, Option<V>)> {
        match listing {
            Listing::NotAsked => {}
            Listing::Failed(why) => _ = self.failed.insert(None, why),
            Listing::Complete { on_host } => {
                self.failed.clear();
                self.is_complete = true;
                for key in held.chain(on_host) {
                    pulled.entry(key).or_insert(Ok(None));
                }
            }
        }
        self.failed.retain(|key, _| key.is_none_or(|key| !is_pulled_apart(key)));
        let mut taken = Vec::new();
        for (key, outcome) in pulled {
            self.failed.remove(&Some(key));
            match outcome {
                _ if self.withdrawn.contains(&key) || is_pulled_apart(key) => {}
                Ok(wanted) => taken.push((key, wanted)),
                Err(why) => _ = self.failed.insert(Some(key), why),
            }
        }
        for verifier in mem::take(&mut self.current_verifiers) {
            let each = self.failed.iter();
            _ = verifier.send(each.map(|(key, why)| key.map_or(why.clone(), |key| format!("{key}: {why}"))).collect());
        }
        taken
    }

    pub(crate) fn trouble(&self) -> Option<PullTrouble> {
        Some(match self.failed.first_key_value()? {
            (None, why) => PullTrouble::Listing(format!("the server: {why}")),
            (Some(key), why) => PullTrouble::Item(format!("{key}: {why}")),
        })
    }

    fn wake(&mut self) {
        self.puller.answer(|()| Some(()));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn finish(queue: &mut PullQueue<u32>, listing: Listing<u32>, answered: &[u32]) -> Vec<(u32, Option<()>)> {
        let pulled = answered.iter().map(|&key| (key, Ok(Some(())))).collect();
        queue.finish(PullAnswer { listing, pulled }, [1, 2].into_iter(), |key| key == 9)
    }

    #[test]
    fn only_a_complete_list_removes_anything() {
        let mut queue = PullQueue::new();
        assert_eq!(finish(&mut queue, Listing::Failed("timed out".to_owned()), &[1]), [(1, Some(()))]);
        assert_eq!(queue.trouble(), Some(PullTrouble::Listing("the server: timed out".to_owned())));
        assert!(queue.await_full_pull().is_none());

        let taken = finish(&mut queue, Listing::Complete { on_host: [3, 9].into() }, &[1]);
        assert_eq!(taken, [(1, Some(())), (2, None), (3, None)]);
        assert_eq!(queue.trouble(), None);
    }

    #[test]
    fn an_answer_does_not_bring_back_what_was_withdrawn_meanwhile() {
        let mut queue = PullQueue::new();
        queue.begin(|_| true);
        queue.withdraw(1);
        assert_eq!(finish(&mut queue, Listing::NotAsked, &[1, 2]), [(2, Some(()))]);
        queue.begin(|_| true);
        assert_eq!(finish(&mut queue, Listing::NotAsked, &[1]), [(1, Some(()))]);
    }

    #[test]
    fn a_flood_of_new_keys_does_not_hold_up_a_known_one() {
        let mut queue = PullQueue::new();
        for key in 0..100 {
            queue.refresh(key);
        }
        let order = queue.begin(|key| key == 99);
        assert_eq!((order.keys[0], order.keys.len()), (99, 1 + NEW_KEYS_AT_ONCE));
        assert_eq!(queue.await_pull().wait().now_or_never(), Some(()));
    }
}
