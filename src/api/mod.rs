//! HTTP: routes, query conventions, authentication and policy.

mod auth;
mod collection;
mod discovery;
mod exchange;
mod http;
mod router;
mod routes;
mod tags;

pub(crate) use http::serve;
