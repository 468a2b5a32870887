//! Conntrack helpers in the API, under their router and among its attributes.

use actix_web::http::Method;

use super::{documents::ConntrackHelper, helpers};
use crate::{
    api::{Reply, Request, Result},
    server::{
        framework::{
            Catalog, Context,
            rest::{self, Attribute, Attributes, Body, Extension, Kind, Verb, entries},
        },
        records::Router,
    },
};

const RESOURCE: &str = "conntrack_helper";
const GET: &str = "get_router_conntrack_helper";

const ATTRIBUTES: Attributes = &[&[
    Attribute::new("id", Kind::Text(255)).sort(),
    Attribute::new("project_id", Kind::Text(255)).initial(),
    Attribute::new("tenant_id", Kind::Text(255)).initial(),
    Attribute::new("protocol", Kind::OneOf(&["tcp", "udp"])).writable().required().sort(),
    Attribute::new("port", Kind::Int(1, 65535)).writable().required().sort(),
    Attribute::new("helper", Kind::Text(64)).writable().required().sort(),
]];

pub(super) const ROUTERS: Extension<Router> = Extension {
    attributes: &[Attribute::new("conntrack_helpers", Kind::Any)],
    view: |cx, router, view| {
        let briefs: Vec<_> = helpers::of(cx, router)?.iter().map(ConntrackHelper::brief).collect();
        view.extend(entries! {"conntrack_helpers": briefs});
        Ok(())
    },
    ..Extension::EMPTY
};

pub(super) fn add_routes(catalog: &mut Catalog) {
    let (all, one) = ("routers/{}/conntrack_helpers", "routers/{}/conntrack_helpers/{}");
    catalog.route(Method::GET, all, list).route(Method::POST, all, create);
    catalog.route(Method::GET, one, show).route(Method::PUT, one, update).route(Method::DELETE, one, delete);
    catalog.events(all, |_| Some("conntrack_helper".to_owned()));
}

fn reply(request: &Request, status: u16, helper: &ConntrackHelper) -> Reply {
    Reply::wrapped(status, RESOURCE, request.trimmed(helper.view()))
}

fn router_to_change(cx: &Context, request: &Request, verb: &str, body: Option<&Body>) -> Result<Router> {
    let stored = |router: &Router, id: &str| Ok(helpers::find(cx, router, id)?.view());
    rest::fetch_parent_to_change(cx, request, &format!("{verb}_router_{RESOURCE}"), body, stored)
}

fn list(cx: &Context, request: &Request) -> Result<Reply> {
    let router = rest::fetch(cx, &request.params[0])?;
    let views = helpers::of(cx, &router)?.iter().map(ConntrackHelper::view).collect();
    request.listing(cx, "conntrack_helpers", ATTRIBUTES, rest::visible_parts(cx, GET, &router, views)?)
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    let router = rest::fetch(cx, &request.params[0])?;
    let view = rest::visible_part(cx, GET, &router, helpers::find(cx, &router, &request.params[1])?.view())?;
    Ok(Reply::wrapped(200, RESOURCE, request.trimmed(view)))
}

fn create(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(ATTRIBUTES, Verb::Create, request.unwrapped(RESOURCE)?)?;
    let router = router_to_change(cx, request, "create", Some(&body))?;
    Ok(reply(request, 201, &helpers::create(cx, router, &body)?))
}

fn update(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(ATTRIBUTES, Verb::Update, request.unwrapped(RESOURCE)?)?;
    let router = router_to_change(cx, request, "update", Some(&body))?;
    Ok(reply(request, 200, &helpers::update(cx, router, &request.params[1], &body)?))
}

fn delete(cx: &Context, request: &Request) -> Result<Reply> {
    let router = router_to_change(cx, request, "delete", None)?;
    helpers::delete(cx, router, &request.params[1])?;
    Ok(Reply::NO_CONTENT)
}
