//! A request and its reply, free of the HTTP library.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::server::{
    Context, Error, Result,
    rest::{self, Attributes, Object, Page, Query},
};

pub(super) struct Request {
    /// How the client reaches the API, up to but without `/v2.0`.
    pub base_url: String,
    pub path: String,
    /// What stood in the path for each `{}` of the route.
    pub params: Vec<String>,
    pub query: Vec<(String, String)>,
    /// Null if there was none.
    pub body: Value,
    /// The revision that `If-Match` asks for.
    pub if_match: Option<u64>,
}

pub(super) struct Reply {
    pub status: u16,
    /// JSON, or nothing.
    pub body: Vec<u8>,
}

impl Request {
    /// What the body holds under its one key.
    pub fn unwrapped(&self, key: &str) -> Result<&Value> {
        self.body.get(key).ok_or_else(|| Error::malformed(format!("Unable to find '{key}' in request body")))
    }

    pub fn list_query(&self, cx: &Context, attributes: Attributes) -> Result<Query> {
        Ok(Query::parse(cx, attributes, &self.query)?.capped(cx.settings.server.pagination_max_limit.0))
    }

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

    pub fn check_revision(&self, current: u64) -> Result<()> {
        match self.if_match {
            Some(wanted) if wanted != current => Err(Error::new(
                412,
                "RevisionNumberConstraintFailed",
                format!("Constrained to {wanted}, but current revision is {current}"),
            )),
            _ => Ok(()),
        }
    }

    /// Answers a list request from views that are not stored one by one.
    pub fn listing(&self, cx: &Context, collection: &str, attributes: Attributes, views: Vec<Object>) -> Result<Reply> {
        let query = self.list_query(cx, attributes)?;
        let item = self.items();
        let page = rest::page_of(&query, views)?.into_iter().map(|(id, view)| (id, item(view)));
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

impl Reply {
    pub const NO_CONTENT: Self = Self { status: 204, body: Vec::new() };

    pub fn json(status: u16, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => Self { status, body },
            Err(error) => Error::internal(error).into(),
        }
    }

    /// `value` under one key.
    pub fn wrapped(status: u16, key: &str, value: impl Serialize) -> Self {
        Self::json(status, &BTreeMap::from([(key, value)]))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        // The cause of a failure is for the operator, who finds it in the log under the request's id.
        let message = match error.status {
            500 => "Request Failed: internal server error while processing your request.",
            503 => "The service is unavailable; try again later.",
            _ => &error.message,
        };
        Self::wrapped(error.status, "NeutronError", json!({"type": error.kind, "message": message, "detail": ""}))
    }
}
