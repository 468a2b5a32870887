//! A transaction's view of the outbox.
//!
//! Queues whose names have the same start, and go on in letters, digits and `/`, can be read as one.

use diesel::{dsl::exists, prelude::*};

use crate::{
    Document, OutboxRow, Result, Tx,
    connection::on,
    schema::{documents, outbox},
};

/// Payloads are read this many at a time, as their sizes are not known before.
const PAGE: usize = 8;

/// Where many messages may be waiting, which decides how the oldest of some queues are found.
#[derive(Clone, Copy)]
pub enum Backlog {
    OnlyHere,
    AlsoElsewhere,
}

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

    /// Whether any queue has a message, and whether there is any `T`. One query, for those who poll for work.
    pub fn has_messages_and_any<T: Document>(&self) -> Result<(bool, bool)> {
        self.flush_outbox()?;
        let messages = outbox::table.select(outbox::seq);
        let documents = documents::table.filter(documents::kind.eq(T::KIND)).select(documents::id);
        let both = diesel::select((exists(messages), exists(documents)));
        self.query(|db| Ok(on!(db, |db| both.get_result(db))?))
    }

    /// The number and queue of the oldest messages in the queues that start with `prefix`, `except` some. This reads no
    /// payload, and sees one moment of all the queues.
    pub fn outbox_heads(
        &self,
        prefix: &str,
        except: &[String],
        limit: usize,
        backlog: Backlog,
    ) -> Result<Vec<(i64, String)>> {
        self.flush_outbox()?;
        let queues = outbox::queue.between(prefix, last_name(prefix)).and(outbox::queue.ne_all(except));
        let oldest = outbox::table.filter(queues).select((outbox::seq, outbox::queue));
        let oldest = oldest.limit(limit.try_into().unwrap_or(i64::MAX));
        self.query(|db| match backlog {
            Backlog::OnlyHere => Ok(on!(db, |db| oldest.order(outbox::seq).load(db))?),
            // With the sum the database sorts these queues' rows, where it might walk the primary key past all others.
            Backlog::AlsoElsewhere => Ok(on!(db, |db| oldest.order(outbox::seq + 0).load(db))?),
        })
    }

    /// The queues that start with `prefix` and have a message. This takes no longer for long queues.
    pub fn outbox_queues(&self, prefix: &str) -> Result<Vec<String>> {
        self.flush_outbox()?;
        let mut names: Vec<String> = Vec::new();
        loop {
            let start = names.last().map_or(prefix.to_owned(), |last| next_name(last));
            let later = outbox::table.filter(outbox::queue.between(start, last_name(prefix)));
            let first = later.select(outbox::queue).order(outbox::queue).limit(1);
            match self.query(|db| Ok(on!(db, |db| first.load::<String>(db))?))?.pop() {
                Some(name) => names.push(name),
                None => return Ok(names),
            }
        }
    }

    /// The oldest messages of a queue: at most `limit`, and none after the one that reaches `bytes`.
    pub fn outbox_batch(&self, queue: &str, limit: usize, bytes: usize) -> Result<Vec<OutboxRow>> {
        self.flush_outbox()?;
        // Put this way, only the index of queues has the order.
        let oldest =
            outbox::table.filter(outbox::queue.ge(queue).and(outbox::queue.lt(next_name(queue)))).select(outbox::seq);
        let oldest = oldest.order((outbox::queue, outbox::seq)).limit(limit.try_into().unwrap_or(i64::MAX));
        let seqs: Vec<i64> = self.query(|db| Ok(on!(db, |db| oldest.load(db))?))?;
        let (mut rows, mut total) = (Vec::new(), 0);
        for page in seqs.chunks(PAGE) {
            for row in self.outbox_rows(page)? {
                total += row.payload.len();
                rows.push(row);
                if total >= bytes {
                    return Ok(rows);
                }
            }
        }
        Ok(rows)
    }

    /// Those of a few messages that are still there, oldest first.
    pub fn outbox_rows(&self, seqs: &[i64]) -> Result<Vec<OutboxRow>> {
        self.query(|db| db.outbox_rows(seqs))
    }

    /// How many messages wait in the queues that start with `prefix`.
    pub fn outbox_total(&self, prefix: &str) -> Result<usize> {
        self.flush_outbox()?;
        let count = outbox::table.filter(outbox::queue.between(prefix, last_name(prefix))).count();
        self.query(|db| Ok(on!(db, |db| count.get_result::<i64>(db))? as usize))
    }
}

/// No queue has a name between the two.
fn next_name(queue: &str) -> String {
    format!("{queue}!")
}

fn last_name(prefix: &str) -> String {
    format!("{prefix}~")
}
