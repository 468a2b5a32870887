//! The `conntrack_helper` service plugin: the kernel's helpers for protocols such as FTP, on a router's ports.

mod documents;
mod helpers;
mod routes;

use isospin_store::Kind;

use self::documents::ConntrackHelper;
use super::l3::{self, BeforeRouterUpdates};
use crate::{
    server::framework::{
        Alias, Catalog, Plugin, ServiceType,
        objects::{self, ObjectType},
        policy::Who,
    },
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<ConntrackHelper>()], register };

const ALIASES: &[Alias] = &[
    Alias("expose-l3-conntrack-helper", "A router's conntrack helpers among its attributes"),
    Alias("l3-conntrack-helper", "Conntrack helpers on routers"),
];

const RULES: &[(&str, Who)] = &[
    ("get_router_conntrack_helper", Who::ANYONE),
    ("create_router_conntrack_helper", Who::ADMIN_OR_OWNER),
    ("update_router_conntrack_helper", Who::ADMIN_OR_OWNER),
    ("delete_router_conntrack_helper", Who::ADMIN_OR_OWNER),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.policy.declare_all(RULES);
    // A stock agent with the extension pulls them whatever the server's settings are.
    catalog.add(ObjectType::of::<ConntrackHelper>());
    // Stored helpers go with their router, also if the service has been taken out of the settings.
    catalog.extend(true, helpers::DELETION);

    let is_enabled =
        l3::is_enabled(settings) && settings.server.service_plugins.contains(&ServicePlugin::ConntrackHelper);
    catalog.extend(is_enabled, routes::ROUTERS);
    if is_enabled {
        catalog.add(ServiceType("CONNTRACKHELPER")).add_all(ALIASES).add(helpers::QUOTA);
        catalog.add(BeforeRouterUpdates(objects::push_each::<ConntrackHelper>));
        routes::add_routes(catalog);
    }
}
