//! What a transaction has written, and when.

use std::fmt::Display;

use super::{Seen, Tx};
use crate::{
    Change, Document, Result,
    body::Body,
    keys::storable,
    queries::{Lock, Stamp},
};

/// A point in a transaction, from [`Tx::mark`]. The default is its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u32);

impl Tx {
    /// The document as this transaction found it, before any change of its own.
    pub fn original<T: Document>(&self, id: impl Display) -> Result<Option<T>> {
        let id = storable(id);
        let original = self.seen.borrow().get(&(T::KIND, id.clone())).map(|seen| seen.original.clone());
        original.map_or_else(|| self.get(&id), |body| self.parse(&id, &body))
    }

    /// What this transaction has done so far to documents of one kind, in the order in which it first wrote them.
    pub fn changes<T: Document>(&self) -> Result<Vec<Change<T>>> {
        self.changes_since(Mark::default())
    }

    /// Like [`changes`](Self::changes), but only what was done after `mark`: `before` is the document as it was then.
    pub fn changes_since<T: Document>(&self, mark: Mark) -> Result<Vec<Change<T>>> {
        let (written, seen) = (self.written.borrow(), self.seen.borrow());
        let mut changes = Vec::new();
        for id in written.get(T::KIND).into_iter().flatten() {
            let seen = &seen[&(T::KIND, id.clone())];
            if let Some((_, before)) = seen.earlier.iter().find(|(written_under, _)| *written_under >= mark)
                && *before != seen.current
            {
                changes.push(Change { before: self.parse(id, before)?, after: self.parse(id, &seen.current)? });
            }
        }
        Ok(changes)
    }

    /// The present point, which parts the writes so far from those to come.
    pub fn mark(&self) -> Mark {
        let mark = Mark(self.mark.get().0 + 1);
        self.mark.set(mark);
        mark
    }

    /// Whether any document has been written after `mark`.
    pub fn has_changed_since(&self, mark: Mark) -> bool {
        self.last_write.get().is_some_and(|written_under| written_under >= mark)
    }

    pub(super) fn record(&self, kind: &'static str, id: String, stamp: Stamp, current: Option<Body>) {
        let mut seen = self.seen.borrow_mut();
        let new = Seen { stamp, original: None, current: None, parsed: None, earlier: Vec::new(), held: Lock::None };
        let seen = seen.entry((kind, id.clone())).or_insert(new);
        if seen.earlier.is_empty() {
            self.written.borrow_mut().entry(kind).or_default().push(id);
        }
        let mark = self.mark.get();
        let before = std::mem::replace(&mut seen.current, current);
        if seen.earlier.last().is_none_or(|(written_under, _)| *written_under < mark) {
            seen.earlier.push((mark, before));
        }
        self.last_write.set(Some(mark));
        seen.stamp = stamp;
        seen.held = Lock::Exclusive;
        seen.parsed = None;
    }
}
