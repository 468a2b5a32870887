//! `/rbac-policies`.

use actix_web::http::Method;
use uuid::Uuid;

use super::sharing::{self, RbacPolicy};
use crate::{
    api::{Error, Reply, Request, Result},
    server::framework::{
        Catalog, Context, Grant,
        rest::{Attribute, Attributes, Body, IDENTITY, Kind, Verb},
    },
    settings::AuthStrategy,
};

const MEMBER: &str = "rbac_policy";

const ATTRIBUTES: Attributes = &[
    IDENTITY,
    &[
        Attribute::new("object_type", Kind::Text(255)).required().sort(),
        Attribute::new("object_id", Kind::Uuid).required().sort(),
        Attribute::new("action", Kind::OneOf(&["access_as_shared", "access_as_external"])).required().sort(),
        Attribute::new("target_tenant", Kind::Text(255)).writable().sort(),
        Attribute::new("target_project", Kind::Text(255)).writable(),
    ],
];

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog
        .route(Method::GET, "rbac-policies", list)
        .route(Method::POST, "rbac-policies", create)
        .route(Method::GET, "rbac-policies/{}", show)
        .route(Method::PUT, "rbac-policies/{}", update)
        .route(Method::DELETE, "rbac-policies/{}", delete)
        .events("rbac-policies", |_| Some(MEMBER.to_owned()));
}

fn list(cx: &Context, request: &Request) -> Result<Reply> {
    request.listing(cx, "rbac_policies", ATTRIBUTES, sharing::visible(cx)?.iter().map(RbacPolicy::view).collect())
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    Ok(member(request, 200, sharing::fetch(cx, &request.params[0])?))
}

fn create(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(ATTRIBUTES, Verb::Create, request.unwrapped(MEMBER)?)?;
    let (project_id, target) = (body.project(cx)?, target(cx, &body)?);
    let grant = Grant { id: Uuid::new_v4(), project_id, action: body.require("action")?, target };
    let object_type: String = body.require("object_type")?;
    Ok(member(request, 201, sharing::create(cx, &object_type, body.require("object_id")?, grant)?))
}

fn update(cx: &Context, request: &Request) -> Result<Reply> {
    let body = Body::parse(ATTRIBUTES, Verb::Update, request.unwrapped(MEMBER)?)?;
    let policy = sharing::fetch(cx, &request.params[0])?;
    Ok(member(request, 200, policy.retarget(cx, target(cx, &body)?)?))
}

fn delete(cx: &Context, request: &Request) -> Result<Reply> {
    sharing::fetch(cx, &request.params[0])?.delete(cx)?;
    Ok(Reply::NO_CONTENT)
}

/// Under Keystone a target that is not a UUID is a project's name given by mistake, and would share with nobody.
fn target(cx: &Context, body: &Body) -> Result<String> {
    let target: String = body.get("target_project")?.map_or_else(|| body.require("target_tenant"), Ok)?;
    let any_name = cx.settings.server.auth_strategy == AuthStrategy::NoAuth && !target.is_empty();
    if any_name || target == "*" || Uuid::try_parse(&target).is_ok() {
        return Ok(target);
    }
    Err(Error::invalid(format!("'{target}' is not a valid target project ID; expected a UUID or '*'")))
}

fn member(request: &Request, status: u16, policy: RbacPolicy) -> Reply {
    Reply::wrapped(status, MEMBER, request.trimmed(policy.view()))
}
