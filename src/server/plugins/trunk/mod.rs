//! The `trunk` service plugin: a guest's port that carries other ports, each in a VLAN.

mod bindings;
mod documents;
mod objects;
mod routes;
mod rpc;
mod subports;
mod trunks;

use isospin_store::Kind;

use self::documents::{SubPort, Trunk};
use super::core::port_steps::BeforePortStore;
use crate::{
    server::framework::{Alias, Catalog, Hook, Notifier, Plugin, ServiceType, objects::ObjectType, quotas::Counted},
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<Trunk>(), Kind::of::<SubPort>()], register };

const ALIASES: &[Alias] = &[
    Alias("trunk", "Trunks and their subports"),
    Alias("trunk-details", "A parent port's trunk among its attributes"),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    let is_enabled = settings.server.service_plugins.contains(&ServicePlugin::Trunk);
    catalog.resource::<Trunk>().policy.declare_all(routes::RULES);
    catalog.extend(is_enabled, routes::PORTS);
    // Stored trunks keep their ports if the service is taken out of the settings.
    catalog.extend(true, routes::PORTS_IN_USE).add(BeforePortStore(bindings::check_owner));
    catalog.add(ObjectType::of::<Trunk>()).add(ObjectType::of::<SubPort>());
    if is_enabled {
        catalog.add(Hook { name: "subport bindings", run: bindings::follow_parents });
        catalog.add(Notifier(objects::push_changes));
        catalog.add(ServiceType("trunk")).add_all(ALIASES).add(Counted::of::<Trunk>(|quotas| quotas.quota_trunk));
        routes::add_routes(catalog);
        rpc::register(catalog);
    }
}
