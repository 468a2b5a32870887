//! Brings every document to its kind's format, or refuses a database that a newer release has upgraded.
//!
//! `isospin_formats` has a row for each kind that is past format 1. `format` is raised first, and from then on no older
//! server can add a document of the kind. The documents follow in small transactions, each with its index, and then
//! `finished` is raised. So an upgrade that was cut short goes on at the next start.

use diesel::prelude::*;

use crate::{
    Error, Kind, Result, Store, Tx,
    connection::{Connection, on},
    queries::Row,
    schema::{documents, formats},
};

const BATCH: i64 = 200;
/// Servers that start together take turns.
const LOCK: &str = "upgrade";

#[derive(Queryable)]
pub(crate) struct Recorded {
    kind: String,
    format: i64,
    finished: i64,
}

/// The kinds that need an upgrade. Fails if the database has a newer format of any.
pub(crate) fn behind(db: &mut Connection, kinds: &[Kind]) -> Result<Vec<Kind>> {
    let recorded: Vec<Recorded> = on!(db, |db| formats::table.load(db))?;
    let mut behind = Vec::new();
    for kind in kinds {
        let row = recorded.iter().find(|row| row.kind == kind.name);
        let (format, finished) = row.map_or((1, 1), |row| (row.format, row.finished));
        if format > kind.format {
            return Err(Error::newer_format(kind.name, format, kind.format));
        }
        if finished < kind.format {
            behind.push(*kind);
        }
    }
    Ok(behind)
}

pub(crate) fn upgrade(store: &Store, kinds: &[Kind]) -> Result<()> {
    if store.read(|tx| tx.query(|db| behind(db, kinds)))?.is_empty() {
        return Ok(());
    }
    let pending = store.write(|tx| {
        tx.lock_name(LOCK)?;
        tx.change(|db| {
            let pending = behind(db, kinds)?;
            pending.iter().try_for_each(|kind| db.raise_format(kind))?;
            Ok(pending)
        })
    })?;
    store.wait_for_writers()?;
    for kind in pending {
        tracing::info!(kind.name, kind.format, "upgrading stored documents");
        let mut after = Some(String::new());
        while let Some(id) = after {
            after = store.write(|tx| upgrade_batch(tx, kind, &id))?;
        }
        store.write(|tx| tx.change(|db| db.finish_format(&kind)))?;
    }
    Ok(())
}

/// Answers with the last id that it looked at. An unreadable document keeps its format, and its index with its claims.
fn upgrade_batch(tx: &Tx, kind: Kind, after: &str) -> Result<Option<String>> {
    tx.lock_name(LOCK)?;
    let rows = tx.query(|db| db.rows_below_format(&kind, after))?;
    for row in &rows {
        match (kind.refresh)(&row.id, &row.body()) {
            Ok((body, index)) => {
                let writes = &mut tx.writes.borrow_mut();
                tx.change(|db| db.rewrite(writes, (kind.name, &row.id), row.stamp(), &body, &index, &index))?;
            }
            Err(error) => tx.unreadable.note(kind, &error),
        }
    }
    Ok(rows.last().map(|row| row.id.clone()))
}

/// Reads every document, and describes each that is unreadable or whose stored index is not the one that it declares.
pub(crate) fn audit(db: &mut Connection, kinds: &[Kind]) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for kind in kinds {
        let mut from = String::new();
        loop {
            let rows = db.rows_from(kind.name, &from, BATCH)?;
            for row in &rows {
                let (name, id) = (kind.name, &row.id);
                match (kind.refresh)(id, &row.body()) {
                    Err(error) => problems.push(error.to_string()),
                    Ok((_, index)) if index.fingerprint() == row.fingerprint => {}
                    Ok((_, index)) if index == db.stored_index(name, id)? => {}
                    Ok(_) => {
                        problems.push(format!("stored {name} {id} has other keys, claims or references than it needs"))
                    }
                }
            }
            let Some(last) = rows.last() else { break };
            from = format!("{}\u{1}", last.id);
        }
    }
    Ok(problems)
}

impl Connection {
    fn raise_format(&mut self, kind: &Kind) -> Result<()> {
        let raised = diesel::update(formats::table.find(kind.name)).set(formats::format.eq(kind.format));
        if on!(&mut *self, |db| raised.execute(db))? == 0 {
            let row = (formats::kind.eq(kind.name), formats::format.eq(kind.format), formats::finished.eq(1));
            on!(self, |db| diesel::insert_into(formats::table).values(row).execute(db))?;
        }
        Ok(())
    }

    fn finish_format(&mut self, kind: &Kind) -> Result<()> {
        let row = formats::table.find(kind.name).filter(formats::format.eq(kind.format));
        on!(self, |db| diesel::update(row).set(formats::finished.eq(kind.format)).execute(db))?;
        Ok(())
    }

    fn rows_below_format(&mut self, kind: &Kind, after: &str) -> Result<Vec<Row>> {
        let later = documents::table.filter(documents::kind.eq(kind.name).and(documents::id.gt(after)));
        let query = later.filter(documents::format.lt(kind.format)).select(Row::COLUMNS);
        Ok(on!(self, |db| query.order(documents::id).limit(BATCH).load(db))?)
    }
}
