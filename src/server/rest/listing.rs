//! Filters, sorting and pages.

use std::cmp::Ordering;

use serde_json::Value;

use super::{Object, Query, Resource, fetch, query::Direction, redact};
use crate::server::{Context, Error, Result};

/// How many documents are loaded at a time.
const BATCH: usize = 500;

/// Part of a list, each item with its id.
pub(crate) type Page<T> = Vec<(String, T)>;

/// Where an item stands in the order that a query asks for.
struct Place {
    keys: Vec<Value>,
    id: String,
}

/// The page that `query` asks for. `keep` turns each item, and what the caller may see of it, into what is returned.
pub(crate) fn select<R: Resource, T>(cx: &Context, query: &Query, keep: impl Fn(R, Object) -> T) -> Result<Page<T>> {
    let marker = match query.marker.as_ref().filter(|_| query.limit.is_some()) {
        Some(id) => Some(Place::of(query, &super::present(cx, &fetch::<R>(cx, id)?)?)),
        None => None,
    };
    let mut ids = candidates::<R>(cx, query)?;
    // In the order of ids, only the page itself has to be loaded.
    let enough = query.limit.filter(|_| query.sort.is_empty());
    if enough.is_some() {
        let beyond = if query.reverse { Ordering::Less } else { Ordering::Greater };
        ids.retain(|id| marker.as_ref().is_none_or(|marker| id.cmp(&marker.id) == beyond));
        if query.reverse {
            ids.reverse();
        }
    }
    let mut found = Vec::new();
    for ids in ids.chunks(enough.map_or(BATCH, |limit| limit.clamp(50, BATCH))) {
        for item in cx.get_many::<R>(ids)? {
            let standing = item.parties(cx)?.reading(cx.caller);
            if !R::POLICY.get.admits(standing) {
                continue;
            }
            // A filter must not give away what the caller may not see.
            let view = redact(cx, R::ATTRIBUTES, standing, item.view(cx)?);
            if query.matches(&view, &|name| item.filter_value(cx, name)) {
                found.push((Place::of(query, &view), keep(item, view)));
            }
        }
        if enough.is_some_and(|limit| found.len() >= limit) {
            break;
        }
    }
    Ok(cut(query, marker, found))
}

/// Like [`select`], for views that are not stored one by one.
pub(crate) fn page_of(query: &Query, views: Vec<Object>) -> Result<Page<Object>> {
    let marker = match query.marker.as_ref().filter(|_| query.limit.is_some()) {
        Some(id) => Some(
            (views.iter().map(|view| Place::of(query, view)).find(|place| place.id == *id))
                .ok_or_else(|| Error::not_found("NotFound", format!("The marker {id} could not be found.")))?,
        ),
        None => None,
    };
    let found = views.into_iter().filter(|view| query.matches(view, &|_| None));
    Ok(cut(query, marker, found.map(|view| (Place::of(query, &view), view)).collect()))
}

/// The ids, in order, of a superset of what matches.
fn candidates<R: Resource>(cx: &Context, query: &Query) -> Result<Vec<String>> {
    // Empty values are left out of indexes.
    let usable = |key: &&'static str| Some((*key, query.values(key).filter(|all| all.iter().all(|v| !v.is_empty()))?));
    let mut ids = if let Some(ids) = query.values("id") {
        ids.to_vec()
    } else if let Some(ids) = R::narrow(cx, query)? {
        ids
    } else if let Some((key, values)) = R::INDEXED.iter().find_map(usable) {
        cx.find_ids::<R>(key, values)?
    } else if cx.caller.is_global() {
        cx.all_ids::<R>()?
    } else {
        [cx.find_ids::<R>("project_id", [&cx.caller.project_id])?, R::foreign_ids(cx)?].concat()
    };
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

fn cut<T>(query: &Query, marker: Option<Place>, mut found: Vec<(Place, T)>) -> Page<T> {
    if let Some(marker) = marker {
        let beyond = if query.reverse { Ordering::Less } else { Ordering::Greater };
        found.retain(|(place, _)| place.compare(&marker, query) == beyond);
    }
    found.sort_by(|(left, _), (right, _)| left.compare(right, query));
    let limit = query.limit.unwrap_or(usize::MAX);
    let skipped = if query.reverse { found.len().saturating_sub(limit) } else { 0 };
    found.into_iter().skip(skipped).take(limit).map(|(place, item)| (place.id, item)).collect()
}

impl Place {
    fn of(query: &Query, view: &Object) -> Self {
        let id = view.get("id").or_else(|| view.get("network_id")).and_then(Value::as_str);
        Self {
            keys: query.sort.iter().map(|(key, _)| view.get(*key).cloned().unwrap_or_default()).collect(),
            id: id.unwrap_or_default().to_owned(),
        }
    }

    fn compare(&self, other: &Self, query: &Query) -> Ordering {
        let rank = |value: &Value| (!value.is_null(), value.as_bool(), value.as_i64());
        let mut orders = query.sort.iter().zip(self.keys.iter().zip(&other.keys)).map(|((_, direction), (a, b))| {
            let order = (rank(a), a.as_str()).cmp(&(rank(b), b.as_str()));
            if *direction == Direction::Descending { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or_else(|| self.id.cmp(&other.id))
    }
}
