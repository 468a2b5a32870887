//! A transaction's view of the outbox.
//!
//! Queues whose names have the same start, and go on in letters, digits and `/`, can be read as one.

use diesel::prelude::*;

use crate::{OutboxRow, Result, Tx, connection::on, schema::outbox};

impl Tx {
    /// Appends a message to an outbox queue. It exists only if the transaction commits.
    pub fn outbox_push(&self, queue: &str, payload: &str) -> Result<()> {
        self.pushed.set(true);
        self.change(|_| Ok(()))?;
        self.unsent.borrow_mut().push([queue.to_owned(), payload.to_owned()]);
        Ok(())
    }

    /// Writes the pushed messages, in one statement.
    pub(crate) fn flush_outbox(&self) -> Result<()> {
        self.query(|db| db.outbox_push(&self.unsent.take()))
    }

    /// Whether this transaction has pushed a message.
    pub fn outbox_pushed(&self) -> bool {
        self.pushed.get()
    }

    /// The oldest messages of a queue.
    pub fn outbox_peek(&self, queue: &str, limit: usize) -> Result<Vec<OutboxRow>> {
        self.flush_outbox()?;
        self.query(|db| db.outbox_peek(queue, limit.try_into().unwrap_or(i64::MAX)))
    }

    /// How many messages wait in a queue.
    pub fn outbox_len(&self, queue: &str) -> Result<usize> {
        self.flush_outbox()?;
        Ok(self.query(|db| db.outbox_len(queue))? as usize)
    }

    /// Removes messages that have been sent.
    pub fn outbox_remove(&self, seqs: &[i64]) -> Result<()> {
        self.outbox_remove_and_count(seqs).map(drop)
    }

    /// Like [`outbox_remove`](Self::outbox_remove), and answers how many of them were still there.
    pub fn outbox_remove_and_count(&self, seqs: &[i64]) -> Result<usize> {
        self.change(|db| db.outbox_remove(seqs))
    }

    /// Whether no queue has a message.
    pub fn outbox_is_empty(&self) -> Result<bool> {
        self.flush_outbox()?;
        let first = outbox::table.select(outbox::seq).limit(1);
        self.query(|db| Ok(on!(db, |db| first.load::<i64>(db))?.is_empty()))
    }

    /// The number and queue of the oldest messages in the queues that start with `prefix`, `except` some. This reads no
    /// payload, and sees one moment of all the queues.
    pub fn outbox_heads(&self, prefix: &str, except: &[String], limit: usize) -> Result<Vec<(i64, String)>> {
        self.flush_outbox()?;
        let queues = outbox::queue.between(prefix, last_name(prefix)).and(outbox::queue.ne_all(except));
        let oldest = outbox::table.filter(queues).select((outbox::seq, outbox::queue)).order(outbox::seq);
        let oldest = oldest.limit(limit.try_into().unwrap_or(i64::MAX));
        self.query(|db| Ok(on!(db, |db| oldest.load(db))?))
    }

    /// Those of a few messages that are still there, oldest first.
    pub fn outbox_rows(&self, seqs: &[i64]) -> Result<Vec<OutboxRow>> {
        let rows = outbox::table.filter(outbox::seq.eq_any(seqs)).select((outbox::seq, outbox::payload));
        self.query(|db| Ok(on!(db, |db| rows.order(outbox::seq).load(db))?))
    }

    /// How many messages wait in the queues that start with `prefix`.
    pub fn outbox_total(&self, prefix: &str) -> Result<usize> {
        self.flush_outbox()?;
        let count = outbox::table.filter(outbox::queue.between(prefix, last_name(prefix))).count();
        self.query(|db| Ok(on!(db, |db| count.get_result::<i64>(db))? as usize))
    }
}

fn last_name(prefix: &str) -> String {
    format!("{prefix}~")
}
