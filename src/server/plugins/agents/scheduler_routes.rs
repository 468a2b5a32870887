//! What is scheduled to which agent, in the API.

use actix_web::http::Method;
use serde_json::{Value, json};

use super::scheduling::{self, Hosted};
use crate::{
    api::{Error, Reply, Request, Result},
    server::{
        framework::{
            Catalog, Context,
            outbox::events,
            policy::PolicyTarget,
            rest::{self, Body, Kind, Resource},
        },
        records::Agent,
    },
};

/// The four calls by which an admin sees and changes who serves what, such as `/agents/{id}/dhcp-networks`.
pub(crate) fn add<R: Hosted + Resource>(catalog: &mut Catalog) {
    let service = R::SERVICE;
    let duties = format!("agents/{{}}/{service}-{}", R::COLLECTION);
    catalog
        .route(Method::GET, &format!("{}/{{}}/{service}-agents", R::COLLECTION), serving::<R>)
        .route(Method::GET, &duties, served::<R>)
        .route(Method::POST, &duties, assign::<R>)
        .route(Method::DELETE, &format!("{duties}/{{}}"), unassign::<R>);
}

fn serving<R: Hosted + Resource>(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce(&format!("get_{}-agents", R::SERVICE), &PolicyTarget::project(""))?;
    let resource: R = rest::fetch(cx, &request.params[0])?;
    let mut views = Vec::new();
    for agent in scheduling::agents(cx, resource.uuid())? {
        let part = Error::unless_unreadable(resource.part_of(cx, &agent))?.unwrap_or_default();
        views.push(rest::present(cx, &agent)?.into_iter().chain(part).collect());
    }
    request.listing(cx, Agent::COLLECTION, Agent::ATTRIBUTES, views)
}

fn served<R: Hosted + Resource>(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce(&format!("get_{}-{}", R::SERVICE, R::COLLECTION), &PolicyTarget::project(""))?;
    let ids = scheduling::ids_served_by(cx, rest::fetch::<Agent>(cx, &request.params[0])?.id)?;
    let mut views = Vec::new();
    for item in cx.get_readable::<R>(ids)? {
        views.extend(Error::unless_unreadable(rest::present_if_visible(cx, &item))?.flatten());
    }
    request.listing(cx, R::COLLECTION, &rest::attributes::<R>(cx), views)
}

fn assign<R: Hosted + Resource>(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce(&format!("create_{}-{}", R::SERVICE, R::KIND), &PolicyTarget::project(""))?;
    let key = format!("{}_id", R::KIND);
    let id = Body::read(&key, Kind::Uuid, request.unwrapped(&key)?)?;
    let agent: Agent = rest::fetch_in_use(cx, &request.params[0])?;
    let resource: R = rest::fetch_locked(cx, id.as_str().unwrap_or_default())?;
    if resource.admit(cx, &agent)? {
        scheduling::assign(cx, &resource, &agent)?;
    }
    announce(cx, "add", &resource, &agent)?;
    Ok(Reply::json(201, &Value::Null))
}

fn unassign<R: Hosted + Resource>(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce(&format!("delete_{}-{}", R::SERVICE, R::KIND), &PolicyTarget::project(""))?;
    let agent: Agent = rest::fetch(cx, &request.params[0])?;
    let resource: R = rest::fetch_locked(cx, &request.params[1])?;
    if !scheduling::serves(cx, agent.id, resource.uuid())? {
        let refusal = format!("The {} {} is not hosted by the {} {}.", R::KIND, resource.id(), R::AGENT_TYPE, agent.id);
        return Err(Error::conflict(R::NOT_HOSTED, refusal));
    }
    scheduling::unassign(cx, &resource, &agent)?;
    announce(cx, "remove", &resource, &agent)?;
    Ok(Reply::NO_CONTENT)
}

/// Such as `dhcp_agent.network.add` from the service `network`, or `l3_agent.router.remove` from `router`.
fn announce<R: Hosted>(cx: &Context, action: &str, resource: &R, agent: &Agent) -> Result<()> {
    let payload = || json!({"agent": {"id": agent.id, format!("{}_id", R::KIND): resource.uuid()}});
    events::emit(cx, R::KIND, &format!("{}_agent.{}.{action}", R::SERVICE, R::KIND), payload)
}
