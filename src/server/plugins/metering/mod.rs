//! The `metering` service plugin: labels whose rules say which of routers' outside traffic is counted.

mod casts;
mod documents;
mod labels;
mod rpc;
mod rules;

use isospin_store::Kind;

use self::documents::{MeteringLabel, MeteringLabelRule};
use crate::{
    server::framework::{Alias, Catalog, Notifier, Plugin, ServiceType, quotas::Counted},
    settings::{ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin =
    Plugin { kinds: &[Kind::of::<MeteringLabel>(), Kind::of::<MeteringLabelRule>()], register };

const ALIASES: &[Alias] = &[
    Alias("metering", "Labels that count routers' traffic"),
    Alias("metering_source_and_destination_fields", "Source and destination prefixes in labels' rules"),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<MeteringLabel>().resource::<MeteringLabelRule>();
    if !settings.server.service_plugins.contains(&ServicePlugin::Metering) {
        return;
    }
    catalog.add(ServiceType("METERING")).add_all(ALIASES);
    catalog.add(Counted::of::<MeteringLabel>(|quotas| quotas.quota_metering_label));
    catalog.add(Counted::of::<MeteringLabelRule>(|quotas| quotas.quota_metering_label_rule));
    catalog.collection::<MeteringLabel>("metering/metering-labels");
    catalog.collection::<MeteringLabelRule>("metering/metering-label-rules");
    catalog.add(Notifier(casts::follow_routers)).add(Notifier(casts::follow_labels));
    rpc::register(catalog);
}
