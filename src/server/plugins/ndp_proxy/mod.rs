//! The `ndp_proxy` service plugin: guests' IPv6 addresses that their router answers for on its external network.

mod documents;
mod follow;
mod objects;
mod proxies;
mod routers;

use isospin_store::Kind;

use self::documents::NdpProxy;
use super::l3;
use crate::{
    server::{
        framework::{Alias, Catalog, Hook, Plugin, ServiceType, objects::ObjectType, quotas::Counted},
        records::Agent,
    },
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<NdpProxy>()], register };

const ALIASES: &[Alias] = &[
    Alias("l3-ext-ndp-proxy", "Turning a router's NDP proxies on"),
    Alias("l3-ndp-proxy", "IPv6 addresses that routers publish by NDP proxy"),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    let is_enabled = l3::is_enabled(settings) && settings.server.service_plugins.contains(&ServicePlugin::NdpProxy);
    catalog.resource::<NdpProxy>().extend(is_enabled, routers::ROUTERS);
    catalog.add(ObjectType::of::<NdpProxy>()).add(ObjectType::of::<Agent>());
    if is_enabled {
        catalog.add(ServiceType("NDPPROXY")).add_all(ALIASES);
        catalog.add(Counted::of::<NdpProxy>(|quotas| quotas.quota_ndp_proxy));
        catalog.collection::<NdpProxy>("ndp_proxies");
        catalog.add(Hook { name: "NDP proxies", run: follow::follow_changes });
    }
}
