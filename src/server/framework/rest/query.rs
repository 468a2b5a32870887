//! The query string of a list request.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDateTime};
use serde_json::Value;

use super::{Attribute, Kind, Object, Test};
use crate::api::{Error, Result};

const TAG_FILTERS: [&str; 4] = ["tags", "tags-any", "not-tags", "not-tags-any"];

#[derive(Default)]
pub struct Query {
    filters: BTreeMap<&'static str, Filter>,
    /// One for each of `filters`.
    tests: Vec<(&'static str, Test)>,
    tag_filters: BTreeMap<&'static str, BTreeSet<String>>,
    changed_since: Option<String>,
    pub(super) sort: Vec<(&'static str, Direction)>,
    pub limit: Option<usize>,
    pub(super) marker: Option<String>,
    pub reverse: bool,
}

struct Filter {
    attribute: &'static Attribute,
    /// In canonical spelling; any one may match.
    values: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Ascending,
    Descending,
}

impl Query {
    pub fn parse(attributes: &[&'static [Attribute]], pairs: &[(String, String)]) -> Result<Self> {
        Self::read(attributes, pairs, true)
    }

    /// Unless it `validates` filters, any attribute is one, and one that names no attribute is ignored.
    pub(super) fn read(
        attributes: &[&'static [Attribute]],
        pairs: &[(String, String)],
        validates: bool,
    ) -> Result<Self> {
        let declared = |name: &str| Attribute::named(attributes, name);
        let mut query = Self::default();
        let (mut keys, mut directions, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in pairs {
            match key.as_str() {
                "fields" | "verbose" => {}
                "limit" => query.limit = Some(limit(value)?).filter(|&limit| limit > 0),
                "marker" => query.marker = Some(value.clone()),
                "page_reverse" => query.reverse = value.eq_ignore_ascii_case("true"),
                "sort_key" => keys.push(
                    declared(value)
                        .filter(|attribute| attribute.sortable)
                        .ok_or_else(|| Error::malformed(format!("['{value}'] is invalid attribute for sort_keys")))?
                        .name,
                ),
                "sort_dir" => directions.push(direction(value)?),
                "changed_since" if declared("updated_at").is_some() => query.changed_since = Some(instant(value)?),
                _ if declared("tags").is_some() && TAG_FILTERS.contains(&key.as_str()) => {
                    let name = TAG_FILTERS.into_iter().find(|name| name == key).unwrap_or_default();
                    query.tag_filters.entry(name).or_default().extend(value.split(',').map(str::to_owned));
                }
                _ => {
                    let alias = if key == "tenant_id" { declared("project_id") } else { None };
                    match alias.or_else(|| declared(key)).filter(|attribute| attribute.filterable || !validates) {
                        Some(attribute) => query.add_filter(attribute, value)?,
                        None => unknown.push(key),
                    }
                }
            }
        }
        if validates && !unknown.is_empty() {
            return Err(Error::malformed(format!("{unknown:?} is invalid attribute for filtering").replace('"', "'")));
        }
        if keys.len() != directions.len() {
            return Err(Error::malformed("The number of sort_keys and sort_dirs must be same"));
        }
        // A key that is repeated decides nothing.
        let mut seen = BTreeSet::new();
        query.sort = keys.into_iter().zip(directions).filter(|(key, _)| seen.insert(*key)).collect();
        for (name, filter) in &query.filters {
            query.tests.push((name, filter.attribute.matcher.unwrap_or(any_of)(&filter.values)?));
        }
        Ok(query)
    }

    fn add_filter(&mut self, attribute: &'static Attribute, text: &str) -> Result<()> {
        let value = match (attribute.kind.read(&text.into()), attribute.kind) {
            (Ok(Value::String(canonical)), _) => canonical,
            (Ok(canonical @ (Value::Bool(_) | Value::Number(_))), _) => canonical.to_string(),
            (Err(reason), Kind::Bool) => return Err(Error::invalid(reason)),
            // Clients try a name as an id, and expect an empty list.
            _ => text.to_owned(),
        };
        self.filters.entry(attribute.name).or_insert(Filter { attribute, values: Vec::new() }).values.push(value);
        Ok(())
    }

    /// Keeps pages within `largest` items.
    pub fn capped(mut self, largest: Option<usize>) -> Self {
        self.limit = self.limit.into_iter().chain(largest).min();
        self
    }

    /// The values asked for in the filter on one attribute.
    pub fn values(&self, attribute: &str) -> Option<&[String]> {
        self.filters.get(attribute).map(|filter| filter.values.as_slice())
    }

    /// Whether `view` passes every filter. `instead` may supply the value to compare for an attribute.
    pub fn matches(&self, view: &Object, instead: &dyn Fn(&str) -> Option<Value>) -> bool {
        let field = |name: &str| view.get(name).unwrap_or(&Value::Null);
        let own_tags = || field("tags").as_array().into_iter().flatten().filter_map(Value::as_str);
        self.tests.iter().all(|(name, test)| test(instead(name).as_ref().unwrap_or(field(name))))
            && self.tag_filters.iter().all(|(name, tags)| {
                let matching = own_tags().filter(|&tag| tags.contains(tag)).count();
                let found = if name.ends_with("-any") { matching > 0 } else { matching == tags.len() };
                found != name.starts_with("not-")
            })
            && self.changed_since.as_deref().is_none_or(|since| field("updated_at").as_str() >= Some(since))
    }
}

fn any_of(values: &[String]) -> Result<Test> {
    let wanted = values.iter().cloned().collect();
    Ok(Box::new(move |value| equals(value, &wanted)))
}

fn equals(value: &Value, wanted: &BTreeSet<String>) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| equals(item, wanted)),
        Value::String(text) => wanted.contains(text),
        Value::Null => wanted.contains(""),
        other => wanted.contains(&other.to_string()),
    }
}

fn limit(text: &str) -> Result<usize> {
    let refusal = format!("Bad limit request: Limit must be an integer 0 or greater and not '{text}'.");
    text.parse().map_err(|_| Error::bad_request("BadRequest", refusal))
}

fn direction(text: &str) -> Result<Direction> {
    match text {
        "asc" => Ok(Direction::Ascending),
        "desc" => Ok(Direction::Descending),
        _ => Err(Error::malformed(format!("'{text}' is invalid value for sort_dirs, valid value is 'asc' and 'desc'"))),
    }
}

/// A time in the form that views use, which sorts as text.
fn instant(text: &str) -> Result<String> {
    let time =
        DateTime::parse_from_rfc3339(text).map(|time| time.naive_utc()).or_else(|_| text.parse::<NaiveDateTime>());
    time.map(|time| time.format("%Y-%m-%dT%H:%M:%SZ").to_string())
        .map_err(|_| Error::invalid(format!("changed_since must be like 2030-01-31T23:59:59Z, not '{text}'")))
}
