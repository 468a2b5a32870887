//! Tells the server which ports are up, in several small calls at once.

use std::time::Duration;

use actix::Addr;
use futures::{StreamExt, stream::FuturesUnordered};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Life, change_of};
use tracing::warn;

use super::{actor::ResourceCache, fetch::Fetcher, pull::RETRY};
use crate::{
    msgs::{
        actors::cache::{FollowReports, NextReports, ReportOutcome},
        l2::{Device, UpdateDeviceList},
    },
    plan::cache::{Batch, DeviceStatus},
};

const IN_FLIGHT: usize = 4;

pub(crate) fn child(cache: &Addr<ResourceCache>, fetcher: &Fetcher) -> Child {
    let (cache, fetcher) = (cache.clone(), fetcher.clone());
    Child::task("reports", move |life| run(cache.clone(), fetcher.clone(), life))
}

async fn run(cache: Addr<ResourceCache>, fetcher: Fetcher, life: Life) -> anyhow::Result<()> {
    let mut due = cache.call(FollowReports).await;
    // Reports do not wait for the consumers. A table that comes unheard is asked for again by the pull that follows.
    let (mut calls, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        due.mark_unchanged();
        for batch in cache.call(NextReports(IN_FLIGHT - calls.len())).await {
            calls.push(send(&cache, &fetcher, batch));
        }
        if calls.is_empty() && resting.is_empty() {
            life.ready();
        }
        tokio::select! {
            biased;
            Some(outcome) = calls.next() => if let Err(Refusal { refused, trouble, was_answered, scatter }) = outcome {
                warn!(ports = ?refused.ports, "reporting ports failed: {trouble}");
                let what = format!("the server: {trouble}");
                if was_answered { life.waiting_for_item(what) } else { life.waiting(what) }
                cache.cast(ReportOutcome::Refused(refused.clone(), trouble));
                resting.push(async move {
                    tokio::time::sleep(RETRY.delay(refused.failures) + scatter).await;
                    refused
                });
            },
            Some(batch) = resting.next() => cache.cast(ReportOutcome::Due(batch)),
            () = change_of(Some(&mut due)), if calls.len() < IN_FLIGHT => {}
        }
    }
}

struct Refusal {
    /// The part of a batch that the server did not take.
    refused: Batch,
    trouble: String,
    /// The server is there, and has failed only these ports.
    was_answered: bool,
    scatter: Duration,
}

async fn send(cache: &Addr<ResourceCache>, fetcher: &Fetcher, mut batch: Batch) -> Result<(), Refusal> {
    let host = fetcher.profile.host.clone();
    let devices = |wanted| {
        batch
            .ports
            .iter()
            .filter(move |&(_, &status)| status == wanted)
            .map(|(port, _)| Device::Named(port.to_string()))
    };
    let call = UpdateDeviceList {
        devices_up: devices(DeviceStatus::Up).collect(),
        devices_down: devices(DeviceStatus::Down).collect(),
        agent_id: Some(UpdateDeviceList::own_agent_id(&host)),
        host: Some(host),
        refresh_tunnels: !batch.refreshes.is_empty(),
    };
    let outcome = match fetcher.heartbeat.bus().call_server(&call).await {
        Ok(outcome) => outcome,
        Err(error) => {
            let (trouble, scatter) = (error.to_string(), error.scatter());
            return Err(Refusal { refused: batch, trouble, was_answered: false, scatter });
        }
    };
    let mut refused = Batch { failures: batch.failures, ..Batch::default() };
    let failed = outcome.failed_devices_up.iter().chain(&outcome.failed_devices_down);
    for port in failed.filter_map(|device| device.name().parse::<PortId>().ok()) {
        refused.ports.extend(batch.ports.remove_entry(&port));
        refused.refreshes.extend(batch.refreshes.remove_entry(&port));
    }
    cache.cast(ReportOutcome::Acknowledged(batch));
    if refused.ports.is_empty() {
        return Ok(());
    }
    let trouble = "it failed to update the port's status".to_owned();
    Err(Refusal { refused, trouble, was_answered: true, scatter: Duration::ZERO })
}
