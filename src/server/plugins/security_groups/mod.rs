//! Security groups, their rules, address groups and allowed address pairs.

mod address_groups;
mod groups;
mod membership;
mod notifications;
mod quotas;
mod routes;
mod rpc;
mod rules;
mod shared;
mod versioned;

use isospin_store::Kind;
pub(crate) use rpc::rule_terms;

use super::{ml2::PushBeforePorts, rbac::sharing::SharedType};
use crate::{
    msgs::topics,
    server::{
        framework::{Alias, Catalog, Notifier, Plugin, objects::ObjectType, policy::Who, rpc::RpcMethods},
        records::{AddressGroup, SecurityGroup, SecurityGroupRule},
    },
    settings::Settings,
};

pub(crate) const PLUGIN: Plugin = Plugin {
    kinds: &[Kind::of::<AddressGroup>(), Kind::of::<SecurityGroup>(), Kind::of::<SecurityGroupRule>()],
    register,
};

const ALIASES: &[Alias] = &[
    Alias("aap-reject-multicast", "Refusal of multicast address pairs"),
    Alias("address-group", "Address groups"),
    Alias("allowed-address-pairs", "Allowed address pairs"),
    Alias("port-security-groups-filtering", "Filtering ports by security group"),
    Alias("rbac-address-group", "Sharing address groups with chosen projects"),
    Alias("rbac-security-groups", "Sharing security groups with chosen projects"),
    Alias("security-group", "Security groups"),
    Alias("security-groups-normalized-cidr", "The normalized prefix of a rule"),
    Alias("security-groups-remote-address-group", "Rules that name an address group"),
    Alias("security-groups-rules-belongs-to-default-sg", "Whether a rule is in a default group"),
    Alias("security-groups-shared-filtering", "Filtering security groups by shared"),
    Alias("stateful-security-group", "Stateless security groups"),
];

const RULES: &[(&str, Who)] = &[("add_addresses", Who::ADMIN_OR_OWNER), ("remove_addresses", Who::ADMIN_OR_OWNER)];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<SecurityGroup>().resource::<SecurityGroupRule>().resource::<AddressGroup>();
    catalog.policy.declare_all(RULES);

    // Agents ask for groups whatever the server's settings are, and ports keep the groups that they have.
    catalog
        .add(ObjectType::of::<SecurityGroup>())
        .add(ObjectType::of::<SecurityGroupRule>())
        .add(ObjectType::of::<AddressGroup>());
    catalog.add(RpcMethods(topics::PLUGIN, rpc::add_methods));
    catalog
        .add(PushBeforePorts(notifications::push_objects))
        .add(Notifier(notifications::notify))
        .add(notifications::RENEWER);

    let is_enabled = settings.securitygroup.enable_security_group;
    catalog.extend(is_enabled, groups::NETWORKS).extend(is_enabled, membership::PORTS);
    if is_enabled {
        catalog.add_all(ALIASES).add_all(quotas::QUOTAS);
        catalog.add(SharedType::of::<SecurityGroup>()).add(SharedType::of::<AddressGroup>());
        routes::add_routes(catalog);
    }
}
