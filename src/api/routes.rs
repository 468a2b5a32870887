//! Every path below `/v2.0`.

use actix_web::http::Method;

use super::{actions, agents, availability, bindings, discovery, qos, quotas, rbac, router::Router, routers};
use crate::{
    server::{
        extensions::Feature,
        records::{
            AddressGroup, AddressScope, Network, Port, QosPolicy, SecurityGroup, SecurityGroupRule, SegmentDetails,
            Subnet, SubnetPool,
        },
    },
    settings::Settings,
};

pub(super) fn table(settings: &Settings) -> Router {
    let mut router = Router::default();
    router.add(Method::GET, "", discovery::resources);
    router.add(Method::GET, "extensions", discovery::extensions);
    router.add(Method::GET, "extensions/{}", discovery::extension);
    router.add(Method::GET, "service-providers", discovery::service_providers);

    router.tagged::<Network>("networks").tagged::<Subnet>("subnets").tagged::<Port>("ports");
    router.tagged::<SubnetPool>("subnetpools").collection::<AddressScope>("address-scopes");
    router.add(Method::PUT, "subnetpools/{}/add_prefixes", actions::add_prefixes);
    router.add(Method::PUT, "subnetpools/{}/remove_prefixes", actions::remove_prefixes);
    router.add(Method::GET, "network-ip-availabilities", availability::list);
    router.add(Method::GET, "network-ip-availabilities/{}", availability::show);
    if Feature::Segments.is_on(settings) {
        router.collection::<SegmentDetails>("segments");
    }
    if Feature::SecurityGroups.is_on(settings) {
        router.tagged::<SecurityGroup>("security-groups");
        router.add_writing_get("security-groups", actions::list_security_groups);
        router.collection::<SecurityGroupRule>("security-group-rules").collection::<AddressGroup>("address-groups");
        router.add(Method::PUT, "address-groups/{}", actions::update_address_group);
        router.add(Method::PUT, "address-groups/{}/add_addresses", actions::add_addresses);
        router.add(Method::PUT, "address-groups/{}/remove_addresses", actions::remove_addresses);
    }
    if Feature::Qos.is_on(settings) {
        router.tagged::<QosPolicy>("qos/policies").tags::<QosPolicy>("policies");
        qos::add_routes(&mut router);
    }
    agents::add_routes(&mut router);
    bindings::add_routes(&mut router);
    routers::add_routes(&mut router, settings);
    quotas::add_routes(&mut router);
    rbac::add_routes(&mut router);
    router
}
