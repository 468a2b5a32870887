//! The namespaces in which routers forward, whichever L3 agent has made them.

use std::collections::BTreeSet;

use anyhow::Result;
use isospin_model::RouterId;

use crate::host::{files, netns::Netns};

/// Every router has the first. A distributed one has the second too, where its gateway is.
const PREFIXES: [&str; 2] = ["qrouter-", "snat-"];

/// Those that the router may have on a host.
pub(super) fn of(router: RouterId) -> [String; 2] {
    PREFIXES.map(|prefix| format!("{prefix}{router}"))
}

pub(super) fn router_of(namespace: &str) -> Option<RouterId> {
    PREFIXES.iter().find_map(|prefix| namespace.strip_prefix(prefix))?.parse().ok()
}

pub(super) async fn on_host() -> Result<BTreeSet<String>> {
    files::blocking(|| Ok(Netns::list("").into_iter().filter(|name| router_of(name).is_some()).collect())).await
}

/// Whether distributed routers reach the outside straight from this host.
pub(super) async fn has_fip_namespace() -> Result<bool> {
    files::blocking(|| Ok(!Netns::list("fip-").is_empty())).await
}
