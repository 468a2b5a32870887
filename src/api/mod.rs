//! HTTP: routes, query conventions, authentication and policy.

mod auth;
mod collection;
mod discovery;
mod exchange;
mod http;
pub(crate) mod keystone;
mod quotas;
mod rbac;
mod router;
mod routes;
mod tags;
mod tls;

pub(crate) use http::{check, serve};
