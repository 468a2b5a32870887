//! `/quotas`.

use actix_web::http::Method;
use serde_json::{Value, json};

use crate::{
    api::{Error, Reply, Request, Result},
    server::framework::{
        Catalog, Context,
        policy::PolicyTarget,
        quotas::{self, Counted, Quota},
        rest::{Body, Kind, Object, object},
    },
};

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog
        .route(Method::GET, "quotas", list)
        .route(Method::GET, "quotas/tenant", |cx, _| Ok(own_project(cx, "tenant")))
        .route(Method::GET, "quotas/project", |cx, _| Ok(own_project(cx, "project")))
        .route(Method::GET, "quotas/{}", show)
        .route(Method::PUT, "quotas/{}", update)
        .route(Method::DELETE, "quotas/{}", reset)
        .route(Method::GET, "quotas/{}/default", defaults)
        .route(Method::GET, "quotas/{}/details", details);
}

/// The projects that have limits of their own.
fn list(cx: &Context, _: &Request) -> Result<Reply> {
    cx.enforce("get_quota", &PolicyTarget::project(""))?;
    let view = |Quota { project_id, .. }| {
        let mut view = each(cx, |counted| Ok(counted.limit(cx, &project_id)?.into()))?;
        view.append(&mut object! { "project_id": project_id, "tenant_id": project_id });
        Ok(view)
    };
    Ok(Reply::wrapped(200, "quotas", cx.all::<Quota>()?.into_iter().map(view).collect::<Result<Vec<_>>>()?))
}

fn own_project(cx: &Context, word: &str) -> Reply {
    Reply::wrapped(200, word, json!({format!("{word}_id"): cx.caller.project_id}))
}

fn show(cx: &Context, request: &Request) -> Result<Reply> {
    answer(cx, request, |counted, project| Ok(counted.limit(cx, project)?.into()))
}

fn defaults(cx: &Context, request: &Request) -> Result<Reply> {
    answer(cx, request, |counted, _| Ok((counted.default)(&cx.settings.quotas).into()))
}

fn details(cx: &Context, request: &Request) -> Result<Reply> {
    answer(cx, request, |counted, project| {
        Ok(json!({"limit": counted.limit(cx, project)?, "used": (counted.used)(cx, project)?, "reserved": 0}))
    })
}

fn update(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce("update_quota", &target(request))?;
    let project = &request.params[0];
    Body::read("project_id", Kind::Text(255), &json!(project))?;
    let given = request.unwrapped("quota")?.as_object();
    let mut given = given.cloned().ok_or_else(|| Error::malformed("The attributes must be a JSON object"))?;
    let force = given.remove("force") == Some(Value::Bool(true));
    given.remove("check_limit");

    quotas::lock(cx, project)?;
    let mut quota = cx.get(project)?.unwrap_or_else(|| Quota { project_id: project.clone(), limits: [].into() });
    for (name, value) in given {
        let counted = quotas::counted(cx).find(|counted| counted.name == name);
        let counted = counted.ok_or_else(|| Error::malformed(format!("Unrecognized attribute(s) '{name}'")))?;
        let limit = Body::read(&name, Kind::Int(-1, i32::MAX.into()), &value)?.as_i64().unwrap_or(-1);
        let used = (counted.used)(cx, project)?;
        if !force && usize::try_from(limit).is_ok_and(|limit| limit < used) {
            let refusal =
                format!("Quota limit {limit} for {name} must be greater than or equal to already used {used}");
            return Err(Error::malformed(refusal));
        }
        quota.limits.insert(name, limit);
    }
    cx.put(&quota)?;
    show(&cx.elevated(), request)
}

fn reset(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce("delete_quota", &target(request))?;
    if let Some(quota) = cx.lock::<Quota>(&request.params[0])? {
        cx.delete(&quota)?;
    }
    Ok(Reply::NO_CONTENT)
}

/// A value for each kind of resource in the project of the path.
fn answer(cx: &Context, request: &Request, value: impl Fn(&Counted, &str) -> Result<Value>) -> Result<Reply> {
    let project = &request.params[0];
    // Neutron's rule is only about other projects.
    if !cx.caller.is_in(project) {
        cx.enforce("get_quota", &target(request))?;
    }
    Ok(Reply::wrapped(200, "quota", each(cx, |counted| value(counted, project))?))
}

fn each(cx: &Context, value: impl Fn(&Counted) -> Result<Value>) -> Result<Object> {
    quotas::counted(cx).map(|counted| Ok((counted.name.to_owned(), value(counted)?))).collect()
}

fn target(request: &Request) -> PolicyTarget {
    PolicyTarget::project(&request.params[0])
}
