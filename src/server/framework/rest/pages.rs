//! Shapes an answer to its request: the fields that were asked for, and a page with links to those around it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{json, value::RawValue};

use super::{Attribute, Object, Page, Query, listing};
use crate::{
    api::{Reply, Request, Result},
    server::framework::Context,
};

impl Request {
    /// Whether the `fields` parameters, if there are any, ask for an attribute.
    pub fn wants(&self) -> impl Fn(&str) -> bool {
        let fields = self.query.iter().filter(|(key, value)| key == "fields" && !value.is_empty());
        let fields: BTreeSet<&str> = fields.map(|(_, field)| field.as_str()).collect();
        move |attribute| fields.is_empty() || fields.contains(attribute)
    }

    pub fn trimmed(&self, mut view: Object) -> Object {
        let wants = self.wants();
        view.retain(|name, _| wants(name));
        view
    }

    /// Turns views into the items of a list, in a form that takes little memory.
    pub fn items(&self) -> impl Fn(Object) -> Box<RawValue> {
        let wants = self.wants();
        move |mut view| {
            view.retain(|name, _| wants(name));
            serde_json::value::to_raw_value(&view).unwrap_or_default()
        }
    }

    pub fn list_query(&self, cx: &Context, attributes: &[&'static [Attribute]]) -> Result<Query> {
        let options = &cx.settings.server;
        Ok(Query::read(attributes, &self.query, options.filter_validation)?.capped(options.pagination_max_limit.0))
    }

    /// Answers a list request from views that are not stored one by one.
    pub fn listing(
        &self,
        cx: &Context,
        collection: &str,
        attributes: &[&'static [Attribute]],
        views: Vec<Object>,
    ) -> Result<Reply> {
        let query = self.list_query(cx, attributes)?;
        let item = self.items();
        let page = listing::page_of(&query, views)?.into_iter().map(|(id, view)| (id, item(view)));
        Ok(self.page(collection, &query, page.collect()))
    }

    /// A page, with links to those around it.
    pub fn page(&self, collection: &str, query: &Query, page: Page<Box<RawValue>>) -> Reply {
        let mut links = Vec::new();
        if let Some(limit) = query.limit {
            let full = page.len() >= limit;
            if full || query.reverse {
                links.push(self.link("next", page.last().map(|(id, _)| id), false));
            }
            if full || !query.reverse {
                links.push(self.link("previous", page.first().map(|(id, _)| id), true));
            }
        }
        let mut body = BTreeMap::from([(collection.to_owned(), page.into_iter().map(|(_, item)| item).collect())]);
        if !links.is_empty() {
            body.insert(format!("{collection}_links"), links);
        }
        Reply::json(200, &body)
    }

    fn link(&self, rel: &str, marker: Option<&String>, reverse: bool) -> Box<RawValue> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.query.iter().filter(|(key, _)| key != "marker" && key != "page_reverse"));
        query.extend_pairs(marker.map(|id| ("marker", id))).extend_pairs(reverse.then_some(("page_reverse", "True")));
        let link = json!({"rel": rel, "href": format!("{}{}?{}", self.base_url, self.path, query.finish())});
        serde_json::value::to_raw_value(&link).unwrap_or_default()
    }
}
