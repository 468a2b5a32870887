//! The casts that the OVS agent listens to. Each is acknowledged once the cache has taken it.

use std::collections::BTreeMap;

use actix::{Addr, Handler, Message};
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_supervision::Call;
use tracing::warn;

use super::{actor::ResourceCache, fetch::receive};
use crate::{
    bus::Endpoint,
    msgs::{
        Failure, Version,
        actors::cache::{Deleted, Pushed},
        dvr::DvrMacAddressUpdate,
        l2::{AddFdbEntries, RemoveFdbEntries, TunnelDelete, TunnelUpdate, UpdateFdbEntries},
        objects::id_of,
        resources::{Event, Push, ResourceType},
        topics,
    },
    plan::cache::{Profile, Received},
};

/// The version of stock's OVS agent, which a server may stamp on any cast.
const AGENT_VERSION: Version = Version(1, 7);

type Handling = LocalBoxFuture<'static, Result<(), Failure>>;

/// For the agent's state report. Every supported server can push these, and reporting a version that it cannot would
/// cost other agents their pushes.
pub(crate) fn resource_versions() -> BTreeMap<String, Version> {
    ResourceType::ALL.into_iter().map(|kind| (kind.to_string(), kind.oldest())).collect()
}

pub(crate) fn all(cache: &Addr<ResourceCache>, profile: &Profile) -> Vec<Endpoint> {
    let mut kinds = vec![ResourceType::Port, ResourceType::Network];
    if profile.firewall {
        kinds.push(ResourceType::Subnet);
        kinds.extend([ResourceType::SecurityGroup, ResourceType::SecurityGroupRule, ResourceType::AddressGroup]);
    }
    kinds.extend(profile.qos.then_some(ResourceType::QosPolicy));
    let mut endpoints = Vec::from_iter(kinds.into_iter().map(|kind| pushes(cache, kind)));
    if !profile.tunnel_types.is_empty() {
        let tunnels = Endpoint::fanouts("tunnels", [topics::TUNNEL_UPDATE, topics::TUNNEL_DELETE]);
        endpoints.push(tunnels.on(pass_on::<TunnelUpdate>(cache)).on(pass_on::<TunnelDelete>(cache)));
    }
    if profile.l2_population {
        endpoints.push(
            Endpoint::new(topics::L2_POPULATION)
                .on(pass_on::<AddFdbEntries>(cache))
                .on(pass_on::<RemoveFdbEntries>(cache))
                .on(pass_on::<UpdateFdbEntries>(cache)),
        );
    }
    if profile.distributed {
        endpoints.push(Endpoint::fanouts("dvr-macs", [topics::DVR_UPDATE]).on(pass_on::<DvrMacAddressUpdate>(cache)));
    }
    endpoints.into_iter().map(|endpoint| endpoint.version(AGENT_VERSION)).collect()
}

/// Listens to the newer versions too, because a server stops pushing the version of an agent that is disabled.
fn pushes(cache: &Addr<ResourceCache>, kind: ResourceType) -> Endpoint {
    let topics = kind.versions().iter().map(|&version| kind.topic(version));
    let (deleted, pushed) = (pass_on::<Deleted>(cache), pass_on::<Pushed>(cache));
    Endpoint::fanouts(kind.to_string(), topics).on(move |push: Push| {
        let (mut ids, mut items) = (Vec::new(), Vec::new());
        for primitive in &push.resource_list {
            if push.event_type == Event::Deleted {
                match id_of(primitive) {
                    Ok(id) => ids.push(id),
                    Err(error) => warn!("dropped the deletion of a {kind} that has no id: {error}"),
                }
            } else if let Received::Item(item) = receive(kind, primitive) {
                items.push(item);
            }
        }
        if push.event_type == Event::Deleted { deleted(Deleted(kind, ids)) } else { pushed(Pushed(items)) }
    })
}

fn pass_on<M>(cache: &Addr<ResourceCache>) -> impl Fn(M) -> Handling + use<M>
where
    M: Message<Result = ()> + Send + 'static,
    ResourceCache: Handler<M>,
{
    let cache = cache.clone();
    move |message| {
        let cache = cache.clone();
        async move { cache.call(message).map(Ok).await }.boxed_local()
    }
}
