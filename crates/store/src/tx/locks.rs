//! A transaction's locks, on documents and on names.

use std::fmt::Display;

use super::Tx;
use crate::{Document, Result, connection::Access, keys::storable, queries::Lock};

impl Tx {
    /// The latest version of a document, which no other transaction can lock or change until this one ends.
    /// Copies read earlier may be out of date.
    pub fn lock<T: Document>(&self, id: impl Display) -> Result<Option<T>> {
        self.load(id, Lock::Exclusive)
    }

    /// Like [`lock`](Self::lock), but others may hold the same shared lock.
    pub fn lock_shared<T: Document>(&self, id: impl Display) -> Result<Option<T>> {
        self.load(id, Lock::Shared)
    }

    /// Takes the [`lock`](Self::lock) of each document that exists, in the order of the ids and in one statement.
    pub fn lock_many<T: Document>(&self, ids: impl IntoIterator<Item: Display>) -> Result<()> {
        let keys = ids.into_iter().map(|id| (T::KIND, storable(id)));
        let mut ids = Vec::from_iter(keys.filter(|key| !self.holds(key, Lock::Exclusive)).map(|(_, id)| id));
        if self.access == Access::Read || ids.is_empty() {
            return Ok(());
        }
        ids.sort_unstable();
        self.read_again(T::KIND, &ids, Lock::Exclusive)
    }

    /// Waits until no other transaction holds the lock of this name, and holds it to the end.
    pub fn lock_name(&self, name: impl Display) -> Result<()> {
        let name = storable(name);
        // A failure to take it dooms the transaction.
        if !self.locked_names.borrow_mut().insert(name.clone()) {
            return Ok(());
        }
        if self.session.node.is_none() {
            return self.lock_name_on_this_node(name);
        }
        self.found.borrow_mut().forget();
        self.unless_read_only(|db| db.lock_name_on_all_nodes(&name))
    }

    pub(crate) fn lock_name_on_this_node(&self, name: impl Display) -> Result<()> {
        self.found.borrow_mut().forget();
        self.unless_read_only(|db| db.lock_name(&storable(name)))
    }

    /// In order, so that two transactions do not wait for each other's rows.
    pub(crate) fn locked_but_unwritten(&self) -> Vec<(&'static str, String, Lock)> {
        let seen = self.seen.borrow();
        let locked = seen.iter().filter(|(_, seen)| seen.held != Lock::None && seen.earlier.is_empty());
        let mut locked = Vec::from_iter(locked.map(|((kind, id), seen)| (*kind, id.clone(), seen.held)));
        locked.sort_unstable();
        locked
    }

    /// Whether the document has been read under this lock or a stronger one.
    pub(super) fn holds(&self, key: &(&'static str, String), lock: Lock) -> bool {
        self.seen.borrow().get(key).is_some_and(|seen| lock <= seen.held)
    }

    /// Replaces what was seen of these documents with their rows as they are under `lock`.
    pub(super) fn read_again(&self, kind: &'static str, ids: &[String], lock: Lock) -> Result<()> {
        if lock != Lock::None {
            self.found.borrow_mut().forget();
        }
        let rows = self.query(|db| db.rows_under(kind, ids, lock))?;
        for id in ids {
            self.seen.borrow_mut().remove(&(kind, id.clone()));
        }
        for row in rows {
            if lock == Lock::Exclusive {
                self.exclude_shared_locks(kind, &row.id)?;
            }
            self.remember(kind, row, lock);
        }
        Ok(())
    }
}
