//! Which rows go next. In a round each queue may send its share, so one project's backlog holds up no other's rows.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use isospin_store::{Backlog, OutboxRow, Result, Tx};

use crate::server::framework::outbox::BUS_QUEUE;

const BATCH_ROWS: usize = 256;
/// A batch ends with the row that reaches this, as does a share.
const BATCH_BYTES: usize = 1 << 20;
const SHARE_BYTES: usize = 256 << 10;
/// What a short row counts as.
const LEAST_BYTES: usize = SHARE_BYTES / BATCH_ROWS;
/// Payloads are read this many at a time, as their sizes are not known before.
const PAGE: usize = 8;
/// A backlog pauses for this many times as long as its round took. So other rows seldom find the outbox busy with it,
/// and it does not just move to the agents' queues, which have no shares.
const PAUSE_FACTOR: u32 = 2;
const SHORTEST_PAUSE: Duration = Duration::from_millis(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Round {
    began: Option<Instant>,
    /// Known once only the backlogs are left.
    ends: Option<Instant>,
    /// By queue.
    sent_bytes: BTreeMap<String, usize>,
    /// The last batch was full, so rows may wait whose queues have some of their share left.
    has_more: bool,
}

impl Round {
    /// The oldest rows that are within their queues' shares, each with its queue.
    pub(super) fn take(&mut self, tx: &Tx, backlog: Backlog) -> Result<Vec<(String, OutboxRow)>> {
        self.began.get_or_insert_with(Instant::now);
        let heads = tx.outbox_heads(BUS_QUEUE, &self.spent_queues(), BATCH_ROWS, backlog)?;
        self.has_more = heads.len() == BATCH_ROWS;
        let (mut heads, mut rows, mut bytes) = (heads.into_iter(), Vec::new(), 0);
        loop {
            let page = heads.by_ref().filter(|(_, queue)| !self.is_spent(queue)).take(PAGE);
            let page: BTreeMap<i64, String> = page.collect();
            if page.is_empty() {
                return Ok(rows);
            }
            for row in tx.outbox_rows(&Vec::from_iter(page.keys().copied()))? {
                let queue = &page[&row.seq];
                if self.is_spent(queue) {
                    continue;
                }
                *self.sent_bytes.entry(queue.clone()).or_default() += row.payload.len().max(LEAST_BYTES);
                bytes += row.payload.len();
                rows.push((queue.clone(), row));
                if bytes >= BATCH_BYTES {
                    self.has_more = true;
                    return Ok(rows);
                }
            }
        }
    }

    /// How soon rows that the last batch left behind may go, or `None` if it left none. Begins a new round if it is time.
    pub(super) fn next_batch_in(&mut self) -> Option<Duration> {
        if self.has_more {
            return Some(Duration::ZERO);
        }
        let now = Instant::now();
        let pause = (now - self.began.unwrap_or(now)) * PAUSE_FACTOR;
        let ends = *self.ends.get_or_insert(now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        let rest = Some(ends.saturating_duration_since(now)).filter(|_| !self.spent_queues().is_empty());
        if rest.is_none_or(|rest| rest.is_zero()) {
            *self = Self::default();
        }
        rest
    }

    fn spent_queues(&self) -> Vec<String> {
        self.sent_bytes.keys().filter(|queue| self.is_spent(queue)).cloned().collect()
    }

    /// Rows from before the outbox had a queue per project may be about anything, so nothing overtakes them.
    fn is_spent(&self, queue: &str) -> bool {
        queue != BUS_QUEUE && self.sent_bytes.get(queue).is_some_and(|&bytes| bytes >= SHARE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use isospin_store::{Error, Store};

    use super::*;

    #[test]
    fn a_backlog_goes_in_order_and_lets_another_queue_pass() -> anyhow::Result<()> {
        let directory = tempfile::tempdir()?;
        let store = Store::open(&format!("sqlite:///{}/db", directory.path().display()), 2, &[])?;
        let large = "x".repeat(BATCH_BYTES / 4);
        let backlog = [(BUS_QUEUE, large.as_str(), 5), ("bus/a", &large, 300), ("bus/b", "x", 300), ("bus/c", "x", 1)];
        for (queue, payload, count) in backlog {
            store.write(|tx| (0..count).try_for_each(|_| tx.outbox_push(queue, payload)))?;
        }
        let (mut round, mut batches) = (Round::default(), Vec::new());
        while !batches.iter().flatten().any(|&seq| seq == 606) {
            let seqs = store.write(|tx| {
                let seqs = Vec::from_iter(round.take(tx, Backlog::OnlyHere)?.iter().map(|(_, row)| row.seq));
                tx.outbox_remove(&seqs)?;
                Ok::<_, Error>(seqs)
            })?;
            assert!(!seqs.is_empty());
            batches.push(seqs);
        }
        assert_eq!(batches, [vec![1, 2, 3, 4], vec![5, 6], Vec::from_iter(306..562), vec![606]]);
        std::thread::sleep(round.next_batch_in().unwrap());
        round.next_batch_in();
        assert_eq!(store.read(|tx| round.take(tx, Backlog::OnlyHere))?[0].1.seq, 7);
        Ok(())
    }
}
