//! Filters, sorting and pages.

use std::{cmp::Ordering, collections::BTreeSet};

use isospin_store::Key;
use serde_json::Value;

use super::{
    Object, Query, Resource,
    query::Direction,
    resource::{fetch, present, present_if_visible, reaches_all},
};
use crate::{
    api::{Error, Result},
    server::framework::{Context, Meta},
};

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
        Some(id) => Some(Place::of(query, &present(cx, &fetch::<R>(cx, id)?)?)),
        None => None,
    };
    // In the order of ids, only the page itself has to be loaded.
    let enough = query.limit.filter(|_| query.sort.is_empty());
    let start = marker.as_ref().filter(|_| enough.is_some()).map(|marker| marker.id.as_str());
    let mut source = Source::of::<R>(cx, query, start)?;
    let mut found = Vec::new();
    while let Some(items) = source.next::<R>(cx, enough.map_or(BATCH, |limit| limit.clamp(50, BATCH)))? {
        for item in items {
            // A filter must not give away what the caller may not see.
            let Some(view) = Error::unless_unreadable(present_if_visible(cx, &item))?.flatten() else { continue };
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

/// What is left to read of a superset of what matches.
enum Source {
    Ids(std::vec::IntoIter<String>),
    EverythingFrom(String),
}

impl Source {
    /// Begins beyond the id `start`, in the direction of the query.
    fn of<R: Resource>(cx: &Context, query: &Query, start: Option<&str>) -> Result<Self> {
        let mut ids = match candidates::<R>(cx, query)? {
            Some(ids) => ids,
            None if query.reverse => cx.all_ids::<R>()?,
            None => return Ok(start.map_or(Self::EverythingFrom(String::new()), Self::after)),
        };
        let beyond = if query.reverse { Ordering::Less } else { Ordering::Greater };
        ids.retain(|id| start.is_none_or(|start| id.as_str().cmp(start) == beyond));
        if query.reverse {
            ids.reverse();
        }
        Ok(Self::Ids(ids.into_iter()))
    }

    fn after(id: &str) -> Self {
        Self::EverythingFrom(format!("{id}\u{1}"))
    }

    fn next<R: Resource>(&mut self, cx: &Context, count: usize) -> Result<Option<Vec<R>>> {
        match self {
            Self::Ids(ids) if ids.len() == 0 => Ok(None),
            Self::Ids(ids) => Ok(Some(cx.get_readable(ids.take(count))?)),
            Self::EverythingFrom(id) => {
                let items = cx.scan::<R>(id, count)?;
                *self = items.get(count - 1).map_or(Self::Ids(Default::default()), |last| Self::after(&last.id()));
                Ok(Some(items))
            }
        }
    }
}

/// The ids, in order, that an index leaves. `None` if every document must be looked at.
fn candidates<R: Resource>(cx: &Context, query: &Query) -> Result<Option<Vec<String>>> {
    // Empty values are left out of indexes.
    let usable = |key: &Key<R>| Some((*key, query.values(key.name()).filter(|all| all.iter().all(|v| !v.is_empty()))?));
    let mut ids = if let Some(ids) = query.values("id") {
        ids.to_vec()
    } else if let Some(ids) = R::narrow(cx, query)? {
        ids
    } else if let Some((key, values)) = R::INDEXED.iter().find_map(usable) {
        cx.find_ids(key, values)?
    } else if reaches_all::<R>(cx) {
        return Ok(None);
    } else {
        return Ok(Some(visible_ids::<R>(cx)?.into_iter().collect()));
    };
    // Other projects may have any number with the same name or address.
    if ids.len() > BATCH && !reaches_all::<R>(cx) {
        let visible = visible_ids::<R>(cx)?;
        ids.retain(|id| visible.contains(id));
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(Some(ids))
}

/// The ids of all that a caller who is not global may be able to see.
fn visible_ids<R: Resource>(cx: &Context) -> Result<BTreeSet<String>> {
    Ok(cx.find_ids(Meta::by_project::<R>(), [&cx.caller.project_id])?.into_iter().chain(R::foreign_ids(cx)?).collect())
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
        let id =
            ["id", "network_id", "fixed_port_id"].into_iter().find_map(|name| view.get(name)).and_then(Value::as_str);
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
