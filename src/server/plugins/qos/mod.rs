//! Quality of service: policies, their rules, and their use by networks, ports, floating IPs and gateways.

mod attachments;
mod functions;
mod object;
mod policies;
mod quotas;
mod routers;
mod routes;

use isospin_store::Kind;

use super::{l3, ml2::PushBeforePorts, rbac::sharing::SharedType};
use crate::{
    server::{
        framework::{
            Alias, Catalog, Hook, Plugin, ServiceType,
            objects::{self, ObjectType},
            policy::Who,
        },
        records::QosPolicy,
    },
    settings::{ExtensionDriver, ServicePlugin, Settings},
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<QosPolicy>()], register };

const ALIASES: &[Alias] = &[
    Alias("qos", "Quality of service"),
    Alias("qos-bw-limit-direction", "Bandwidth limits in both directions"),
    Alias("qos-bw-minimum-ingress", "Minimum bandwidths in both directions"),
    Alias("qos-default", "A default QoS policy for each project"),
    Alias("qos-port-network-policy", "The network's QoS policy on its ports"),
    Alias("qos-pps", "Packet rate limits"),
    Alias("qos-pps-minimum", "Minimum packet rates"),
    Alias("qos-pps-minimum-rule-alias", "Minimum packet rate rules by their id alone"),
    Alias("qos-rule-type-details", "The parameters of each QoS rule type"),
    Alias("qos-rule-type-filter", "Listing all QoS rule types"),
    Alias("qos-rules-alias", "QoS rules by their id alone"),
];

const RULES: &[(&str, Who)] = &[("get_rule_type", Who::ADMIN)];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<QosPolicy>();
    catalog.policy.declare_all(RULES);
    routes::declare_rules(&mut catalog.policy);

    // What is stored stays in effect if the service is taken out of the settings.
    catalog.add(ObjectType::of::<QosPolicy>()).extend(true, attachments::DEFAULT_POLICY);
    if settings.ml2.extension_drivers.contains(&ExtensionDriver::Qos) {
        catalog.add(Hook { name: "QoS", run: attachments::follow_networks });
    }

    let is_enabled = settings.server.service_plugins.contains(&ServicePlugin::Qos);
    catalog.extend(is_enabled, attachments::NETWORKS).extend(is_enabled, attachments::PORTS);
    catalog.extend(is_enabled, routers::FLOATING_IPS).extend(is_enabled, routers::GATEWAYS);
    if is_enabled && l3::is_enabled(settings) {
        catalog.add_all(routers::ALIASES);
    }
    if is_enabled {
        catalog.add(ServiceType("QOS")).add_all(ALIASES).add_all(quotas::QUOTAS).add(SharedType::of::<QosPolicy>());
        routes::add_routes(catalog);
        if functions::is_enabled(settings) {
            catalog.add(Hook { name: "QoS of virtual functions", run: functions::check });
        }
        catalog.add(PushBeforePorts(|cx, changes| objects::push_changes(cx, &changes.of::<QosPolicy>()?)));
    }
}
