//! Every query, free of generics so that each is compiled once.

use diesel::{dsl::SqlTypeOf, prelude::*, sql_types};

use crate::{
    Result,
    body::Body,
    connection::{Connection, on},
    prepared::{
        Bound::{Number, Text},
        Prepared, list,
    },
    schema::{claims, documents, keys, outbox},
};

/// Keeps statements well below every database's limit on bound values.
const CHUNK: usize = 500;
/// Keeps them below MariaDB's limit on packets, unless one row is larger.
const CHUNK_BYTES: usize = 1 << 20;

/// A document as it is stored.
#[derive(Queryable)]
pub(crate) struct Row {
    pub(crate) id: String,
    version: i64,
    format: i64,
    pub(crate) fingerprint: i64,
    json: String,
}

/// What a write must know of the row that it replaces.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// Rises with each write.
    pub(crate) version: i64,
    /// Of the index that is stored for the document; 0 if unknown.
    pub(crate) fingerprint: i64,
}

type Columns = (documents::id, documents::version, documents::format, documents::fingerprint, documents::json);

impl Row {
    pub(crate) const COLUMNS: Columns =
        (documents::id, documents::version, documents::format, documents::fingerprint, documents::json);

    pub(crate) fn body(&self) -> Body {
        Body { format: self.format, json: self.json.as_str().into() }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { version: self.version, fingerprint: self.fingerprint }
    }
}

/// A message that waits to be sent.
#[derive(Debug, Clone, PartialEq, Eq, Queryable)]
pub struct OutboxRow {
    /// Rises in the order in which rows were pushed.
    pub seq: i64,
    /// What was pushed.
    pub payload: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lock {
    None,
    Shared,
    Exclusive,
}

impl Connection {
    pub(crate) fn row(&mut self, kind: &str, id: &str, lock: Lock) -> Result<Option<Row>> {
        let query = documents::table.find((kind, id)).select(Row::COLUMNS);
        let mut rows: Vec<Row> = match (lock, self) {
            #[cfg(feature = "postgres")]
            (Lock::Shared, Self::Postgres(db)) => query.for_share().load(db),
            // MariaDB does not know `FOR SHARE`.
            #[cfg(feature = "mysql")]
            (Lock::Shared, Self::Mysql(db)) => {
                let sql = "SELECT id, version, format, fingerprint, json FROM isospin_documents \
                           WHERE kind = ? AND id = ? LOCK IN SHARE MODE";
                Prepared(sql, &[Text(kind), Text(id)]).selecting::<SqlTypeOf<Columns>>().load(db)
            }
            (Lock::Exclusive, this) => on!(this, |db| query.for_update().load(db), sqlite: query.load(db)),
            (_, this) => on!(this, |db| query.load(db)),
        }?;
        Ok(rows.pop())
    }

    pub(crate) fn rows(&mut self, kind: &str, ids: &[String]) -> Result<Vec<Row>> {
        self.rows_under(kind, ids, Lock::None)
    }

    /// Locks the rows in the order of `ids`, which must be sorted if there is a lock to take.
    pub(crate) fn rows_under(&mut self, kind: &str, ids: &[String], lock: Lock) -> Result<Vec<Row>> {
        // Unlike `IN`, this form stays prepared. It is also the only one with a shared lock.
        if ids.len() == 1 || lock == Lock::Shared {
            return ids.iter().filter_map(|id| self.row(kind, id, lock).transpose()).collect();
        }
        let mut rows = Vec::with_capacity(ids.len());
        for ids in ids.chunks(CHUNK) {
            let named = documents::table.filter(documents::kind.eq(kind)).filter(documents::id.eq_any(ids));
            let query = named.select(Row::COLUMNS);
            rows.extend(if lock == Lock::Exclusive {
                let query = query.order(documents::id);
                on!(&mut *self, |db| query.for_update().load::<Row>(db), sqlite: query.load::<Row>(db))?
            } else {
                on!(&mut *self, |db| query.load::<Row>(db))?
            });
        }
        Ok(rows)
    }

    /// The first rows whose id is `from` or greater, in order.
    pub(crate) fn rows_from(&mut self, kind: &str, from: &str, limit: i64) -> Result<Vec<Row>> {
        let query = documents::table.filter(documents::kind.eq(kind).and(documents::id.ge(from))).select(Row::COLUMNS);
        Ok(on!(self, |db| query.order(documents::id).limit(limit).load(db))?)
    }

    pub(crate) fn rows_with_key(&mut self, kind: &str, name: &str, value: &str) -> Result<Vec<Row>> {
        // PostgreSQL keeps the plan that it made while the tables were small, which may read every document of the kind.
        #[cfg(feature = "postgres")]
        if matches!(self, Self::Postgres(_)) {
            let ids = self.ids(kind, name, &[value.to_owned()])?;
            return self.rows(kind, &ids);
        }
        let owner = documents::kind.eq(keys::kind).and(documents::id.eq(keys::id));
        let keyed = keys::kind.eq(kind).and(keys::name.eq(name)).and(keys::value.eq(value));
        let query = keys::table.inner_join(documents::table.on(owner)).filter(keyed).select(Row::COLUMNS);
        Ok(on!(self, |db| query.load(db))?)
    }

    pub(crate) fn all_ids(&mut self, kind: &str) -> Result<Vec<String>> {
        let query = documents::table.filter(documents::kind.eq(kind)).select(documents::id).order(documents::id);
        Ok(on!(self, |db| query.load(db))?)
    }

    pub(crate) fn ids(&mut self, kind: &str, name: &str, values: &[String]) -> Result<Vec<String>> {
        let named = keys::table.filter(keys::kind.eq(kind)).filter(keys::name.eq(name)).select(keys::id);
        let mut ids = Vec::new();
        for values in values.chunks(CHUNK) {
            ids.extend(match values {
                [value] => on!(&mut *self, |db| named.filter(keys::value.eq(value)).load::<String>(db))?,
                _ => on!(&mut *self, |db| named.filter(keys::value.eq_any(values)).load::<String>(db))?,
            });
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    pub(crate) fn count(&mut self, kind: &str, name: &str, value: &str) -> Result<i64> {
        let query = keys::table.filter(keys::kind.eq(kind).and(keys::name.eq(name)).and(keys::value.eq(value))).count();
        Ok(on!(self, |db| query.get_result(db))?)
    }

    pub(crate) fn insert_rows<const COLUMNS: usize>(
        &mut self,
        into: &'static str,
        rows: &[[&str; COLUMNS]],
    ) -> Result<()> {
        let largest = rows.iter().map(|row| row.iter().map(|text| text.len()).sum::<usize>()).max().unwrap_or(0);
        for rows in rows.chunks((CHUNK_BYTES / largest.max(1)).clamp(1, CHUNK)) {
            let sql = format!("INSERT INTO {into} VALUES {}", list(&format!("({})", list("?", COLUMNS)), rows.len()));
            self.execute(Prepared(&sql, &Vec::from_iter(rows.as_flattened().iter().copied().map(Text))))?;
        }
        Ok(())
    }

    pub(crate) fn execute(&mut self, statement: Prepared) -> Result<usize> {
        Ok(on!(self, |db| statement.execute(db))?)
    }

    pub(crate) fn holder(&mut self, space: &str, value: &str) -> Result<Option<String>> {
        let query = claims::table.find((space, value)).select(claims::id);
        Ok(on!(self, |db| query.load(db))?.pop())
    }

    /// The claimed values of a space: all, or those `among` a few.
    pub(crate) fn claimed(&mut self, space: &str, among: Option<&[String]>) -> Result<Vec<String>> {
        let query = claims::table.filter(claims::space.eq(space)).select(claims::value);
        Ok(match among {
            Some(values) => on!(self, |db| query.filter(claims::value.eq_any(values)).load(db)),
            None => on!(self, |db| query.load(db)),
        }?)
    }

    pub(crate) fn lock_name(&mut self, name: &str) -> Result<()> {
        self.execute(Prepared(self.dialect().lock_name, &[Text(name)])).map(drop)
    }

    /// Galera overlooks a row that is locked and left as it was.
    pub(crate) fn lock_name_on_all_nodes(&mut self, name: &str) -> Result<()> {
        let sql = "INSERT INTO isospin_locks (name) VALUES (?) ON DUPLICATE KEY UPDATE turns = turns + 1";
        self.execute(Prepared(sql, &[Text(name)])).map(drop)
    }

    pub(crate) fn outbox_push(&mut self, messages: &[[String; 2]]) -> Result<()> {
        let rows: Vec<_> = messages.iter().map(|[queue, payload]| [queue.as_str(), payload]).collect();
        self.insert_rows("isospin_outbox (queue, payload)", &rows)
    }

    pub(crate) fn outbox_peek(&mut self, queue: &str, limit: i64) -> Result<Vec<OutboxRow>> {
        let waiting = outbox::table.filter(outbox::queue.eq(queue)).select((outbox::seq, outbox::payload));
        Ok(on!(self, |db| waiting.order(outbox::seq).limit(limit).load(db))?)
    }

    pub(crate) fn outbox_rows(&mut self, seqs: &[i64]) -> Result<Vec<OutboxRow>> {
        if seqs.is_empty() {
            return Ok(Vec::new());
        }
        let sql =
            format!("SELECT seq, payload FROM isospin_outbox WHERE seq IN ({}) ORDER BY seq", list("?", seqs.len()));
        let seqs = Vec::from_iter(seqs.iter().copied().map(Number));
        Ok(on!(self, |db| Prepared(&sql, &seqs).selecting::<(sql_types::BigInt, sql_types::Text)>().load(db))?)
    }

    pub(crate) fn outbox_len(&mut self, queue: &str) -> Result<i64> {
        Ok(on!(self, |db| outbox::table.filter(outbox::queue.eq(queue)).count().get_result(db))?)
    }

    pub(crate) fn outbox_remove(&mut self, seqs: &[i64]) -> Result<usize> {
        let mut removed = 0;
        for seqs in seqs.chunks(CHUNK) {
            let sql = format!("DELETE FROM isospin_outbox WHERE seq IN ({})", list("?", seqs.len()));
            removed += self.execute(Prepared(&sql, &Vec::from_iter(seqs.iter().copied().map(Number))))?;
        }
        Ok(removed)
    }
}
