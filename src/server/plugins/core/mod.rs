//! Networks, subnets, ports, subnet pools and address scopes, and the addresses that they hand out.

mod address_scopes;
mod availability;
mod dhcp_options;
mod discovery;
pub(crate) mod ipam;
mod network_objects;
mod networks;
mod port_object;
pub(crate) mod port_steps;
pub(crate) mod ports;
mod quotas;
mod routes;
pub(crate) mod rpc;
mod shared;
mod subnet_pools;
mod subnets;

use isospin_store::Kind;

use super::rbac::sharing::SharedType;
use crate::{
    server::{
        framework::{Alias, Catalog, Plugin, ServiceType, objects::ObjectType, policy::Who},
        records::{AddressScope, Network, Port, SegmentDetails, Subnet, SubnetPool},
    },
    settings::Settings,
};

pub(crate) const PLUGIN: Plugin = Plugin {
    kinds: &[
        Kind::of::<AddressScope>(),
        Kind::of::<Network>(),
        Kind::of::<Port>(),
        Kind::of::<SegmentDetails>(),
        Kind::of::<Subnet>(),
        Kind::of::<SubnetPool>(),
    ],
    register,
};

const ALIASES: &[Alias] = &[
    Alias("address-scope", "Address scopes"),
    Alias("default-subnetpools", "A default subnet pool for each IP version"),
    Alias("empty-string-filtering", "Filtering by an empty value"),
    Alias("external-net", "External networks"),
    Alias("extra_dhcp_opt", "Extra DHCP options on ports"),
    Alias("ip-substring-filtering", "Filtering ports by part of an address"),
    Alias("net-mtu", "The MTU of a network"),
    Alias("net-mtu-writable", "Setting the MTU of a network"),
    Alias("network-ip-availability", "Counts of used and total addresses"),
    Alias("network-ip-availability-details", "Counts of addresses inside and outside allocation pools"),
    Alias("pagination", "Pagination"),
    Alias("port-mac-address-regenerate", "A new random MAC for a port"),
    Alias("project-id", "project_id beside tenant_id"),
    Alias("rbac-address-scope", "Sharing address scopes with chosen projects"),
    Alias("rbac-subnetpool", "Sharing subnet pools with chosen projects"),
    Alias("revision-if-match", "If-Match on revision numbers"),
    Alias("service-type", "Service providers"),
    Alias("sorting", "Sorting"),
    Alias("standard-attr-description", "Descriptions"),
    Alias("standard-attr-revisions", "Revision numbers"),
    Alias("standard-attr-tag", "Tags"),
    Alias("standard-attr-timestamp", "Times of creation and change"),
    Alias("subnet-external-network", "router:external on subnets"),
    Alias("subnet-service-types", "Subnets reserved for some device owners"),
    Alias("subnet_allocation", "Subnet pools"),
    Alias("subnetpool-prefix-ops", "Adding and removing a subnet pool's prefixes"),
    Alias("tag-creation", "Adding several tags at once"),
    Alias("tag-ports-during-bulk-creation", "Tags in requests that create ports"),
];

const RULES: &[(&str, Who)] = &[
    ("add_prefixes", Who::ADMIN_OR_OWNER),
    ("remove_prefixes", Who::ADMIN_OR_OWNER),
    ("create_port:device_id", ports::NETWORK_OWNER),
    ("update_port:device_id", ports::NETWORK_OWNER),
    ("get_service_provider", Who::ANYONE),
    ("get_network_ip_availability", Who::ADMIN_OR_SERVICE),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog
        .resource::<Network>()
        .resource::<Subnet>()
        .resource::<Port>()
        .resource::<SubnetPool>()
        .resource::<AddressScope>();
    catalog.policy.declare_all(RULES);
    catalog.add(ServiceType("CORE")).add_all(ALIASES).add_all(quotas::QUOTAS);
    if settings.server.filter_validation {
        catalog.add(Alias("filter-validation", "Refusal of unknown filters"));
    }
    catalog.add(SharedType::of::<Network>()).add(SharedType::of::<AddressScope>()).add(SharedType::of::<SubnetPool>());
    catalog.add(ObjectType::of::<Network>()).add(ObjectType::of::<Subnet>()).add(ObjectType::of::<Port>());
    routes::add_routes(catalog);
    rpc::register(catalog);
}
