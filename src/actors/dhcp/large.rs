//! Pulls the networks that are large or slow, each by itself, so that no other network waits for them.
//!
//! A stock server's answer never comes if it is too large for the broker. That also goes for its list of this host's
//! networks, which has all their ports.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use isospin_model::NetworkId;
use isospin_supervision::{Call, Child, Life, until};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::pull::NetworkPuller;
use crate::{
    actors::namespace::pull::RETRY,
    msgs::{
        actors::dhcp::{BeginLargePull, FinishLargePull, FollowLargePulls, LargePulls, Listed},
        inspect::Difference,
    },
};

const AT_ONCE: usize = 8;
const UNLISTED: &str = "the server does not list this host's networks, whose ports may be too many for one message";

pub(crate) fn child(puller: NetworkPuller) -> Child {
    Child::task("large-networks", move |life| run(life, puller.clone()))
}

/// What the server has yet to answer.
pub(super) fn awaited(pulls: &LargePulls) -> Vec<Difference> {
    let each = pulls.networks.iter().map(|(network, trouble)| {
        let why = trouble.as_deref().unwrap_or("no answer yet");
        Difference::new(format_args!("network {network}"), format_args!("the server has not listed its ports: {why}"))
    });
    each.chain(pulls.is_unlisted.then(|| Difference::new("server", UNLISTED))).collect()
}

async fn run(life: Life, puller: NetworkPuller) -> Result<()> {
    let (mut pulls, slots) = (puller.cache.call(FollowLargePulls).await, Semaphore::new(AT_ONCE));
    let (mut calls, mut listing) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut called = BTreeSet::new();
    loop {
        let networks = Vec::from_iter(pulls.borrow_and_update().networks.keys().copied());
        for network in networks.into_iter().filter(|&network| called.insert(network)) {
            calls.push(pull_while_wanted(&puller, network, &slots, pulls.clone()).map(move |()| network));
        }
        if pulls.borrow().is_unlisted && listing.is_empty() {
            listing.push(wait_until_listed(&puller));
        }
        let awaited = awaited(&pulls.borrow());
        match awaited.first() {
            Some(Difference { object, problem }) => life.waiting_for_item(format_args!("{object}: {problem}")),
            None => life.ready(),
        }
        tokio::select! {
            Some(network) = calls.next() => {
                called.remove(&network);
            }
            Some(()) = listing.next() => {}
            changed = pulls.changed() => changed?,
        }
    }
}

async fn pull_while_wanted(
    puller: &NetworkPuller,
    network: NetworkId,
    slots: &Semaphore,
    mut pulls: watch::Receiver<LargePulls>,
) {
    let attempts = async {
        let mut failures = 0;
        loop {
            let slot = slots.acquire().await;
            puller.cache.call(BeginLargePull(network)).await;
            let outcome = puller.whole(network).await.map_err(|error| format!("{error:#}"));
            drop(slot);
            failures = if outcome.is_err() { failures + 1 } else { 0 };
            if !puller.cache.call(FinishLargePull(network, outcome)).await {
                return;
            }
            if failures > 0 {
                sleep(RETRY.delay(failures - 1)).await;
            }
        }
    };
    tokio::select! {
        () = attempts => {}
        () = until(&mut pulls, |pulls| !pulls.networks.contains_key(&network)) => {}
    }
}

async fn wait_until_listed(puller: &NetworkPuller) {
    for failures in 0.. {
        if puller.list().await.is_ok() {
            break;
        }
        sleep(RETRY.delay(failures)).await;
    }
    puller.cache.call(Listed).await;
}
