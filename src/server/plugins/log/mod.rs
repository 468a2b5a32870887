//! The `log` service plugin: which ports' accepted and dropped packets the OVS agents write down.

mod document;
mod follow;
mod logs;
mod objects;
mod rpc;

use actix_web::http::Method;
use isospin_store::Kind;

use self::document::Log;
use crate::{
    server::framework::{Alias, Catalog, Hook, Notifier, Plugin, ServiceType, objects::ObjectType, quotas::Counted},
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<Log>()], register };

const ALIASES: &[Alias] = &[Alias("logging", "Logs of the packets that security groups accept and drop")];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<Log>().policy.declare_all(logs::RULES);
    if !settings.server.service_plugins.contains(&ServicePlugin::Log) {
        return;
    }
    catalog.add(ServiceType("LOGGING")).add_all(ALIASES).add(Counted::of::<Log>(|quotas| quotas.quota_log));
    catalog.collection::<Log>("log/logs").route(Method::GET, "log/loggable-resources", logs::list_types);
    catalog.add(Hook { name: "logs of deleted ports and groups", run: follow::deletions });
    catalog.add(ObjectType::of::<Log>()).add(Notifier(objects::push_changes));
    rpc::register(catalog);
}
