//! HTTP: routes, query conventions, authentication and policy.

mod actions;
mod agents;
mod auth;
mod availability;
mod bindings;
mod collection;
mod discovery;
mod exchange;
#[cfg(test)]
mod generated;
mod healthcheck;
mod http;
#[cfg(test)]
mod isolation_tests;
pub(crate) mod keystone;
pub(crate) mod nova;
mod qos;
mod quotas;
mod rbac;
mod router;
mod routers;
mod routes;
mod share;
mod tags;
mod tls;
mod topology;

pub(crate) use http::{check, serve};
