//! Asks the server what the cache wants to know.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use isospin_supervision::{Backoff, Child, Life};
use serde_json::{Map, json};
use tracing::warn;

use super::{Cache, endpoints::receive, lock};
use crate::{
    bus::{Bus, RpcError},
    msgs::{
        dvr::{DvrMac, GetDvrMacAddressByHost, GetDvrMacAddressList},
        l2::TunnelSync,
        resources::{BulkPull, Pull, ResourceType},
    },
    plan::cache::{Ask, Profile, Ticket},
    telemetry::metrics,
};

const IN_FLIGHT: usize = 4;
pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

pub(super) fn child(cache: &Cache, bus: &Bus) -> Child {
    let (cache, bus) = (cache.clone(), bus.clone());
    Child::task("pull", move |life| run(cache.clone(), bus.clone(), life))
}

async fn run(cache: Cache, bus: Bus, life: Life) -> anyhow::Result<()> {
    cache.change(|state| state.abandon_pulls());
    let mut rounds = cache.0.heartbeat.pulls();
    life.wait_until("the first state report", &mut rounds, |&round| (round > 0).then_some(())).await;
    let (mut calls, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let round = *rounds.borrow_and_update();
        cache.change(|state| state.pull_all(round));
        while calls.len() < IN_FLIGHT
            && let Some(ticket) = cache.change(|state| state.next_pull())
        {
            calls.push(ask(&cache, &bus, ticket));
        }
        metrics::queue_depth("pulls", cache.state().pull_backlog());
        if calls.is_empty() && resting.is_empty() {
            *lock(&cache.0.pull_trouble) = None;
            life.ready();
        }
        tokio::select! {
            biased;
            Some(outcome) = calls.next() => if let Err((ticket, error)) = outcome {
                let trouble = format!("pulling {:?} failed: {error}", ticket.ask);
                warn!(ids = ?ticket.ids, "{trouble}");
                life.waiting(format_args!("the server: {trouble}"));
                *lock(&cache.0.pull_trouble) = Some(trouble);
                resting.push(async move {
                    tokio::time::sleep(RETRY.delay(ticket.failures) + error.scatter()).await;
                    ticket
                });
            },
            Some(ticket) = resting.next() => cache.change(|state| state.pull_failed(ticket)),
            () = cache.0.to_pull.notified(), if calls.len() < IN_FLIGHT => {}
            changed = rounds.changed() => changed?,
        }
    }
}

async fn ask(cache: &Cache, bus: &Bus, ticket: Ticket) -> Result<(), (Ticket, RpcError)> {
    let (kind, field) = match ticket.ask {
        Ask::Tunnels(tunnel_type) => {
            let Profile { host, local_ip, .. } = cache.state().profile().clone();
            let tunnel_ip = local_ip.expect("a host with no endpoint has no tunnel types");
            return match bus.call_server(&TunnelSync { tunnel_ip, tunnel_type, host }).await {
                Ok(answer) => {
                    cache.change(|state| state.tunnels_synced(ticket, answer.tunnels));
                    Ok(())
                }
                Err(error) => Err((ticket, error)),
            };
        }
        Ask::DvrMacs => {
            let host = cache.state().profile().host.clone();
            return match dvr_macs(bus, host).await {
                Ok((own, all)) => {
                    cache.change(|state| state.dvr_macs_pulled(ticket, own.mac_address, &all));
                    Ok(())
                }
                Err(error) => Err((ticket, error)),
            };
        }
        Ask::Port => (ResourceType::Port, "id"),
        Ask::Members => (ResourceType::Port, "security_group_ids"),
        Ask::NetworkPorts | Ask::Vips => (ResourceType::Port, "network_id"),
        Ask::Network => (ResourceType::Network, "id"),
        Ask::SecurityGroup => (ResourceType::SecurityGroup, "id"),
        Ask::Rules => (ResourceType::SecurityGroupRule, "security_group_id"),
        Ask::AddressGroup => (ResourceType::AddressGroup, "id"),
        Ask::QosPolicy => (ResourceType::QosPolicy, "id"),
    };
    let (resource_type, version) = (kind.to_string(), Some(kind.oldest()));
    let answer = match ticket.ids[..] {
        [policy] if kind == ResourceType::QosPolicy => {
            bus.call_server(&Pull { resource_type, version, resource_id: policy.to_string() }).await.map(Vec::from_iter)
        }
        _ => {
            let mut filters = Map::from_iter([(field.to_owned(), json!(ticket.ids))]);
            if ticket.ask == Ask::Vips {
                filters.insert("device_owner".to_owned(), json!(cache.state().profile().vip_owners));
            }
            bus.call_server(&BulkPull { resource_type, version, filter_kwargs: Some(filters) }).await
        }
    };
    match answer {
        Ok(primitives) => {
            let answer = primitives.into_iter().map(|primitive| receive(kind, &primitive)).collect();
            cache.change(|state| state.answered(ticket, answer));
            Ok(())
        }
        Err(error) => Err((ticket, error)),
    }
}

async fn dvr_macs(bus: &Bus, host: String) -> Result<(DvrMac, Vec<DvrMac>), RpcError> {
    Ok((bus.call_server(&GetDvrMacAddressByHost { host }).await?, bus.call_server(&GetDvrMacAddressList {}).await?))
}
