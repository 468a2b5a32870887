//! The notifications of requests that write, such as `port.create.start` and `port.create.end`.

use actix_web::http::Method;
use serde_json::{Value, json};

use super::{Object, Route, routes::segments_of};
use crate::{
    api::{Caller, Error, Reply, Request, Result},
    server::framework::{
        Catalog, Context,
        outbox::events::{NETWORK_SERVICE, emit},
    },
};

const LARGEST_REFUSED_BODY: usize = 8 << 10;

/// A collection whose POST, and whose members' PUT and DELETE, have notifications.
struct EventSource {
    pattern: Vec<String>,
    subject: Subject,
}

enum Subject {
    /// Gives the resource's name, unless the path names none.
    Resource(fn(&Request) -> Option<String>),
    /// The tags of a resource of this collection.
    Tags(&'static str),
}

impl Catalog {
    /// Gives notifications to a collection whose routes are added one by one.
    pub fn events(&mut self, path: &str, resource: fn(&Request) -> Option<String>) -> &mut Self {
        self.add(EventSource { pattern: segments_of(path), subject: Subject::Resource(resource) })
    }

    pub(super) fn tag_events(&mut self, path: &str, collection: &'static str) -> &mut Self {
        self.add(EventSource { pattern: segments_of(path), subject: Subject::Tags(collection) })
    }
}

/// A request that has a `.start` event and, if it succeeds, an `.end` event.
pub(crate) struct RequestEvents<'a> {
    route: &'a Route,
    request: &'a Request,
    /// The start of the events' type: a resource's name, or `tag`.
    resource: String,
    action: &'static str,
    /// The last segment of a member's path.
    member: Option<&'a String>,
    tags_of: Option<&'static str>,
}

impl<'a> RequestEvents<'a> {
    /// `None` for a request that has none, such as a member's action.
    pub fn of(catalog: &Catalog, route: &'a Route, request: &'a Request) -> Option<Self> {
        let (source, rest) = catalog.all::<EventSource>().iter().find_map(|source| {
            let rest = route.pattern.strip_prefix(&source.pattern[..])?;
            (rest.is_empty() || rest == ["{}"]).then_some((source, rest))
        })?;
        let member = request.params.last().filter(|_| !rest.is_empty());
        let (resource, tags_of) = match source.subject {
            Subject::Resource(name) => (name(request)?, None),
            Subject::Tags(collection) => ("tag".to_owned(), Some(collection)),
        };
        let action = match (&route.method, member) {
            (&Method::POST, _) => "create",
            (&Method::PUT, Some(_)) if tags_of.is_some() => "create",
            (&Method::PUT, _) => "update",
            (&Method::DELETE, Some(_)) => "delete",
            (&Method::DELETE, None) => "delete_all",
            _ => return None,
        };
        Some(Self { route, request, resource, action, member, tags_of })
    }

    /// Answers the request, and leaves both events in the outbox.
    pub fn answer(&self, cx: &Context) -> Result<Reply> {
        self.emit_start(cx, true)?;
        let (reply, payload) = if self.tags_of.is_some() {
            ((self.route.handler)(cx, self.request)?, self.start_payload(true))
        } else if self.route.method == Method::DELETE {
            let mut payload = self.start_payload(true);
            payload[&self.resource] = self.last_state(cx);
            ((self.route.handler)(cx, self.request)?, payload)
        } else {
            self.create_or_update(cx)?
        };
        emit(cx, NETWORK_SERVICE, &format!("{}.{}.end", self.resource, self.action), || payload)?;
        Ok(reply)
    }

    /// For a request that was refused. No quota bounds those, so a large body is left out.
    pub fn emit_lone_start(&self, cx: &Context) -> Result<()> {
        self.emit_start(cx, self.request.body.to_string().len() <= LARGEST_REFUSED_BODY)
    }

    fn emit_start(&self, cx: &Context, has_body: bool) -> Result<()> {
        emit(cx, NETWORK_SERVICE, &format!("{}.{}.start", self.resource, self.action), || self.start_payload(has_body))
    }

    /// Whether Neutron announces the start of a request that it refuses in this way. It checks the body and the quotas
    /// first, and for tags nearly everything.
    pub fn starts_despite(&self, error: &Error) -> bool {
        self.tags_of.is_none() && error.status < 500 && !["HTTPBadRequest", "OverQuota"].contains(&error.kind)
    }

    fn start_payload(&self, has_body: bool) -> Value {
        let Request { params, body, .. } = self.request;
        if let Some(collection) = self.tags_of {
            let mut payload = json!({"obj_resource": collection, "obj_resource_id": params.first()});
            if self.action != "delete_all" {
                payload["tags"] = self.member.map_or_else(|| body["tags"].clone(), |tag| json!([tag]));
            }
            return payload;
        }
        if self.route.method == Method::DELETE {
            return json!({format!("{}_id", self.resource): self.member});
        }
        // Handlers ignore other keys, so nothing has checked their size.
        let collection = self.route.pattern.last().map(|last| last.replace('-', "_"));
        let keys = [Some(self.resource.clone()), collection].into_iter().flatten().filter(|_| has_body);
        let mut payload = Object::from_iter(keys.filter_map(|key| Some((key.clone(), body.get(&key)?.clone()))));
        payload.extend(self.member.map(|id| ("id".to_owned(), json!(id))));
        payload.into()
    }

    /// What a GET of the same path shows, with the attributes that only an admin sees.
    fn last_state(&self, cx: &Context) -> Value {
        let is_show =
            |route: &&Route| route.method == Method::GET && !route.writes && route.pattern == self.route.pattern;
        let admin = Caller { project_id: cx.caller.project_id.clone(), ..Caller::system() };
        let mut cx = *cx;
        (cx.caller, cx.policy) = (&admin, None);
        let show = cx.catalog.all().iter().find(is_show);
        // If this fails, so does the deletion, unless it is of what cannot be shown.
        let shown = show.and_then(|route| (route.handler)(&cx, &self.without_query()).ok());
        let body = shown.and_then(|reply| serde_json::from_slice::<Object>(&reply.body).ok());
        body.and_then(|mut body| body.remove(&self.resource)).unwrap_or(json!({}))
    }

    /// The reply, and the event's payload. That is the reply's body before `fields` has left anything out.
    fn create_or_update(&self, cx: &Context) -> Result<(Reply, Value)> {
        let is_trimmed = self.request.query.iter().any(|(key, _)| key == "fields");
        let whole = is_trimmed.then(|| self.without_query());
        let reply = (self.route.handler)(cx, whole.as_ref().unwrap_or(self.request))?;
        let payload: Object = serde_json::from_slice(&reply.body).map_err(Error::internal)?;
        if !is_trimmed {
            return Ok((reply, payload.into()));
        }
        let (mut body, wants) = (payload.clone(), self.request.wants());
        for value in body.values_mut() {
            let views = match value {
                Value::Array(bulk) => &mut bulk[..],
                one => std::slice::from_mut(one),
            };
            for view in views.iter_mut().filter_map(Value::as_object_mut) {
                view.retain(|name, _| wants(name));
            }
        }
        Ok((Reply::json(reply.status, &body), payload.into()))
    }

    fn without_query(&self) -> Request {
        Request { query: Vec::new(), ..self.request.clone() }
    }
}
