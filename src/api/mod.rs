//! HTTP and authentication. It knows no resource: requests go to a [`Service`].

mod auth;
mod caller;
mod cors;
mod error;
mod exchange;
mod healthcheck;
mod http;
pub(crate) mod ironic;
pub(crate) mod keystone;
pub(crate) mod nova;
mod remote_checks;
mod service;
mod share;
mod tls;

pub(crate) use caller::{Caller, Identity, Privileges};
pub(crate) use error::{Error, Result, bad, no_such_path};
pub(crate) use exchange::{Reply, Request};
pub(crate) use http::{check, serve};
pub(crate) use remote_checks::{RemoteCheck, RemoteChecks};
pub(crate) use service::{RouteId, Service};
