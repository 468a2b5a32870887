//! Writes documents together with their keys, claims and references.

use std::collections::HashSet;

use diesel::prelude::*;

use crate::{
    Error, IndexRows, Result,
    body::Body,
    connection::{Connection, on},
    prepared::{
        Bound::{Number, Text},
        Prepared,
    },
    queries::{Lock, Stamp},
    schema::{claims, documents, keys, links},
};

/// What a transaction's writes of documents have in common.
#[derive(Default)]
pub(crate) struct Writes {
    /// Kind, id, name and value of the keys that are not in the database yet. A key cannot be refused, so those of many
    /// documents share a statement.
    keys: Vec<[String; 4]>,
    /// The kinds of which a document has been inserted. An upgrade that has begun since waits for this transaction.
    inserted: HashSet<String>,
}

impl Connection {
    pub(crate) fn insert(
        &mut self,
        writes: &mut Writes,
        (kind, id): (&str, &str),
        version: i64,
        body: &Body,
        index: &IndexRows,
    ) -> Result<()> {
        let (format, fingerprint) = (Number(body.format), Number(index.fingerprint()));
        let values = [Text(kind), Text(id), Number(version), format, fingerprint, Text(&body.json), Text(kind), format];
        let statement = if writes.inserted.insert(kind.to_owned()) {
            Prepared(self.dialect().insert_document, &values)
        } else {
            let sql = "INSERT INTO isospin_documents (kind, id, version, format, fingerprint, json) \
                       VALUES (?, ?, ?, ?, ?, ?)";
            Prepared(sql, &values[..6])
        };
        if self.execute(statement)? == 0 {
            return Err(Error::Superseded(format!("its {kind} documents have a format past {}", body.format)));
        }
        self.reindex(writes, kind, id, &IndexRows::default(), index)
    }

    /// Due before a look-up by key, a second write of a document, and the commit.
    pub(crate) fn flush_keys(&mut self, writes: &mut Writes) -> Result<()> {
        let keys = std::mem::take(&mut writes.keys);
        let rows = Vec::from_iter(keys.iter().map(|key| key.each_ref().map(String::as_str)));
        self.insert_rows("isospin_keys (kind, id, name, value)", &rows)
    }

    /// Replaces a document that is still as it was `seen`. `old` and `new` are what the running code declares for the
    /// two versions; another release may have stored something else than `old`, which the fingerprint tells.
    pub(crate) fn rewrite(
        &mut self,
        writes: &mut Writes,
        (kind, id): (&str, &str),
        seen: Stamp,
        body: &Body,
        old: &IndexRows,
        new: &IndexRows,
    ) -> Result<Stamp> {
        let repair = if old.fingerprint() == seen.fingerprint {
            None
        } else {
            let stored = self.stored_index(kind, id)?;
            let attainable = self.attainable(kind, id, &stored, old, new)?;
            Some((stored, attainable))
        };
        let (old, new) = repair.as_ref().map_or((old, new), |(stored, attainable)| (stored, attainable));
        let stamp = Stamp { version: seen.version + 1, fingerprint: new.fingerprint() };
        let sql = "UPDATE isospin_documents SET version = ?, format = ?, fingerprint = ?, json = ? \
                   WHERE kind = ? AND id = ? AND version = ?";
        let set = [Number(stamp.version), Number(body.format), Number(stamp.fingerprint), Text(&body.json)];
        let values = [&set[..], &[Text(kind), Text(id), Number(seen.version)]].concat();
        if self.execute(Prepared(sql, &values))? != 1 {
            return Err(Error::overtaken(kind, id));
        }
        self.reindex(writes, kind, id, old, new)?;
        Ok(stamp)
    }

    /// Deletes a document that is still as it was `seen`. The database deletes its index.
    pub(crate) fn delete(&mut self, kind: &str, id: &str, seen: Stamp) -> Result<()> {
        let unchanged = documents::table.find((kind, id)).filter(documents::version.eq(seen.version));
        match on!(self, |db| diesel::delete(unchanged).execute(db))? {
            1 => Ok(()),
            _ => Err(Error::overtaken(kind, id)),
        }
    }

    /// For Galera, whose nodes apply a commit alongside others unless it names the same rows. A cascade may not.
    pub(crate) fn delete_index(&mut self, kind: &str, id: &str) -> Result<()> {
        for table in ["links", "claims", "keys", "shared_locks"] {
            let sql = format!("DELETE FROM isospin_{table} WHERE kind = ? AND id = ?");
            self.execute(Prepared(&sql, &[Text(kind), Text(id)]))?;
        }
        Ok(())
    }

    pub(crate) fn stored_index(&mut self, kind: &str, id: &str) -> Result<IndexRows> {
        macro_rules! stored {
            ($table:ident, $first:ident, $second:ident) => {{
                let owned = $table::table.filter($table::kind.eq(kind).and($table::id.eq(id)));
                let query = owned.select(($table::$first, $table::$second));
                on!(&mut *self, |db| query.load::<(String, String)>(db))?.into_iter().collect()
            }};
        }
        Ok(IndexRows {
            keys: stored!(keys, name, value),
            claims: stored!(claims, space, value),
            links: stored!(links, target_kind, target_id),
        })
    }

    /// `new`, less the claims and references that a release has added and the old document cannot have: two old
    /// documents may have the same value, or name one that is gone. They must stay usable until somebody resolves that.
    fn attainable(
        &mut self,
        kind: &str,
        id: &str,
        stored: &IndexRows,
        old: &IndexRows,
        new: &IndexRows,
    ) -> Result<IndexRows> {
        let mut attainable = new.clone();
        for claim @ (space, value) in old.claims.difference(&stored.claims) {
            if let Some(holder) = self.holder(space, value)?
                && attainable.claims.remove(claim)
            {
                tracing::warn!("{kind} {id} cannot claim {value:?} in {space:?}, which {holder} has");
            }
        }
        for link @ (target_kind, target) in old.links.difference(&stored.links) {
            if self.row(target_kind, target, Lock::None)?.is_none() && attainable.links.remove(link) {
                tracing::warn!("{kind} {id} refers to {target_kind} {target}, which does not exist");
            }
        }
        Ok(attainable)
    }

    /// Writes the difference between two indexes of a document.
    fn reindex(&mut self, writes: &mut Writes, kind: &str, id: &str, old: &IndexRows, new: &IndexRows) -> Result<()> {
        /// Deletes the rows that are gone, and gives those to add.
        macro_rules! prune {
            ($table:ident, $first:ident, $second:ident) => {{
                for (first, second) in old.$table.difference(&new.$table) {
                    let owned = $table::table.filter($table::kind.eq(kind).and($table::id.eq(id)));
                    let row = owned.filter($table::$first.eq(first).and($table::$second.eq(second)));
                    on!(&mut *self, |db| diesel::delete(row).execute(db))?;
                }
                Vec::from_iter(new.$table.difference(&old.$table).map(|(first, second)| [kind, id, first, second]))
            }};
        }
        let links = prune!(links, target_kind, target_id);
        self.insert_rows("isospin_links (kind, id, target_kind, target_id)", &links)?;
        let claims = prune!(claims, space, value);
        self.insert_rows("isospin_claims (kind, id, space, value)", &claims)?;
        writes.keys.extend(prune!(keys, name, value).into_iter().map(|key| key.map(str::to_owned)));
        Ok(())
    }
}
