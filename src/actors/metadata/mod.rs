//! Guests' metadata, in two halves that meet at a Unix socket and can each be stock's.
//!
//! A [`proxy`] listens in a network's or router's namespace and adds where a request came from. The [`listener`] of
//! the metadata role finds the port that this means, and asks Nova in its name.

mod http;
mod limits;
pub(crate) mod listener;
mod lookup;
mod nova;
pub(crate) mod proxy;

use hyper::header::HeaderName;
use isospin_model::{NetworkId, RouterId};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const NETWORK_ID: HeaderName = HeaderName::from_static("x-neutron-network-id");
const ROUTER_ID: HeaderName = HeaderName::from_static("x-neutron-router-id");

/// Where a guest's address is unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Network(NetworkId),
    Router(RouterId),
}
