//! Deletes a log with the port or the group that it names.

use isospin_store::{Document, Key, Mark};

use super::document::Log;
use crate::{
    api::Result,
    server::{
        framework::Context,
        records::{Port, SecurityGroup},
    },
};

pub(super) fn deletions(cx: &Context, since: Mark) -> Result<()> {
    delete_with::<Port>(cx, since, Log::BY_TARGET_ID)?;
    delete_with::<SecurityGroup>(cx, since, Log::BY_RESOURCE_ID)
}

fn delete_with<T: Document>(cx: &Context, since: Mark, key: Key<Log>) -> Result<()> {
    let deleted = cx.changes_since::<T>(since)?.into_iter().filter(|change| change.after.is_none());
    let deleted = Vec::from_iter(deleted.filter_map(|change| Some(change.before?.id())));
    if deleted.is_empty() {
        return Ok(());
    }
    for id in cx.find_ids(key, deleted)? {
        if let Some(log) = cx.lock::<Log>(id)? {
            cx.delete(&log)?;
        }
    }
    Ok(())
}
