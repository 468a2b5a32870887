//! The calls that answer one request. However large the answer, the arbiter gets it a page at a time.

use std::rc::Rc;

use serde_json::{Map, Value, json, value::RawValue};
use tokio::task::yield_now;
use tracing::warn;
use uuid::Uuid;

use crate::{
    actors::rpc::Heartbeat,
    bus::RpcError,
    msgs::{
        actors::cache::{Answer, PAGE},
        dvr::{GetDvrMacAddressByHost, GetDvrMacAddressList},
        l2::TunnelSync,
        resources::{BulkPull, GetPortIds, Pull, ResourceType},
    },
    plan::cache::{Ask, Profile, PullRequest, Received},
};

#[derive(Clone)]
pub(crate) struct Fetcher {
    pub heartbeat: Heartbeat,
    pub profile: Rc<Profile>,
}

impl Fetcher {
    pub(super) async fn fetch(&self, pull_request: &PullRequest) -> Result<Answer, RpcError> {
        let (bus, host) = (self.heartbeat.bus(), self.profile.host.clone());
        let (kind, field) = match pull_request.ask {
            Ask::Tunnels(tunnel_type) => {
                let tunnel_ip = self.profile.local_ip.expect("a host with no endpoint has no tunnel types");
                let answer = bus.call_server(&TunnelSync { tunnel_ip, tunnel_type, host }).await?;
                return Ok(Answer::Tunnels(tunnel_type, answer.tunnels));
            }
            Ask::DvrMacs => {
                let own = bus.call_server(&GetDvrMacAddressByHost { host }).await?;
                return Ok(Answer::DvrMacs(own, bus.call_server(&GetDvrMacAddressList {}).await?));
            }
            Ask::QosPolicy => {
                let (kind, resource_id) = (ResourceType::QosPolicy, pull_request.ids[0].to_string());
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
        let mut filters = Map::from_iter([(field.to_owned(), json!(pull_request.ids))]);
        if pull_request.ask == Ask::Vips {
            filters.insert("device_owner".to_owned(), json!(self.profile.vip_owners));
        }
        if (pull_request.ask.is_listing() || pull_request.ask == Ask::Vips) && self.heartbeat.server_is_isospin() {
            match bus.call_server(&GetPortIds { filters: filters.clone() }).await {
                // A stock server has taken its place since the last report.
                Err(error) if error.is("NoSuchMethod") => {}
                ids => return self.ports(&ids?).await.map(Answer::Objects),
            }
        }
        self.objects(kind, filters).await.map(Answer::Objects)
    }

    /// Those of the ports that exist.
    pub(super) async fn ports(&self, ids: &[Uuid]) -> Result<Vec<Received>, RpcError> {
        let mut found = Vec::with_capacity(ids.len());
        for page in ids.chunks(PAGE) {
            found.extend(self.objects(ResourceType::Port, Map::from_iter([("id".to_owned(), json!(page))])).await?);
        }
        Ok(found)
    }

    async fn objects(&self, kind: ResourceType, filters: Map<String, Value>) -> Result<Vec<Received>, RpcError> {
        let call =
            BulkPull { resource_type: kind.to_string(), version: Some(kind.oldest()), filter_kwargs: Some(filters) };
        let mut found = Vec::new();
        for page in self.heartbeat.bus().call_server(&call).await?.chunks(PAGE) {
            if !found.is_empty() {
                yield_now().await;
            }
            found.extend(page.iter().map(|primitive| receive(kind, primitive)));
        }
        Ok(found)
    }
}

pub(super) fn receive(kind: ResourceType, primitive: &RawValue) -> Received {
    let received = Received::read(kind, primitive);
    if let Received::Unreadable { id, reason } = &received {
        warn!(?id, "cannot read a {kind} from the server: {reason}");
    }
    received
}
