//! How isospin's servers and agents notice that the database has been restored from a backup.
//!
//! Each server counts the batches that it sends from the outbox, in the database, and stamps every cast with its count.
//! A restart loses no count. So whoever has heard a higher count than the database holds has heard of a change that was
//! rolled back. A server then begins a new epoch, in which no earlier revision or deletion means anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::method;

/// How many senders' counts are kept: those of the last to start.
const MOST_SENDERS: usize = 16;

/// How far the database has come, as stored or as heard. A cast's stamp is one with a single sender.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Rises with each restore.
    pub epoch: u64,
    /// The batches of this epoch, by sender. Senders' names sort by when they started.
    pub batches: BTreeMap<String, u64>,
}

impl History {
    /// Whether `heard` tells of something that has not happened here.
    pub fn lacks(&self, heard: &Self) -> bool {
        let is_ahead = |(sender, &count): (&String, &u64)| !self.has_dropped(sender) && count > self.count(sender);
        heard.epoch > self.epoch || (heard.epoch == self.epoch && heard.batches.iter().any(is_ahead))
    }

    /// Whether the sender of `stamp` has sent a later batch.
    pub fn is_past(&self, stamp: &Self) -> bool {
        self.epoch == stamp.epoch && stamp.batches.iter().any(|(sender, &count)| self.count(sender) > count)
    }

    pub fn merge(&mut self, heard: &Self) {
        if heard.epoch > self.epoch {
            *self = Self { epoch: heard.epoch, batches: BTreeMap::new() };
        }
        if heard.epoch == self.epoch {
            for (sender, &count) in &heard.batches {
                self.batches.insert(sender.clone(), count.max(self.count(sender)));
            }
            while self.batches.len() > MOST_SENDERS {
                self.batches.pop_first();
            }
        }
    }

    /// The stamp of `sender`'s next batch.
    pub fn next_stamp(&self, sender: &str) -> Self {
        Self { epoch: self.epoch, batches: [(sender.to_owned(), self.count(sender) + 1)].into() }
    }

    /// Whether the sender started before all those whose counts there is room for.
    pub fn has_dropped(&self, sender: &str) -> bool {
        self.batches.len() >= MOST_SENDERS && self.batches.keys().next().is_some_and(|first| sender < first.as_str())
    }

    fn count(&self, sender: &str) -> u64 {
        self.batches.get(sender).copied().unwrap_or(0)
    }
}

/// To all of isospin's agents, when a server has found its database or seen a new epoch there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HistoryUpdate {
    pub history: History,
}
method!(HistoryUpdate, "history_update", (1, 0), ());

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(mut history: History, senders: impl IntoIterator<Item = u32>) -> History {
        for sender in senders {
            history.merge(&history.next_stamp(&format!("{sender:04}")));
        }
        history
    }

    #[test]
    fn a_backup_lacks_what_was_sent_after_it_however_far_other_senders_take_it() {
        let backup = sent(History::default(), [1, 1, 2]);
        for lost in [1, 2, 3] {
            let heard = sent(backup.clone(), [lost]);
            assert!(sent(backup.clone(), [4, 4, 5]).lacks(&heard));
        }
        assert!(backup.lacks(&History { epoch: 1, ..History::default() }));
    }

    #[test]
    fn no_number_of_restarts_looks_like_a_restore() {
        let heard = sent(History::default(), [1, 1, 2]);
        for restarts in 0..40 {
            assert!(!sent(heard.clone(), 3..3 + restarts).lacks(&heard));
        }
        assert!(!History { epoch: 1, ..History::default() }.lacks(&heard));
    }
}
