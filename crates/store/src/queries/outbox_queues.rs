//! Reading several outbox queues as one: those whose names have the same start, and go on in letters, digits and `/`.

use diesel::prelude::*;

use crate::{OutboxRow, Result, Tx, connection::on, schema::outbox};

impl Tx {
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
