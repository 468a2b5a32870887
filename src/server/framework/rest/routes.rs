//! Matches a method and a path to a handler.

use actix_web::http::Method;

use super::{Resource, collection, tags};
use crate::{
    api::{Error, Reply, Request, Result, RouteId, no_such_path},
    server::framework::{Catalog, Context, Record},
};

/// Runs inside the request's one transaction, and may run again if that loses a race.
type Handler = fn(&Context, &Request) -> Result<Reply>;

/// No two in a catalog have the same method and pattern.
pub(crate) struct Route {
    pub method: Method,
    /// Below `/v2.0`; `{}` matches any one segment.
    pub pattern: Vec<String>,
    pub handler: Handler,
    pub writes: bool,
}

impl Catalog {
    /// Adds a route, or replaces the one with the same method and pattern. Only GET is read-only.
    pub fn route(&mut self, method: Method, pattern: &str, handler: Handler) -> &mut Self {
        self.put_route(Route { writes: method != Method::GET, method, pattern: segments_of(pattern), handler })
    }

    /// Adds a GET that has to write.
    pub fn writing_get(&mut self, pattern: &str, handler: Handler) -> &mut Self {
        self.put_route(Route { writes: true, method: Method::GET, pattern: segments_of(pattern), handler })
    }

    fn put_route(&mut self, route: Route) -> &mut Self {
        self.list_mut::<Route>().retain(|other| other.method != route.method || other.pattern != route.pattern);
        self.add(route)
    }

    /// List, create, show, update and delete.
    pub fn collection<R: Resource>(&mut self, path: &str) -> &mut Self {
        let member = format!("{path}/{{}}");
        self.route(Method::GET, path, collection::list::<R>)
            .route(Method::POST, path, collection::create::<R>)
            .route(Method::GET, &member, collection::show::<R>)
            .route(Method::PUT, &member, collection::update::<R>)
            .route(Method::DELETE, &member, collection::delete::<R>)
            .events(path, |_| Some(R::KIND.to_owned()))
    }

    /// A collection whose members have tags.
    pub fn tagged<R: Resource + Record>(&mut self, path: &str) -> &mut Self {
        self.collection::<R>(path).tags::<R>(path)
    }

    pub fn tags<R: Resource + Record>(&mut self, path: &str) -> &mut Self {
        let (all, one) = (format!("{path}/{{}}/tags"), format!("{path}/{{}}/tags/{{}}"));
        self.route(Method::GET, &all, tags::list::<R>)
            .route(Method::PUT, &all, tags::replace::<R>)
            .route(Method::POST, &all, tags::extend::<R>)
            .route(Method::DELETE, &all, tags::clear::<R>)
            .route(Method::GET, &one, tags::check::<R>)
            .route(Method::PUT, &one, tags::add::<R>)
            .route(Method::DELETE, &one, tags::remove::<R>)
            .tag_events(&all, R::COLLECTION)
    }
}

pub(super) fn segments_of(pattern: &str) -> Vec<String> {
    pattern.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// The first route that fits, and what stood for each `{}`.
pub(crate) fn find_route(routes: &[Route], method: &Method, segments: &[String]) -> Result<(RouteId, Vec<String>)> {
    let fits = |route: &Route| {
        route.pattern.len() == segments.len()
            && route.pattern.iter().zip(segments).all(|(part, segment)| part == "{}" || part == segment)
    };
    match routes.iter().position(|route| route.method == method && fits(route)) {
        Some(position) => {
            let params = routes[position].pattern.iter().zip(segments).filter(|(part, _)| *part == "{}");
            Ok((RouteId(position), params.map(|(_, segment)| segment.clone()).collect()))
        }
        None if routes.iter().any(fits) => {
            Err(Error::new(405, "HTTPMethodNotAllowed", format!("{method} is not allowed here.")))
        }
        None => Err(no_such_path()),
    }
}
