//! Port forwardings in the API, under their floating IP and among its attributes.

use actix_web::http::Method;

use super::forwardings;
use crate::{
    api::{Reply, Request, Result},
    server::{
        framework::{
            Catalog, Context,
            rest::{self, Attribute, Body, Extension, Kind, Verb, entries},
        },
        records::{FloatingIp, PortForwarding},
    },
};

const GET: &str = "get_floatingip_port_forwarding";

pub(super) const FLOATING_IPS: Extension<FloatingIp> = Extension {
    attributes: &[Attribute::new("port_forwardings", Kind::Any)],
    view: |cx, floating_ip, view| {
        let mut briefs = Vec::new();
        for forwarding in forwardings::of(cx, floating_ip)? {
            let mut brief = forwarding.view();
            brief.retain(|name, _| !name.ends_with("_range") && name != "description");
            briefs.push(brief);
        }
        view.extend(entries! {"port_forwardings": briefs});
        Ok(())
    },
    ..Extension::EMPTY
};

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog
        .route(Method::GET, "floatingips/{}/port_forwardings", list_forwardings)
        .route(Method::POST, "floatingips/{}/port_forwardings", create_forwarding)
        .route(Method::GET, "floatingips/{}/port_forwardings/{}", show_forwarding)
        .route(Method::PUT, "floatingips/{}/port_forwardings/{}", update_forwarding)
        .route(Method::DELETE, "floatingips/{}/port_forwardings/{}", delete_forwarding)
        .events("floatingips/{}/port_forwardings", |_| Some("port_forwarding".to_owned()));
}

fn forwarding_reply(request: &Request, status: u16, forwarding: &PortForwarding) -> Result<Reply> {
    Ok(Reply::wrapped(status, "port_forwarding", request.trimmed(forwarding.view())))
}

fn parent_to_change(cx: &Context, request: &Request, verb: &str, body: Option<&Body>) -> Result<FloatingIp> {
    let rule = format!("{verb}_floatingip_port_forwarding");
    rest::fetch_parent_to_change(cx, request, &rule, body, |parent, id| Ok(forwardings::find(cx, parent, id)?.view()))
}

fn list_forwardings(cx: &Context, request: &Request) -> Result<Reply> {
    let floating_ip = rest::fetch(cx, &request.params[0])?;
    let views = forwardings::of(cx, &floating_ip)?.iter().map(PortForwarding::view).collect();
    let views = rest::visible_parts(cx, GET, &floating_ip, views)?;
    request.listing(cx, "port_forwardings", forwardings::ATTRIBUTES, views)
}

fn show_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let floating_ip = rest::fetch(cx, &request.params[0])?;
    let view = forwardings::find(cx, &floating_ip, &request.params[1])?.view();
    Ok(Reply::wrapped(200, "port_forwarding", request.trimmed(rest::visible_part(cx, GET, &floating_ip, view)?)))
}

fn create_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(forwardings::ATTRIBUTES, Verb::Create, request.unwrapped("port_forwarding")?)?;
    let floating_ip = parent_to_change(cx, request, "create", Some(&body))?;
    forwarding_reply(request, 201, &forwardings::store(cx, floating_ip, None, &body)?)
}

fn update_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(forwardings::ATTRIBUTES, Verb::Update, request.unwrapped("port_forwarding")?)?;
    let floating_ip = parent_to_change(cx, request, "update", Some(&body))?;
    let old = forwardings::find(cx, &floating_ip, &request.params[1])?;
    forwarding_reply(request, 200, &forwardings::store(cx, floating_ip, Some(&old), &body)?)
}

fn delete_forwarding(cx: &Context, request: &Request) -> Result<Reply> {
    let floating_ip = parent_to_change(cx, request, "delete", None)?;
    let old = forwardings::find(cx, &floating_ip, &request.params[1])?;
    forwardings::delete(cx, floating_ip, &old)?;
    Ok(Reply::NO_CONTENT)
}
