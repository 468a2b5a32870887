//! The casts that the OVS agent listens to.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use tracing::warn;

use super::Cache;
use crate::{
    bus::Endpoint,
    msgs::{
        Version,
        dvr::DvrMacAddressUpdate,
        l2::{AddFdbEntries, RemoveFdbEntries, TunnelDelete, TunnelUpdate, UpdateFdbEntries},
        objects::id_of,
        resources::{Event, Push, ResourceType},
        topics,
    },
    plan::cache::{HostState, Item, Profile, Received},
};

/// The version of stock's OVS agent, which a server may stamp on any cast.
const AGENT_VERSION: Version = Version(1, 7);

/// For the agent's state report. Every supported server can push these, and reporting a version that it cannot would
/// cost other agents their pushes.
pub(crate) fn resource_versions() -> BTreeMap<String, Version> {
    ResourceType::ALL.into_iter().map(|kind| (kind.to_string(), kind.oldest())).collect()
}

pub(super) fn all(cache: &Cache) -> Vec<Endpoint> {
    let Profile { firewall, qos, l2_population, distributed, tunnel_types, .. } = cache.state().profile().clone();
    let mut kinds = vec![ResourceType::Port, ResourceType::Network];
    if firewall {
        kinds.push(ResourceType::Subnet);
        kinds.extend([ResourceType::SecurityGroup, ResourceType::SecurityGroupRule, ResourceType::AddressGroup]);
    }
    kinds.extend(qos.then_some(ResourceType::QosPolicy));
    let mut endpoints = Vec::from_iter(kinds.into_iter().map(|kind| pushes(cache, kind)));
    if !tunnel_types.is_empty() {
        endpoints.push(
            Endpoint::fanouts("tunnels", [topics::TUNNEL_UPDATE, topics::TUNNEL_DELETE])
                .on_cast(apply(cache, |state, cast: TunnelUpdate| {
                    state.tunnel_updated(cast.tunnel_type, cast.tunnel_ip)
                }))
                .on_cast(apply(cache, |state, cast: TunnelDelete| {
                    state.tunnel_deleted(cast.tunnel_type, cast.tunnel_ip)
                })),
        );
    }
    if l2_population {
        endpoints.push(
            Endpoint::new(topics::L2_POPULATION)
                .on_cast(apply(cache, |state, cast: AddFdbEntries| state.add_fdb_entries(cast.fdb_entries)))
                .on_cast(apply(cache, |state, cast: RemoveFdbEntries| state.remove_fdb_entries(cast.fdb_entries)))
                .on_cast(apply(cache, |state, cast: UpdateFdbEntries| state.update_fdb_entries(cast.fdb_entries))),
        );
    }
    if distributed {
        let updated = apply(cache, |state, cast: DvrMacAddressUpdate| state.dvr_macs_updated(&cast.dvr_macs));
        endpoints.push(Endpoint::fanouts("dvr-macs", [topics::DVR_UPDATE]).on_cast(updated));
    }
    endpoints.into_iter().map(|endpoint| endpoint.version(AGENT_VERSION)).collect()
}

/// Listens to the newer versions too, because a server stops pushing the version of an agent that is disabled.
fn pushes(cache: &Cache, kind: ResourceType) -> Endpoint {
    let topics = kind.versions().iter().map(|&version| kind.topic(version));
    let told = cache.clone();
    Endpoint::fanouts(kind.to_string(), topics).on_cast(apply(cache, move |state, push: Push| {
        for primitive in &push.resource_list {
            if push.event_type == Event::Deleted {
                match id_of(primitive) {
                    Ok(id) => state.deleted(kind, id),
                    Err(error) => warn!("dropped the deletion of a {kind} that has no id: {error}"),
                }
            } else if let Received::Item(item) = receive(kind, primitive) {
                if let Item::Port(port) = &item {
                    told.tell_of_pushed(port);
                }
                state.pushed(item);
            }
        }
    }))
}

pub(super) fn receive(kind: ResourceType, primitive: &RawValue) -> Received {
    let received = Received::read(kind, primitive);
    if let Received::Unreadable { id, reason } = &received {
        warn!(?id, "cannot read a {kind} from the server: {reason}");
    }
    received
}

fn apply<M, F: Fn(&mut HostState, M) + 'static>(cache: &Cache, change: F) -> impl Fn(M) + use<M, F> {
    let cache = cache.clone();
    move |cast| cache.change(|state| change(state, cast))
}
