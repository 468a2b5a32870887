//! The one list of plugins.

use std::sync::LazyLock;

use isospin_store::Kind;

use super::{
    framework::{
        Catalog, Plugin,
        policy::{self, Files, Review},
    },
    plugins,
};
use crate::settings::{Role, Settings};

/// A plugin imports only those above it. Entries of one type, such as notifiers, take effect in this order.
const PLUGINS: &[Plugin] = &[
    plugins::agents::PLUGIN,
    plugins::quotas::PLUGIN,
    plugins::rbac::PLUGIN,
    plugins::core::PLUGIN,
    plugins::nova::PLUGIN,
    plugins::ironic::PLUGIN,
    plugins::ml2::PLUGIN,
    plugins::port_security::PLUGIN,
    plugins::security_groups::PLUGIN,
    plugins::dhcp::PLUGIN,
    plugins::l3::PLUGIN,
    plugins::auto_allocate::PLUGIN,
    plugins::dns::PLUGIN,
    plugins::qos::PLUGIN,
    plugins::port_forwarding::PLUGIN,
    plugins::conntrack_helper::PLUGIN,
    plugins::ndp_proxy::PLUGIN,
    plugins::segments::PLUGIN,
    plugins::trunk::PLUGIN,
    plugins::metering::PLUGIN,
    plugins::log::PLUGIN,
    plugins::local_ip::PLUGIN,
];

/// What the plugins register under these settings.
pub(crate) fn catalog(settings: &Settings) -> Catalog {
    let mut catalog = Catalog::default();
    for plugin in PLUGINS {
        (plugin.register)(&mut catalog, settings);
    }
    catalog
}

/// Reads the policy files as a server would at its start, and adds what is wrong with them to the settings' report.
pub(crate) fn review_policy(settings: &mut Settings) -> Review {
    if !settings.has_role(Role::Server) {
        return Review::default();
    }
    let mut review = policy::review(&catalog(settings).policy, settings, &Files::read(settings));
    settings.report.ignored.append(&mut review.ignored);
    settings.report.problems.append(&mut review.problems);
    review
}

/// The kinds of document that the server upgrades at its start, and that `doctor` reads.
pub(crate) fn kinds() -> &'static [Kind] {
    static KINDS: LazyLock<Vec<Kind>> =
        LazyLock::new(|| PLUGINS.iter().flat_map(|plugin| plugin.kinds).copied().collect());
    &KINDS
}
