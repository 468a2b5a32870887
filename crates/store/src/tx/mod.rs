//! Typed access to documents inside one transaction.

mod changes;
mod locks;

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
    rc::Rc,
    slice,
    sync::Arc,
};

pub use self::changes::Mark;
use crate::{
    Document, Error, IndexRows, Key, Kind, Result, Space,
    body::Body,
    connection::{Access, Connection},
    found::Found,
    indexes::Writes,
    keys::storable,
    kinds::Unreadable,
    queries::{Lock, Row, Stamp},
    session::Session,
};

/// An open transaction.
///
/// A document read twice reads the same, unless it was written or locked in between. Writing a document that another
/// transaction changed after this one read it starts the transaction again, so no update is lost. Take a lock where
/// a decision rests on something that the transaction does not write. Until it takes another lock, or first writes
/// another stored document, [`find`](Self::find) may overlook what others have done since it last looked.
///
/// A transaction that only reads leaves an unreadable document out of the results of [`find`](Self::find),
/// [`find_any`](Self::find_any) and [`all`](Self::all). One that writes never decides on such a
/// part of the truth: it fails, as does asking for the document by id.
///
/// Between the nodes of a Galera cluster a lock makes nobody wait. Instead, of two transactions that hold it at once,
/// one starts again. So nothing that a lock guards may leave the process before the commit.
pub struct Tx {
    pub(crate) session: Arc<Session>,
    access: Access,
    kinds: &'static [Kind],
    pub(crate) unreadable: Arc<Unreadable>,
    seen: RefCell<HashMap<(&'static str, String), Seen>>,
    /// What did not exist when it was last looked for.
    missed: RefCell<HashSet<(&'static str, String)>>,
    locked_names: RefCell<HashSet<String>>,
    /// Per kind, the ids written, in the order of their first write.
    written: RefCell<HashMap<&'static str, Vec<String>>>,
    pub(crate) found: RefCell<Found>,
    pub(crate) writes: RefCell<Writes>,
    /// Queue and payload of the messages that are not in the database yet.
    pub(crate) unsent: RefCell<Vec<[String; 2]>>,
    pub(crate) pushed: Cell<bool>,
    has_written: Cell<bool>,
    /// The latest mark, under which writes are recorded.
    mark: Cell<Mark>,
    /// The mark under which a document was last written.
    last_write: Cell<Option<Mark>>,
    frozen: Cell<bool>,
}

/// By id; `None` for what this transaction has deleted.
type Bodies = BTreeMap<String, Option<Body>>;

#[derive(Clone)]
struct Seen {
    stamp: Stamp,
    original: Option<Body>,
    current: Option<Body>,
    /// `current`, if it has been asked for as [`Tx::shared`].
    parsed: Option<Rc<dyn Any>>,
    /// Each mark under which it was written, in order, with what it was before. Empty if it has not been written.
    earlier: Vec<(Mark, Option<Body>)>,
    held: Lock,
}

impl Tx {
    pub(crate) fn new(
        session: Arc<Session>,
        access: Access,
        kinds: &'static [Kind],
        unreadable: Arc<Unreadable>,
    ) -> Self {
        Self {
            session,
            access,
            kinds,
            unreadable,
            seen: RefCell::default(),
            missed: RefCell::default(),
            locked_names: RefCell::default(),
            written: RefCell::default(),
            found: RefCell::default(),
            writes: RefCell::default(),
            unsent: RefCell::default(),
            pushed: Cell::default(),
            has_written: Cell::default(),
            mark: Cell::default(),
            last_write: Cell::default(),
            frozen: Cell::default(),
        }
    }

    /// Taking a lock does not count.
    pub(crate) fn has_written(&self) -> bool {
        self.has_written.get()
    }

    /// The document with this id.
    pub fn get<T: Document>(&self, id: impl Display) -> Result<Option<T>> {
        self.load(id, Lock::None)
    }

    /// Like [`get`](Self::get), for a document that is needed again and again: it is parsed only once.
    pub fn shared<T: Document + 'static>(&self, id: impl Display) -> Result<Option<Rc<T>>> {
        let key = (T::KIND, storable(id));
        if let Some(parsed) = self.seen.borrow().get(&key).and_then(|seen| seen.parsed.clone()?.downcast().ok()) {
            return Ok(Some(parsed));
        }
        let parsed = self.get::<T>(&key.1)?.map(Rc::new);
        if let Some((seen, parsed)) = self.seen.borrow_mut().get_mut(&key).zip(parsed.clone()) {
            seen.parsed = Some(parsed);
        }
        Ok(parsed)
    }

    /// Like [`get_many`](Self::get_many), but a transaction that writes parses each document only once.
    pub fn shared_many<T: Document + 'static>(&self, ids: impl IntoIterator<Item: Display>) -> Result<Vec<Rc<T>>> {
        if self.access == Access::Read {
            return Ok(self.get_many(ids)?.into_iter().map(Rc::new).collect());
        }
        self.bodies_of(T::KIND, ids)?.keys().filter_map(|id| self.shared(id).transpose()).collect()
    }

    /// The [`shared_many`](Self::shared_many) that have this value for a key.
    pub fn find_shared<T: Document + 'static>(&self, key: Key<T>, value: impl Display) -> Result<Vec<Rc<T>>> {
        self.shared_many(self.find_ids(key, [value])?)
    }

    /// Those of the documents that exist, ordered by id.
    pub fn get_many<T: Document>(&self, ids: impl IntoIterator<Item: Display>) -> Result<Vec<T>> {
        self.parse_each(&self.bodies_of(T::KIND, ids)?).collect()
    }

    /// Like [`get_many`](Self::get_many), for a listing: it leaves out what is unreadable.
    pub fn get_readable<T: Document>(&self, ids: impl IntoIterator<Item: Display>) -> Result<Vec<T>> {
        self.readable(&self.bodies_of(T::KIND, ids)?)
    }

    fn bodies_of(&self, kind: &'static str, ids: impl IntoIterator<Item: Display>) -> Result<Bodies> {
        let (mut bodies, mut unseen) = (Bodies::new(), Vec::new());
        for key in ids.into_iter().map(|id| (kind, storable(id))) {
            match self.seen.borrow().get(&key) {
                Some(seen) => _ = bodies.insert(key.1, seen.current.clone()),
                None => unseen.push(key.1),
            }
        }
        bodies.append(&mut self.bodies(kind, |db| db.rows(kind, &unseen))?);
        Ok(bodies)
    }

    /// For a listing: the first `limit` readable documents whose id is `from` or greater, in order.
    pub fn scan<T: Document>(&self, from: &str, limit: usize) -> Result<Vec<T>> {
        let (mut from, mut found) = (storable(from), Vec::new());
        loop {
            let wanted = limit - found.len();
            let rows = wanted.try_into().unwrap_or(i64::MAX);
            let bodies = self.bodies(T::KIND, |db| db.rows_from(T::KIND, &from, rows))?;
            found.append(&mut self.readable(&bodies)?);
            // Callers take a short answer for the end, so unreadable documents are made up for.
            match bodies.last_key_value() {
                Some((last, _)) if bodies.len() == wanted && found.len() < limit => from = format!("{last}\u{1}"),
                _ => return Ok(found),
            }
        }
    }

    /// The ids of every document of a kind, in order.
    pub fn all_ids<T: Document>(&self) -> Result<Vec<String>> {
        self.query(|db| db.all_ids(T::KIND))
    }

    /// Every document of a kind, ordered by id.
    pub fn all<T: Document>(&self) -> Result<Vec<T>> {
        self.matches(&self.bodies(T::KIND, |db| db.rows_from(T::KIND, "", i64::MAX))?)
    }

    /// The ids of the documents that have any of these values for a key, in order.
    pub fn find_ids<T: Document>(&self, key: Key<T>, values: impl IntoIterator<Item: Display>) -> Result<Vec<String>> {
        let values: Vec<String> = values.into_iter().map(storable).collect();
        self.flush_keys()?;
        self.query(|db| db.ids(T::KIND, key.name(), &values))
    }

    /// The documents that have any of these values for a key, ordered by id.
    pub fn find_any<T: Document>(&self, key: Key<T>, values: impl IntoIterator<Item: Display>) -> Result<Vec<T>> {
        self.matches(&self.bodies_of(T::KIND, self.find_ids(key, values)?)?)
    }

    /// The documents that have this value for a key, ordered by id.
    pub fn find<T: Document>(&self, key: Key<T>, value: impl Display) -> Result<Vec<T>> {
        let (key, value) = (key.name(), storable(value));
        if let Some(ids) = self.found.borrow().ids(T::KIND, key, &value) {
            return self.get_many(ids);
        }
        self.flush_keys()?;
        let bodies = self.bodies(T::KIND, |db| db.rows_with_key(T::KIND, key, &value))?;
        if self.access == Access::Write {
            self.found.borrow_mut().note(T::KIND, key, &value, bodies.keys().cloned().collect());
        }
        self.matches(&bodies)
    }

    /// How many documents have this value for a key.
    pub fn count<T: Document>(&self, key: Key<T>, value: impl Display) -> Result<usize> {
        self.flush_keys()?;
        Ok(self.query(|db| db.count(T::KIND, key.name(), &storable(value)))? as usize)
    }

    /// Stores a new document.
    pub fn insert<T: Document>(&self, document: &T) -> Result<()> {
        let (id, body, index) = (storable(document.id()), self.render(document)?, IndexRows::of(document));
        // Random, so that a document made again under an old id does not pass for its predecessor.
        let stamp = Stamp { version: fastrand::u32(..).into(), fingerprint: index.fingerprint() };
        self.change_document(T::KIND, |db, writes| db.insert(writes, (T::KIND, &id), stamp.version, &body, &index))?;
        self.found.borrow_mut().follow(T::KIND, &id, &IndexRows::default(), &index);
        self.record(T::KIND, id, stamp, Some(body));
        Ok(())
    }

    /// Replaces a document, if it differs from the stored one.
    pub fn update<T: Document>(&self, document: &T) -> Result<()> {
        let (id, body) = (storable(document.id()), self.render(document)?);
        let Some(old) = self.get::<T>(&id)? else { return self.change(|_| Err(Error::overtaken(T::KIND, &id))) };
        let seen = self.seen.borrow()[&(T::KIND, id.clone())].clone();
        if seen.current.as_ref() == Some(&body) {
            return Ok(());
        }
        let (old, new) = (IndexRows::of(&old), IndexRows::of(document));
        if !seen.earlier.is_empty() {
            self.flush_keys()?;
        }
        let stamp = self
            .change_document(T::KIND, |db, writes| db.rewrite(writes, (T::KIND, &id), seen.stamp, &body, &old, &new))?;
        if seen.held != Lock::Exclusive {
            self.exclude_shared_locks(T::KIND, &id)?;
        }
        self.follow(T::KIND, &id, &seen, &old, &new);
        self.record(T::KIND, id, stamp, Some(body));
        Ok(())
    }

    /// Inserts or replaces a document.
    pub fn put<T: Document>(&self, document: &T) -> Result<()> {
        // Looking again for one that was missed could find another transaction's, and overwrite it unread.
        let key = (T::KIND, storable(document.id()));
        let missed = self.missed.borrow().contains(&key) && !self.seen.borrow().contains_key(&key);
        if !missed && self.get::<T>(&key.1)?.is_some() { self.update(document) } else { self.insert(document) }
    }

    /// Deletes a document, if it exists, and frees its claims. No other document may refer to it.
    pub fn delete<T: Document>(&self, document: &T) -> Result<()> {
        let id = storable(document.id());
        let Some(old) = self.get::<T>(&id)? else { return Ok(()) };
        let seen = self.seen.borrow()[&(T::KIND, id.clone())].clone();
        if !seen.earlier.is_empty() {
            self.flush_keys()?;
        }
        if self.session.node.is_some() {
            self.change(|db| db.delete_index(T::KIND, &id))?;
        }
        self.change_document(T::KIND, |db, _| db.delete(T::KIND, &id, seen.stamp))?;
        self.follow(T::KIND, &id, &seen, &IndexRows::of(&old), &IndexRows::default());
        self.record(T::KIND, id, seen.stamp, None);
        Ok(())
    }

    /// From now on, writing a document fails the transaction. It can still read, take locks and fill the outbox.
    pub fn freeze_documents(&self) {
        self.frozen.set(true);
    }

    /// The id of the document that has claimed `value` in `space`.
    pub fn holder<T>(&self, space: &Space<T>, value: impl Display) -> Result<Option<String>> {
        self.query(|db| db.holder(&space.stored_name(), &storable(value)))
    }

    /// Every value claimed in `space`, in no particular order.
    pub fn claimed<T>(&self, space: &Space<T>) -> Result<Vec<String>> {
        self.query(|db| db.claimed(&space.stored_name(), None))
    }

    fn load<T: Document>(&self, id: impl Display, lock: Lock) -> Result<Option<T>> {
        let key = (T::KIND, storable(id));
        let lock = if self.access == Access::Read { Lock::None } else { lock };
        if !self.holds(&key, lock) {
            self.read_again(T::KIND, slice::from_ref(&key.1), lock)?;
        }
        if let Some(seen) = self.seen.borrow().get(&key) {
            return self.parse(&key.1, &seen.current);
        }
        self.missed.borrow_mut().insert(key);
        Ok(None)
    }

    /// The rows as this transaction goes by them. One that only reads does not keep them, for they may be many.
    fn bodies(&self, kind: &'static str, rows: impl FnOnce(&mut Connection) -> Result<Vec<Row>>) -> Result<Bodies> {
        let body = |row: Row| match self.access {
            Access::Read => (row.id.clone(), Some(row.body())),
            Access::Write => (row.id.clone(), self.remember(kind, row, Lock::None)),
        };
        Ok(self.query(rows)?.into_iter().map(body).collect())
    }

    /// Keeps the answers to earlier look-ups true to a write of a stored document, or forgets them.
    fn follow(&self, kind: &'static str, id: &str, seen: &Seen, old: &IndexRows, new: &IndexRows) {
        let mut found = self.found.borrow_mut();
        if seen.held == Lock::Exclusive && seen.stamp.fingerprint == old.fingerprint() {
            found.follow(kind, id, old, new);
        } else {
            found.forget();
        }
    }

    /// Notes a row that was read, and returns the body that this transaction goes by.
    fn remember(&self, kind: &'static str, row: Row, held: Lock) -> Option<Body> {
        let fresh = || {
            let body = Some(row.body());
            Seen { stamp: row.stamp(), original: body.clone(), current: body, parsed: None, earlier: Vec::new(), held }
        };
        self.seen.borrow_mut().entry((kind, row.id.clone())).or_insert_with(fresh).current.clone()
    }

    fn parse<T: Document>(&self, id: &str, body: &Option<Body>) -> Result<Option<T>> {
        let parsed = body.as_ref().map(|body| body.parse(id)).transpose();
        parsed.inspect_err(|error| self.unreadable.note(Kind::of::<T>(), error))
    }

    fn parse_each<T: Document>(&self, bodies: &Bodies) -> impl Iterator<Item = Result<T>> {
        bodies.iter().filter_map(|(id, body)| self.parse(id, body).transpose())
    }

    fn readable<T: Document>(&self, bodies: &Bodies) -> Result<Vec<T>> {
        self.parse_each(bodies).filter(|parsed| !matches!(parsed, Err(Error::Corrupt { .. }))).collect()
    }

    /// The result of a search.
    fn matches<T: Document>(&self, bodies: &Bodies) -> Result<Vec<T>> {
        if self.access == Access::Read { self.readable(bodies) } else { self.parse_each(bodies).collect() }
    }

    fn render<T: Document>(&self, document: &T) -> Result<Body> {
        if !T::UPGRADES.is_empty() && !self.kinds.iter().any(|kind| kind.name == T::KIND) {
            return Err(Error::Other(format!("{} has upgrades, but the store was opened without it", T::KIND)));
        }
        Body::of(document)
    }

    fn change_document<R>(
        &self,
        kind: &str,
        query: impl FnOnce(&mut Connection, &mut Writes) -> Result<R>,
    ) -> Result<R> {
        if self.frozen.get() {
            return self.query(|_| Err(Error::Other(format!("a {kind} was written after documents were frozen"))));
        }
        self.change(|db| query(db, &mut self.writes.borrow_mut()))
    }

    pub(crate) fn flush_keys(&self) -> Result<()> {
        self.query(|db| db.flush_keys(&mut self.writes.borrow_mut()))
    }

    pub(crate) fn change<R>(&self, query: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        self.has_written.set(true);
        self.unless_read_only(query)
    }

    fn unless_read_only<R>(&self, query: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        self.query(|db| match self.access {
            Access::Write => query(db),
            Access::Read => Err(Error::Other("a read-only transaction tried to write".into())),
        })
    }

    /// Runs a query. The first failure dooms the transaction, as it does in PostgreSQL.
    pub(crate) fn query<R>(&self, query: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        self.session.query(query)
    }
}
