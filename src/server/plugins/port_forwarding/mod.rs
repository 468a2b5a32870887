//! The `port_forwarding` service plugin.

mod follow;
mod forwardings;
mod quotas;
mod routes;

use isospin_store::Kind;

use super::l3::{self, BeforeRouterLocks, BeforeRouterUpdates};
use crate::{
    server::{
        framework::{
            Alias, Catalog, Plugin, ServiceType,
            objects::{self, ObjectType},
            policy::Who,
        },
        records::PortForwarding,
    },
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<PortForwarding>()], register };

const ALIASES: &[Alias] = &[
    Alias("expose-port-forwarding-in-fip", "A floating IP's port forwardings among its attributes"),
    Alias("floating-ip-port-forwarding", "Port forwarding"),
    Alias("floating-ip-port-forwarding-description", "Descriptions of port forwardings"),
    Alias("floating-ip-port-forwarding-detail", "Ids in a floating IP's port forwardings"),
    Alias("floating-ip-port-forwarding-port-ranges", "Forwarding ranges of ports"),
];

const RULES: &[(&str, Who)] = &[
    ("get_floatingip_port_forwarding", Who::ANYONE),
    ("create_floatingip_port_forwarding", Who::ADMIN_OR_OWNER),
    ("update_floatingip_port_forwarding", Who::ADMIN_OR_OWNER),
    ("delete_floatingip_port_forwarding", Who::ADMIN_OR_OWNER),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.policy.declare_all(RULES);
    catalog.add(ObjectType::of::<PortForwarding>());
    if !l3::is_enabled(settings) {
        return;
    }
    // Stored forwardings must not outlive their ports if the service is taken out of the settings.
    catalog.add(BeforeRouterLocks(follow::follow_ports));
    catalog.add(BeforeRouterUpdates(objects::push_each::<PortForwarding>));

    let is_enabled = settings.server.service_plugins.contains(&ServicePlugin::PortForwarding);
    catalog.extend(is_enabled, routes::FLOATING_IPS);
    if is_enabled {
        catalog.add(ServiceType("PORTFORWARDING")).add_all(ALIASES).add_all(quotas::QUOTAS);
        routes::add_routes(catalog);
    }
}
