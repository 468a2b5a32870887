//! The `local_ip` service plugin: an address at which guests reach an associated port on their own host.

mod addresses;
mod associations;
mod documents;
mod follow;

use isospin_store::Kind;

use self::documents::{Association, LocalIp};
use crate::{
    server::framework::{Alias, Catalog, Hook, Plugin, ServiceType, objects::ObjectType, quotas::Counted},
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<LocalIp>(), Kind::of::<Association>()], register };

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<LocalIp>();
    catalog.policy.declare_all(associations::RULES);
    if settings.server.service_plugins.contains(&ServicePlugin::LocalIp) {
        catalog
            .add(ServiceType("LOCAL_IP"))
            .add(Alias("local_ip", "Addresses that are served on each guest's own host"));
        catalog.add(Counted::of::<LocalIp>(|quotas| quotas.quota_local_ip));
        catalog.collection::<LocalIp>("local_ips");
        associations::add_routes(catalog);
        catalog.add(Hook { name: "local IPs", run: follow::follow_ports }).add(ObjectType::of::<Association>());
    } else {
        catalog.add(ObjectType::none_of::<Association>());
    }
}
