//! Asks the server what the cache wants to know.
//!
//! Listings of ports have slots of their own, and one that turns out slow gives its slot up. So no group or network,
//! whatever its size, delays the pull of anything else.

mod partial;

use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use isospin_model::SecurityGroupId;
use isospin_supervision::{Backoff, Child, Life};
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};
use tracing::warn;
use uuid::Uuid;

use super::{
    Cache,
    fetch::{self, Answer, PAGE, fetch},
    lock,
};
use crate::{
    bus::{Bus, RpcError},
    plan::cache::{Ask, Received, Ticket},
    telemetry::metrics,
};

/// Of listings, and as many of the other calls.
const IN_FLIGHT: usize = 4;
const SLOW: Duration = Duration::from_secs(2);
const MOST_SLOW_LISTINGS: usize = 32;
/// How long a stock server gets to list a group's members before those from the disk copy stand for it.
const PATIENCE_WITH_COPY: Duration = Duration::from_secs(5);
/// With no copy, doing without the list cuts members off. So one attempt has to fail, and the next to last this long.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(30);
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
    let (mut listings, mut slow) = (FuturesUnordered::new(), FuturesUnordered::new());
    let begin_round = |round| {
        cache.change(|state| {
            state.count_restores(cache.0.heartbeat.restores());
            state.pull_all(round);
        })
    };
    begin_round(*rounds.borrow_and_update());
    loop {
        loop {
            let (may_call, may_list) =
                (calls.len() < IN_FLIGHT, listings.len() < IN_FLIGHT && slow.len() < MOST_SLOW_LISTINGS);
            let has_room = |ask: Ask| if ask.is_listing() { may_list } else { may_call };
            let Some(ticket) = cache.state().next_pull_among(has_room) else { break };
            if ticket.ask.is_listing() {
                let (what, mut call) = (ticket.to_string(), ask(&cache, &bus, ticket).boxed_local());
                listings.push(async move { timeout(SLOW, &mut call).await.map_err(|_| (what, call)) });
            } else {
                calls.push(ask(&cache, &bus, ticket));
            }
        }
        metrics::queue_depth("pulls", cache.state().pull_backlog());
        if calls.is_empty() && resting.is_empty() {
            *lock(&cache.0.pull_trouble) = None;
        }
        if calls.is_empty() && listings.is_empty() && slow.is_empty() && resting.is_empty() {
            life.ready();
        }
        let outcome = tokio::select! {
            biased;
            Some(outcome) = calls.next() => {
                *lock(&cache.0.pull_trouble) = outcome.as_ref().err().map(|(ticket, error)| trouble(ticket, error));
                outcome
            }
            Some(listed) = listings.next() => listed.unwrap_or_else(|(what, call)| {
                life.waiting(format_args!("the server to list the {what}"));
                slow.push(call);
                Ok(())
            }),
            Some(outcome) = slow.next() => outcome,
            Some(ticket) = resting.next() => {
                cache.change(|state| state.pull_failed(ticket));
                Ok(())
            }
            () = cache.0.to_pull.notified() => Ok(()),
            changed = rounds.changed() => {
                changed?;
                begin_round(*rounds.borrow_and_update());
                Ok(())
            }
        };
        if let Err((ticket, error)) = outcome {
            let trouble = trouble(&ticket, &error);
            warn!(ids = ?ticket.ids, "{trouble}");
            life.waiting(format_args!("the server: {trouble}"));
            resting.push(async move {
                sleep(RETRY.delay(ticket.failures) + error.scatter()).await;
                ticket
            });
        }
    }
}

fn trouble(ticket: &Ticket, error: &RpcError) -> String {
    format!("pulling {ticket} failed: {error}")
}

async fn ask(cache: &Cache, bus: &Bus, ticket: Ticket) -> Result<(), (Ticket, RpcError)> {
    match fetch_or_do_without(cache, bus, &ticket).await {
        Err(error) => return Err((ticket, error)),
        Ok(Answer::Tunnels(_, tunnels)) => cache.change(|state| state.tunnels_synced(ticket, tunnels)),
        Ok(Answer::DvrMacs(own, all)) => cache.change(|state| state.dvr_macs_pulled(ticket, own.mac_address, &all)),
        Ok(Answer::Objects(answer)) => {
            take(cache, &ticket, &answer).await;
            cache.change(|state| state.finish_pull(ticket, &answer));
        }
    }
    Ok(())
}

async fn take(cache: &Cache, ticket: &Ticket, answer: &[Received]) {
    for page in answer.chunks(PAGE) {
        cache.change(|state| state.take_part(ticket, page));
        if page.len() == PAGE {
            yield_now().await;
        }
    }
}

/// A stock server says nothing when its reply is too large for the broker.
async fn fetch_or_do_without(cache: &Cache, bus: &Bus, ticket: &Ticket) -> Result<Answer, RpcError> {
    let mut call = pin!(fetch(cache, bus, ticket));
    let group = match ticket.ids[..] {
        [group] if ticket.ask == Ask::Members && !cache.0.heartbeat.server_is_isospin() => SecurityGroupId(group),
        _ => return call.await,
    };
    cache.0.disk.recalled(group).await;
    let remembered = cache.state().remembers_members(group);
    if !remembered && ticket.failures == 0 {
        return call.await;
    }
    let overdue = async {
        sleep(if remembered { PATIENCE_WITH_COPY } else { PATIENCE_AFTER_FAILURE }).await;
        check_known_members(cache, bus, group).await;
    };
    let answer = tokio::select! {
        biased;
        answer = &mut call => answer,
        () = overdue => return call.await,
    };
    if matches!(answer, Err(RpcError::Timeout { .. } | RpcError::Remote(_))) {
        check_known_members(cache, bus, group).await;
    }
    answer
}

/// A failure leaves all as it was, until the next attempt at the whole list is overdue.
async fn check_known_members(cache: &Cache, bus: &Bus, group: SecurityGroupId) {
    let (ticket, mut ids) = cache.change(|state| state.check_known_members(group));
    // With no member to ask for, a call must still show that the server is there.
    ids.push(Uuid::nil());
    if let Ok(answer) = fetch::ports(bus, &ids).await {
        take(cache, &ticket, &answer).await;
        cache.change(|state| state.known_members_checked(&ticket, &answer));
    }
}
