//! A local IP's associations in the API. Each goes by the id of its port.

use actix_web::http::Method;

use super::{
    addresses::{choose_address, own_port},
    documents::{Association, LocalIp},
};
use crate::{
    api::{Error, Reply, Request, Result, bad},
    server::{
        framework::{
            Catalog, Context,
            policy::{PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, Kind, Object, Verb, object},
        },
        records::Port,
    },
};

const RESOURCE: &str = "port_association";
const GET: &str = "get_local_ip_port_association";
const CREATE: &str = "create_local_ip_port_association";
const DELETE: &str = "delete_local_ip_port_association";
/// Asked of the port's network. An address from elsewhere could be any, and would divert all of that network's guests.
const FROM_OTHER_NETWORK: &str = "create_local_ip_port_association:other_network";

pub(super) const RULES: &[(&str, Who)] = &[
    (GET, Who::ANYONE),
    (CREATE, Who::ADMIN_OR_OWNER),
    (DELETE, Who::ADMIN_OR_OWNER),
    (FROM_OTHER_NETWORK, Who::ADMIN_OR_OWNER),
];

const ATTRIBUTES: Attributes = &[&[
    Attribute::new("project_id", Kind::Text(255)).initial(),
    Attribute::new("tenant_id", Kind::Text(255)).initial(),
    Attribute::new("local_ip_id", Kind::Uuid).sort(),
    Attribute::new("local_ip_address", Kind::Ip).sort(),
    Attribute::new("fixed_port_id", Kind::Uuid).required().sort(),
    Attribute::new("fixed_ip", Kind::Nullable(&Kind::Ip)).initial().sort(),
    Attribute::new("host", Kind::Text(255)).sort(),
]];

pub(super) fn add_routes(catalog: &mut Catalog) {
    let (all, one) = ("local_ips/{}/port_associations", "local_ips/{}/port_associations/{}");
    catalog.route(Method::GET, all, list).route(Method::POST, all, create);
    catalog.route(Method::GET, one, show).route(Method::DELETE, one, delete);
    catalog.events(all, |_| Some("port_association".to_owned()));
}

fn view(cx: &Context, local_ip: &LocalIp, association: &Association) -> Result<Object> {
    let port = cx.get::<Port>(association.fixed_port_id)?;
    // A host's name is for those who may see it on the port.
    let shown = port.map(|port| rest::present(cx, &port)).transpose()?.unwrap_or_default();
    Ok(object! {
        "local_ip_id": local_ip.id,
        "local_ip_address": local_ip.local_ip_address,
        "fixed_port_id": association.fixed_port_id,
        "fixed_ip": association.fixed_ip,
        "host": shown.get("binding:host_id").and_then(|host| host.as_str()).unwrap_or_default(),
    })
}

fn find(cx: &Context, local_ip: &LocalIp, port: &str) -> Result<Association> {
    let id = port.parse().ok().map(|port| Association::id_of(local_ip.id, port));
    id.map(|id| cx.get(id)).transpose()?.flatten().ok_or_else(|| {
        let refusal = format!("Local IP {} has no association with port {port}.", local_ip.id);
        Error::not_found("LocalIPAssociationNotFound", refusal)
    })
}

fn to_change(cx: &Context, request: &Request, rule: &str, body: Option<&Body>) -> Result<LocalIp> {
    rest::fetch_parent_to_change(cx, request, rule, body, |parent, port| view(cx, parent, &find(cx, parent, port)?))
}

fn list(cx: &Context, request: &Request) -> Result<Reply> {
    let local_ip: LocalIp = rest::fetch(cx, &request.params[0])?;
    let all = cx.find(Association::BY_LOCAL_IP_ID, local_ip.id)?;
    let views = all.iter().map(|association| view(cx, &local_ip, association)).collect::<Result<_>>()?;
    request.listing(cx, "port_associations", ATTRIBUTES, rest::visible_parts(cx, GET, &local_ip, views)?)
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    let local_ip = rest::fetch(cx, &request.params[0])?;
    let association = find(cx, &local_ip, &request.params[1])?;
    let view = rest::visible_part(cx, GET, &local_ip, view(cx, &local_ip, &association)?)?;
    Ok(Reply::wrapped(200, RESOURCE, request.trimmed(view)))
}

fn create(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(ATTRIBUTES, Verb::Create, request.unwrapped(RESOURCE)?)?;
    let local_ip = to_change(cx, request, CREATE, Some(&body))?;
    let port = own_port(cx, body.require("fixed_port_id")?)?;
    if port.is_trusted() {
        return Err(bad(RESOURCE, format_args!("port {} belongs to {}", port.id, port.device_owner)));
    }
    if port.network_id != local_ip.network_id {
        cx.enforce(FROM_OTHER_NETWORK, &PolicyTarget::project(&port.network_project_id))?;
    }
    if cx.get::<Association>(Association::id_of(local_ip.id, port.id))?.is_some() {
        let refusal = format!("Local IP {} is already associated with port {}.", local_ip.id, port.id);
        return Err(Error::conflict("NeutronDbObjectDuplicateEntry", refusal));
    }
    let fixed_ip = choose_address(&port, body.some("fixed_ip")?)?;
    let association = Association { local_ip_id: local_ip.id, fixed_port_id: port.id, fixed_ip };
    cx.insert(&association)?;
    Ok(Reply::wrapped(201, RESOURCE, request.trimmed(view(cx, &local_ip, &association)?)))
}

fn delete(cx: &Context, request: &Request) -> Result<Reply> {
    let local_ip = to_change(cx, request, DELETE, None)?;
    cx.delete(&find(cx, &local_ip, &request.params[1])?)?;
    Ok(Reply::NO_CONTENT)
}
