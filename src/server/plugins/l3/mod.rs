//! The `router` service plugin: plain, distributed and HA routers, and floating IPs.

mod agent_gateways;
mod attachments;
mod casts;
mod dvr_macs;
mod dvr_rpc;
pub(crate) mod floating_ips;
mod follow;
mod gateway;
mod ha;
mod host_bindings;
pub(crate) mod interfaces;
mod kinds;
mod neighbours;
mod placement;
mod quotas;
mod replicas;
mod routers;
mod routes;
mod rpc;
mod scheduler;
mod segments;
mod snat_ports;

use isospin_store::Kind;

use super::agents::scheduling;
use crate::{
    msgs::{dvr::DvrMac, topics},
    server::{
        framework::{Alias, Catalog, Hook, Notifier, PeriodicJob, Plugin, ServiceType, policy::Who, rpc::RpcMethods},
        records::{DvrHostBinding, FloatingIp, Replica, Router},
    },
    settings::{ServicePlugin, Settings},
};

pub(crate) use follow::{BeforeRouterLocks, BeforeRouterUpdates};

pub(crate) const PLUGIN: Plugin = Plugin {
    kinds: &[
        Kind::of::<DvrMac>(),
        Kind::of::<FloatingIp>(),
        Kind::of::<DvrHostBinding>(),
        Kind::of::<Replica>(),
        Kind::of::<Router>(),
    ],
    register,
};

const ALIASES: &[Alias] = &[
    Alias("ext-gw-mode", "Gateways with or without source NAT"),
    Alias("extraroute", "Extra routes on routers"),
    Alias("extraroute-atomic", "Adding and removing single routes"),
    Alias("fip-port-details", "The details of a floating IP's port"),
    Alias("floatingip-pools", "The subnets that floating IPs come from"),
    Alias("l3-ha", "Highly available routers"),
    Alias("l3_agent_scheduler", "Which L3 agents serve a router"),
    Alias("router", "Routers and floating IPs"),
    Alias("router_availability_zone", "Availability zones of routers"),
];

const DVR_ALIASES: &[Alias] = &[
    Alias("dvr", "Distributed routers"),
    Alias("router-admin-state-down-before-update", "A router is disabled before distributed changes"),
];

const RULES: &[(&str, Who)] = &[
    ("add_router_interface", Who::ADMIN_OR_OWNER),
    ("remove_router_interface", Who::ADMIN_OR_OWNER),
    ("add_extraroutes", Who::ADMIN_OR_OWNER),
    ("remove_extraroutes", Who::ADMIN_OR_OWNER),
    ("create_router:external_gateway_info:enable_snat", Who::ADMIN),
    ("create_router:external_gateway_info:external_fixed_ips", Who::ADMIN),
    ("update_router:external_gateway_info:enable_snat", Who::ADMIN),
    ("update_router:external_gateway_info:external_fixed_ips", Who::ADMIN),
    ("get_floatingip_pool", Who::ANYONE),
    ("get_l3-agents", Who::ADMIN),
    ("get_l3-routers", Who::ADMIN),
    ("create_l3-router", Who::ADMIN),
    ("delete_l3-router", Who::ADMIN),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.resource::<Router>().resource::<FloatingIp>();
    catalog.policy.declare_all(RULES);

    // OVS agents ask these whatever the server's settings are, and stored routers may still be running.
    catalog.add(RpcMethods(topics::PLUGIN, dvr_rpc::add_l2_methods));
    catalog.add(Hook { name: "DVR MACs", run: dvr_macs::follow_agents });
    catalog.add(Notifier(neighbours::notify));
    catalog.add(dvr_macs::RENEWER).add(neighbours::RENEWER).add(follow::RENEWER);
    catalog.extend(true, floating_ips::NETWORKS);
    catalog.add(scheduling::task_runner::<Router>(2, "schedule router"));
    if settings.server.allow_automatic_l3agent_failover {
        catalog.add(PeriodicJob(scheduling::fail_overs::<Router>));
    }

    catalog.extend(settings.server.enable_dvr, kinds::DISTRIBUTED).extend(true, kinds::HA);
    if !is_enabled(settings) {
        return;
    }
    catalog.add(ServiceType("L3_ROUTER_NAT")).add_all(ALIASES).add_all(quotas::QUOTAS);
    if settings.server.enable_dvr {
        catalog.add_all(DVR_ALIASES);
    }
    routes::add_routes(catalog);
    catalog.add(rpc::TOPIC);
    catalog
        .add(RpcMethods(topics::L3_PLUGIN, rpc::add_methods))
        .add(RpcMethods(topics::L3_PLUGIN, dvr_rpc::add_l3_methods));
    catalog.add(Hook { name: "routers", run: follow::follow_changes });
}

pub(crate) fn is_enabled(settings: &Settings) -> bool {
    settings.server.service_plugins.contains(&ServicePlugin::Router)
}
