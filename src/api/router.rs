//! Matches a method and a path to a handler.

use actix_web::http::Method;

use super::{
    collection,
    exchange::{Reply, Request},
    tags,
};
use crate::server::{Caller, Context, Error, Result, Server, quotas, records::Record, rest::Resource};

/// Runs inside the request's one transaction, and may run again if that loses a race.
pub(super) type Handler = fn(&Context, &Request) -> Result<Reply>;

#[derive(Default)]
pub(super) struct Router {
    routes: Vec<Route>,
}

#[derive(Clone)]
pub(super) struct Route {
    pub method: Method,
    /// Below `/v2.0`; `{}` matches any one segment.
    pub pattern: Vec<String>,
    pub(super) handler: Handler,
    pub writes: bool,
}

impl Route {
    /// Answers a request in one transaction. This blocks.
    pub fn run(&self, server: &Server, caller: &Caller, request: &Request) -> Result<Reply> {
        if !self.writes {
            return self.read(server, caller, request);
        }
        server.write(caller, |cx| (self.handler)(cx, request).and_then(|reply| quotas::enforce(cx).map(|()| reply)))
    }

    /// Like [`run`](Self::run), but fails if the handler writes.
    pub fn read(&self, server: &Server, caller: &Caller, request: &Request) -> Result<Reply> {
        server.read(caller, |cx| (self.handler)(cx, request))
    }
}

impl Router {
    /// Adds a route, or replaces the one with the same method and pattern. Only GET is read-only.
    pub fn add(&mut self, method: Method, pattern: &str, handler: Handler) -> &mut Self {
        let pattern: Vec<String> = pattern.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect();
        self.routes.retain(|route| route.method != method || route.pattern != pattern);
        self.routes.push(Route { writes: method != Method::GET, method, pattern, handler });
        self
    }

    /// Adds a GET that has to write.
    pub fn add_writing_get(&mut self, pattern: &str, handler: Handler) -> &mut Self {
        self.add(Method::GET, pattern, handler).routes.last_mut().into_iter().for_each(|route| route.writes = true);
        self
    }

    /// List, create, show, update and delete.
    pub fn collection<R: Resource>(&mut self, path: &str) -> &mut Self {
        let member = format!("{path}/{{}}");
        self.add(Method::GET, path, collection::list::<R>)
            .add(Method::POST, path, collection::create::<R>)
            .add(Method::GET, &member, collection::show::<R>)
            .add(Method::PUT, &member, collection::update::<R>)
            .add(Method::DELETE, &member, collection::delete::<R>)
    }

    /// A collection whose members have tags.
    pub fn tagged<R: Resource + Record>(&mut self, path: &str) -> &mut Self {
        self.collection::<R>(path).tags::<R>(path)
    }

    pub fn tags<R: Resource + Record>(&mut self, path: &str) -> &mut Self {
        let (all, one) = (format!("{path}/{{}}/tags"), format!("{path}/{{}}/tags/{{}}"));
        self.add(Method::GET, &all, tags::list::<R>)
            .add(Method::PUT, &all, tags::replace::<R>)
            .add(Method::POST, &all, tags::extend::<R>)
            .add(Method::DELETE, &all, tags::clear::<R>)
            .add(Method::GET, &one, tags::check::<R>)
            .add(Method::PUT, &one, tags::add::<R>)
            .add(Method::DELETE, &one, tags::remove::<R>)
    }

    #[cfg(test)]
    pub fn patterns(&self) -> impl Iterator<Item = (&Method, String)> {
        self.routes.iter().map(|route| (&route.method, route.pattern.join("/")))
    }

    #[cfg(test)]
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The first route that fits, and what stood for each `{}`.
    pub fn find(&self, method: &Method, segments: &[String]) -> Result<(&Route, Vec<String>)> {
        let fits = |route: &&Route| {
            route.pattern.len() == segments.len()
                && route.pattern.iter().zip(segments).all(|(part, segment)| part == "{}" || part == segment)
        };
        let mut fitting = self.routes.iter().filter(fits).peekable();
        fitting.peek().ok_or_else(no_such_path)?;
        let route = fitting
            .find(|route| route.method == method)
            .ok_or_else(|| Error::new(405, "HTTPMethodNotAllowed", format!("{method} is not allowed here.")))?;
        let params = route.pattern.iter().zip(segments).filter(|(part, _)| *part == "{}");
        Ok((route, params.map(|(_, segment)| segment.clone()).collect()))
    }
}

pub(super) fn no_such_path() -> Error {
    Error::not_found("HTTPNotFound", "The resource could not be found.")
}
