//! Routers, floating IPs and port forwardings.

use actix_web::http::Method;

use super::{
    agents,
    collection::member,
    exchange::{Reply, Request},
    router::Router as Routes,
};
use crate::{
    server::{
        Context, Result,
        extensions::Feature,
        l3::{forwarding, interfaces, routers},
        records::{Access, FloatingIp, Network, PortForwarding, Router, Subnet},
        rest::{self, Body, Resource, Verb, object},
    },
    settings::Settings,
};

pub(super) fn add_routes(routes: &mut Routes, settings: &Settings) {
    if !Feature::Router.is_on(settings) {
        return;
    }
    agents::scheduler::<Router>(routes, "l3");
    super::topology::add_routes(routes);
    routes
        .tagged::<Router>("routers")
        .tagged::<FloatingIp>("floatingips")
        .add(Method::GET, "floatingip-pools", pools)
        .add(Method::PUT, "routers/{}/add_router_interface", |cx, request| {
            Ok(Reply::json(200, &interfaces::add(cx, &request.params[0], &request.body)?))
        })
        .add(Method::PUT, "routers/{}/remove_router_interface", |cx, request| {
            Ok(Reply::json(200, &interfaces::remove(cx, &request.params[0], &request.body)?))
        })
        .add(Method::PUT, "routers/{}/add_extraroutes", |cx, request| {
            member(
                cx,
                request,
                200,
                &routers::add_routes(cx, &request.params[0], &request.unwrapped("router")?["routes"])?,
            )
        })
        .add(Method::PUT, "routers/{}/remove_extraroutes", |cx, request| {
            member(
                cx,
                request,
                200,
                &routers::remove_routes(cx, &request.params[0], &request.unwrapped("router")?["routes"])?,
            )
        });
    if Feature::PortForwarding.is_on(settings) {
        routes
            .add(Method::GET, "floatingips/{}/port_forwardings", list_forwardings)
            .add(Method::POST, "floatingips/{}/port_forwardings", create_forwarding)
            .add(Method::GET, "floatingips/{}/port_forwardings/{}", show_forwarding)
            .add(Method::PUT, "floatingips/{}/port_forwardings/{}", update_forwarding)
            .add(Method::DELETE, "floatingips/{}/port_forwardings/{}", delete_forwarding);
    }
}

/// The subnets that the caller can take floating IPs from.
fn pools(cx: &Context, request: &Request) -> Result<Reply> {
    let mut networks = cx.find_any::<Network>("viewer", [cx.caller.project_id.as_str(), "*"])?;
    networks.retain(|network| network.meta.grants(Access::External, &cx.caller.project_id));
    let subnets = cx.get_readable::<Subnet>(networks.iter().flat_map(|network| &network.subnets))?;
    let pools = subnets.iter().filter(|subnet| subnet.ip_version() == 4).map(|subnet| {
        request.trimmed(object! {
            "subnet_id": subnet.id,
            "subnet_name": subnet.name,
            "network_id": subnet.network_id,
            "project_id": cx.caller.project_id,
            "tenant_id": cx.caller.project_id,
            "cidr": subnet.cidr,
        })
    });
    Ok(Reply::wrapped(200, "floatingip_pools", pools.collect::<Vec<_>>()))
}

fn forwarding_reply(request: &Request, status: u16, forwarding: &PortForwarding) -> Result<Reply> {
    Ok(Reply::wrapped(status, "port_forwarding", request.trimmed(forwarding.view())))
}

fn parent_to_change(cx: &Context, request: &Request, verb: &str) -> Result<FloatingIp> {
    let rule = format_args!("{verb}_floatingip_port_forwarding");
    rest::fetch_to_change(cx, &request.params[0], FloatingIp::POLICY.update, rule)
}

fn list_forwardings(cx: &Context, request: &Request) -> Result<Reply> {
    let views = forwarding::of(cx, &rest::fetch(cx, &request.params[0])?)?.iter().map(PortForwarding::view).collect();
    request.listing(cx, "port_forwardings", forwarding::ATTRIBUTES, views)
}

fn show_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    forwarding_reply(request, 200, &forwarding::find(cx, &rest::fetch(cx, &request.params[0])?, &request.params[1])?)
}

fn create_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(cx, forwarding::ATTRIBUTES, Verb::Create, request.unwrapped("port_forwarding")?)?;
    forwarding_reply(request, 201, &forwarding::store(cx, parent_to_change(cx, request, "create")?, None, &body)?)
}

fn update_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(cx, forwarding::ATTRIBUTES, Verb::Update, request.unwrapped("port_forwarding")?)?;
    let floating_ip = parent_to_change(cx, request, "update")?;
    let old = forwarding::find(cx, &floating_ip, &request.params[1])?;
    forwarding_reply(request, 200, &forwarding::store(cx, floating_ip, Some(&old), &body)?)
}

fn delete_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let floating_ip = parent_to_change(cx, request, "delete")?;
    let old = forwarding::find(cx, &floating_ip, &request.params[1])?;
    forwarding::delete(cx, floating_ip, &old)?;
    Ok(Reply::NO_CONTENT)
}
