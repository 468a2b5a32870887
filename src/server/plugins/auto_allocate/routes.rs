//! Auto-allocated topologies, which Nova asks for when a project boots its first guest.

use actix_web::http::Method;

use super::topology;
use crate::{
    api::{Error, Reply, Request, Result},
    server::framework::{
        Catalog, Context, disallowed,
        policy::PolicyTarget,
        rest::{Body, Kind, object},
    },
};

const PATH: &str = "auto-allocated-topology/{}";

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog.writing_get(PATH, show).route(Method::DELETE, PATH, delete);
    catalog.events("auto-allocated-topology", |_| Some("auto_allocated_topology".to_owned()));
}

/// `None` is what clients send for their own project.
fn owner(cx: &Context, request: &Request, rule: &str) -> Result<PolicyTarget> {
    let named = &request.params[0];
    let owner = if named == "None" { cx.caller.project_id.clone() } else { named.clone() };
    Body::read("project_id", Kind::Text(255), &owner.as_str().into())?;
    let target = PolicyTarget::project(owner);
    cx.enforce(rule, &target)?;
    // The topology is made and removed on the server's authority, so no rule may open another project's.
    if cx.caller.is_admin() || cx.caller.is_in(&target.owner) { Ok(target) } else { Err(disallowed(rule)) }
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    let target = owner(cx, request, "get_auto_allocated_topology")?;
    let fields: Vec<&str> = request.query.iter().filter(|(key, _)| key == "fields").map(|(_, it)| &**it).collect();
    let id = match fields[..] {
        [] => topology::ensure(cx, &target.owner)?.to_string(),
        _ if fields.contains(&"dry-run") => topology::requirements(cx).map(|_| "dry-run=pass".to_owned())?,
        _ => return Err(Error::bad_request("BadRequest", "Bad auto_allocate request: the only field is dry-run.")),
    };
    let view = object! {"id": id, "project_id": target.owner, "tenant_id": target.owner};
    Ok(Reply::wrapped(200, "auto_allocated_topology", view))
}

fn delete(cx: &Context, request: &Request) -> Result<Reply> {
    let target = owner(cx, request, "delete_auto_allocated_topology")?;
    topology::remove(cx, &target.owner).map(|()| Reply::NO_CONTENT)
}
