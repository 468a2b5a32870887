//! The names of the L3 agent's namespaces.

use isospin_model::{NetworkId, RouterId};

pub(crate) const NAMESPACE_PREFIX: &str = "qrouter-";
pub(super) const SNAT_PREFIX: &str = "snat-";
pub(super) const FIP_PREFIX: &str = "fip-";
pub(crate) const NAMESPACE_PREFIXES: [&str; 3] = [NAMESPACE_PREFIX, SNAT_PREFIX, FIP_PREFIX];

pub(super) fn snat_name(router: RouterId) -> String {
    format!("{SNAT_PREFIX}{router}")
}

pub(super) fn fip_name(network: NetworkId) -> String {
    format!("{FIP_PREFIX}{network}")
}
