//! Routers and floating IPs in the API.

use actix_web::http::Method;

use super::{interfaces, routers};
use crate::{
    api::{Reply, Request, Result},
    server::{
        framework::{
            Access, Catalog, Context, Meta,
            rest::{self, collection::member, object},
        },
        plugins::agents::scheduler_routes,
        records::{FloatingIp, Network, Router, Subnet},
    },
};

pub(super) fn add_routes(catalog: &mut Catalog) {
    scheduler_routes::add::<Router>(catalog);
    catalog
        .tagged::<Router>("routers")
        .tagged::<FloatingIp>("floatingips")
        .route(Method::GET, "floatingip-pools", pools)
        .route(Method::PUT, "routers/{}/add_router_interface", |cx, request| {
            Ok(Reply::json(200, &interfaces::add(cx, &request.params[0], &request.body)?))
        })
        .route(Method::PUT, "routers/{}/remove_router_interface", |cx, request| {
            Ok(Reply::json(200, &interfaces::remove(cx, &request.params[0], &request.body)?))
        })
        .route(Method::PUT, "routers/{}/add_extraroutes", |cx, request| {
            member(
                cx,
                request,
                200,
                &routers::add_routes(cx, &request.params[0], &request.unwrapped("router")?["routes"])?,
            )
        })
        .route(Method::PUT, "routers/{}/remove_extraroutes", |cx, request| {
            member(
                cx,
                request,
                200,
                &routers::remove_routes(cx, &request.params[0], &request.unwrapped("router")?["routes"])?,
            )
        });
}

/// The subnets that the caller can take floating IPs from.
fn pools(cx: &Context, request: &Request) -> Result<Reply> {
    let mut networks = cx.find_any(Meta::by_viewer::<Network>(), [cx.caller.project_id.as_str(), "*"])?;
    networks.retain(|network| network.meta.grants(Access::External, &cx.caller.project_id));
    let subnets = cx.get_readable::<Subnet>(networks.iter().flat_map(|network| &network.subnets))?;
    let pools = subnets.iter().filter(|subnet| subnet.ip_version() == 4).map(|subnet| {
        object! {
            "subnet_id": subnet.id,
            "subnet_name": subnet.name,
            "network_id": subnet.network_id,
            "project_id": cx.caller.project_id,
            "tenant_id": cx.caller.project_id,
            "cidr": subnet.cidr,
        }
    });
    let pools = rest::visible_views(cx, "get_floatingip_pool", pools.collect())?;
    let pools = pools.into_iter().map(|pool| request.trimmed(pool));
    Ok(Reply::wrapped(200, "floatingip_pools", pools.collect::<Vec<_>>()))
}
