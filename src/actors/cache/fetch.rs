//! The calls that answer one ticket. However large the answer, the arbiter gets it a page at a time.

use isospin_model::TunnelType;
use serde_json::{Map, json};
use tokio::task::yield_now;
use uuid::Uuid;

use super::{Cache, endpoints::receive};
use crate::{
    bus::{Bus, RpcError},
    msgs::{
        dvr::{DvrMac, GetDvrMacAddressByHost, GetDvrMacAddressList},
        l2::{TunnelEndpoint, TunnelSync},
        resources::{BulkPull, GetPortIds, Pull, ResourceType},
    },
    plan::cache::{Ask, Profile, Received, Ticket},
};

/// How many objects are asked for by id in one call, and handled before other actors get a turn.
pub(super) const PAGE: usize = 250;

pub(super) enum Answer {
    Tunnels(TunnelType, Vec<TunnelEndpoint>),
    /// This host's, and everyone's.
    DvrMacs(DvrMac, Vec<DvrMac>),
    Objects(Vec<Received>),
}

pub(super) async fn fetch(cache: &Cache, bus: &Bus, ticket: &Ticket) -> Result<Answer, RpcError> {
    let (kind, field) = match ticket.ask {
        Ask::Tunnels(tunnel_type) => {
            let Profile { host, local_ip, .. } = cache.state().profile().clone();
            let tunnel_ip = local_ip.expect("a host with no endpoint has no tunnel types");
            let answer = bus.call_server(&TunnelSync { tunnel_ip, tunnel_type, host }).await?;
            return Ok(Answer::Tunnels(tunnel_type, answer.tunnels));
        }
        Ask::DvrMacs => {
            let host = cache.state().profile().host.clone();
            let own = bus.call_server(&GetDvrMacAddressByHost { host }).await?;
            return Ok(Answer::DvrMacs(own, bus.call_server(&GetDvrMacAddressList {}).await?));
        }
        Ask::QosPolicy => {
            let (kind, resource_id) = (ResourceType::QosPolicy, ticket.ids[0].to_string());
            let call = Pull { resource_type: kind.to_string(), version: Some(kind.oldest()), resource_id };
            return Ok(Answer::Objects(bus.call_server(&call).await?.iter().map(|it| receive(kind, it)).collect()));
        }
        Ask::Port => (ResourceType::Port, "id"),
        Ask::Members => (ResourceType::Port, "security_group_ids"),
        Ask::NetworkPorts | Ask::Vips => (ResourceType::Port, "network_id"),
        Ask::Network => (ResourceType::Network, "id"),
        Ask::Subnets => (ResourceType::Subnet, "network_id"),
        Ask::SecurityGroup => (ResourceType::SecurityGroup, "id"),
        Ask::Rules => (ResourceType::SecurityGroupRule, "security_group_id"),
        Ask::AddressGroup => (ResourceType::AddressGroup, "id"),
    };
    let mut filters = Map::from_iter([(field.to_owned(), json!(ticket.ids))]);
    if ticket.ask == Ask::Vips {
        filters.insert("device_owner".to_owned(), json!(cache.state().profile().vip_owners));
    }
    if (ticket.ask.is_listing() || ticket.ask == Ask::Vips) && cache.0.heartbeat.server_is_isospin() {
        match bus.call_server(&GetPortIds { filters: filters.clone() }).await {
            // A stock server has taken its place since the last report.
            Err(error) if error.is("NoSuchMethod") => {}
            ids => return ports(bus, &ids?).await.map(Answer::Objects),
        }
    }
    objects(bus, kind, filters).await.map(Answer::Objects)
}

/// Those of the ports that exist.
pub(super) async fn ports(bus: &Bus, ids: &[Uuid]) -> Result<Vec<Received>, RpcError> {
    let mut found = Vec::with_capacity(ids.len());
    for page in ids.chunks(PAGE) {
        found.extend(objects(bus, ResourceType::Port, Map::from_iter([("id".to_owned(), json!(page))])).await?);
    }
    Ok(found)
}

async fn objects(
    bus: &Bus,
    kind: ResourceType,
    filters: Map<String, serde_json::Value>,
) -> Result<Vec<Received>, RpcError> {
    let call = BulkPull { resource_type: kind.to_string(), version: Some(kind.oldest()), filter_kwargs: Some(filters) };
    let mut found = Vec::new();
    for page in bus.call_server(&call).await?.chunks(PAGE) {
        if !found.is_empty() {
            yield_now().await;
        }
        found.extend(page.iter().map(|primitive| receive(kind, primitive)));
    }
    Ok(found)
}
