//! `/ports/{id}/bindings`, which Nova drives during a live migration.

use actix_web::http::Method;

use super::migration;
use crate::{
    api::{Error, Reply, Request, Result},
    server::{
        framework::{
            Catalog, Context,
            rest::{self, Attribute, Attributes, Body, Kind, Object, Verb, object},
        },
        records::{Binding, Port, VNIC_TYPES},
    },
};

const ATTRIBUTES: Attributes = &[&[
    Attribute::new("host", Kind::Text(255)).writable().required().sort(),
    Attribute::new("vnic_type", Kind::OneOf(VNIC_TYPES)).writable().sort(),
    Attribute::new("profile", Kind::Dict(4095)).writable(),
    Attribute::new("vif_type", Kind::Text(64)).sort(),
    Attribute::new("vif_details", Kind::Any),
    Attribute::new("status", Kind::Text(16)).sort(),
    Attribute::new("project_id", Kind::Text(255)).initial(),
    Attribute::new("tenant_id", Kind::Text(255)).initial(),
]];

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog
        .route(Method::GET, "ports/{}/bindings", list)
        .route(Method::POST, "ports/{}/bindings", create)
        .route(Method::GET, "ports/{}/bindings/{}", show)
        .route(Method::PUT, "ports/{}/bindings/{}", update)
        .route(Method::DELETE, "ports/{}/bindings/{}", delete)
        .route(Method::PUT, "ports/{}/bindings/{}/activate", activate)
        .events("ports/{}/bindings", |_| Some("binding".to_owned()));
}

fn view(port: &Port, place: usize) -> Object {
    let binding = &port.bindings[place];
    object! {
        "host": binding.host,
        "vnic_type": binding.vnic_type,
        "profile": binding.profile,
        "vif_type": binding.vif_type,
        "vif_details": binding.vif_details,
        "status": if place == 0 { "ACTIVE" } else { "INACTIVE" },
    }
}

fn member(request: &Request, status: u16, port: &Port, host: &str) -> Result<Reply> {
    Ok(Reply::wrapped(status, "binding", request.trimmed(view(port, migration::binding_on(port, host)?))))
}

fn to_read(cx: &Context, request: &Request) -> Result<Port> {
    let port: Port = rest::fetch(cx, &request.params[0])?;
    rest::authorize(cx, "get_port_binding", &port)?;
    Ok(port)
}

/// `verb` is that of the request's body, if it has one.
fn to_change(cx: &Context, request: &Request, rule: &str, verb: Option<Verb>) -> Result<Port> {
    rest::fetch_to_change_part(cx, &request.params[0], rule, |port| {
        let place = request.params.get(1).map(|host| migration::binding_on(port, host)).transpose()?;
        let body = verb.map(|verb| Body::parse(ATTRIBUTES, verb, request.unwrapped("binding")?)).transpose()?;
        let mut attributes = rest::overlaid(place.map(|place| view(port, place)), body.as_ref());
        attributes.insert("port_id".to_owned(), port.id.to_string().into());
        Ok(attributes)
    })
}

fn requested(request: &Request, verb: Verb, mut binding: Binding) -> Result<Binding> {
    let body = Body::parse(ATTRIBUTES, verb, request.unwrapped("binding")?)?;
    if verb == Verb::Create {
        binding.host = body.require("host")?;
    }
    body.apply("vnic_type", &mut binding.vnic_type)?;
    body.apply("profile", &mut binding.profile)?;
    if binding.host.is_empty() { Err(Error::invalid("a binding needs a host")) } else { Ok(binding) }
}

fn list(cx: &Context, request: &Request) -> Result<Reply> {
    let port = to_read(cx, request)?;
    let on_hosts = (0..port.bindings.len()).filter(|&place| !port.bindings[place].host.is_empty());
    request.listing(cx, "bindings", ATTRIBUTES, on_hosts.map(|place| view(&port, place)).collect())
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    member(request, 200, &to_read(cx, request)?, &request.params[1])
}

fn create(cx: &Context, request: &Request) -> Result<Reply> {
    let mut port = to_change(cx, request, "create_port_binding", Some(Verb::Create))?;
    let binding = requested(request, Verb::Create, Binding::default())?;
    migration::add_binding(cx, &mut port, binding.clone())?;
    member(request, 201, &port, &binding.host)
}

fn update(cx: &Context, request: &Request) -> Result<Reply> {
    let (mut port, host) = (to_change(cx, request, "update_port_binding", Some(Verb::Update))?, &request.params[1]);
    let binding = requested(request, Verb::Update, port.bindings[migration::binding_on(&port, host)?].clone())?;
    migration::change_binding(cx, &mut port, binding)?;
    member(request, 200, &port, host)
}

fn delete(cx: &Context, request: &Request) -> Result<Reply> {
    let mut port = to_change(cx, request, "delete_port_binding", None)?;
    migration::delete_binding(cx, &mut port, &request.params[1])?;
    Ok(Reply::NO_CONTENT)
}

fn activate(cx: &Context, request: &Request) -> Result<Reply> {
    let mut port = to_change(cx, request, "activate", None)?;
    migration::activate_binding(cx, &mut port, &request.params[1])?;
    Ok(Reply::json(200, &view(&port, 0)))
}
