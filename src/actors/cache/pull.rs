//! Asks the server what the cache wants to know.
//!
//! Listings of ports have slots of their own, and one that turns out slow gives its slot up. So no group or network,
//! whatever its size, delays the pull of anything else.

use std::{pin::pin, time::Duration};

use actix::Addr;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use isospin_model::SecurityGroupId;
use isospin_supervision::{Backoff, Call, Child, Life, change_of};
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};
use tracing::warn;
use uuid::Uuid;

use super::{actor::ResourceCache, fetch::Fetcher};
use crate::{
    bus::RpcError,
    msgs::actors::cache::{
        Answer, CheckKnownMembers, FollowPulls, KnownMembersChecked, NextPulls, PAGE, PullEverything, PullFailed,
        Pulled, PulledPage, RemembersMembers,
    },
    plan::cache::{Ask, PullRequest, Received},
};

/// Of listings, and as many of the other calls.
const IN_FLIGHT: usize = 4;
const SLOW: Duration = Duration::from_secs(2);
const MOST_SLOW_LISTINGS: usize = 32;
/// How long a stock server gets to list a group's members before those from the disk copy stand for it.
const TIMEOUT_WITH_COPY: Duration = Duration::from_secs(5);
/// With no copy, doing without the list cuts members off. So one attempt has to fail, and the next to last this long.
const TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(30);
pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

#[derive(Clone)]
struct Puller {
    cache: Addr<ResourceCache>,
    fetcher: Fetcher,
}

pub(crate) fn child(cache: &Addr<ResourceCache>, fetcher: &Fetcher) -> Child {
    let puller = Puller { cache: cache.clone(), fetcher: fetcher.clone() };
    Child::task("pull", move |life| puller.clone().run(life))
}

impl Puller {
    async fn run(self, life: Life) -> anyhow::Result<()> {
        let (cache, heartbeat) = (&self.cache, &self.fetcher.heartbeat);
        let mut rounds = heartbeat.pulls();
        life.wait_until("the first state report", &mut rounds, |&round| (round > 0).then_some(())).await;
        let mut due = cache.call(FollowPulls).await;
        let (mut calls, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut listings, mut slow) = (FuturesUnordered::new(), FuturesUnordered::new());
        let begin_round = |round| cache.cast(PullEverything { round, restores: heartbeat.restores() });
        begin_round(*rounds.borrow_and_update());
        let mut last_trouble = None;
        loop {
            if calls.is_empty() && resting.is_empty() {
                last_trouble = None;
            }
            due.mark_unchanged();
            let room = NextPulls {
                calls: IN_FLIGHT - calls.len(),
                listings: if slow.len() < MOST_SLOW_LISTINGS { IN_FLIGHT - listings.len() } else { 0 },
                trouble: last_trouble.clone(),
            };
            for pull_request in cache.call(room).await {
                if pull_request.ask.is_listing() {
                    let (what, mut call) = (pull_request.to_string(), self.pull(pull_request).boxed_local());
                    listings.push(async move { timeout(SLOW, &mut call).await.map_err(|_| (what, call)) });
                } else {
                    calls.push(self.pull(pull_request));
                }
            }
            if calls.is_empty() && listings.is_empty() && slow.is_empty() && resting.is_empty() {
                life.ready();
            }
            let outcome = tokio::select! {
                biased;
                Some(outcome) = calls.next() => {
                    last_trouble = outcome.as_ref().err().map(|(pull_request, error)| trouble(pull_request, error));
                    outcome
                }
                Some(listed) = listings.next() => listed.unwrap_or_else(|(what, call)| {
                    life.waiting_for_item(format_args!("the server to list the {what}"));
                    slow.push(call);
                    Ok(())
                }),
                Some(outcome) = slow.next() => outcome,
                Some(pull_request) = resting.next() => {
                    cache.cast(PullFailed(pull_request));
                    Ok(())
                }
                changed = rounds.changed() => {
                    changed?;
                    begin_round(*rounds.borrow_and_update());
                    Ok(())
                }
                () = change_of(Some(&mut due)) => Ok(()),
            };
            if let Err((pull_request, error)) = outcome {
                let trouble = trouble(&pull_request, &error);
                warn!(ids = ?pull_request.ids, "{trouble}");
                // One group or network can be too large to list.
                let wait = if pull_request.ask.is_listing() { Life::waiting_for_item } else { Life::waiting };
                wait(&life, format!("the server: {trouble}"));
                resting.push(async move {
                    sleep(RETRY.delay(pull_request.failures) + error.scatter()).await;
                    pull_request
                });
            }
        }
    }

    async fn pull(&self, pull_request: PullRequest) -> Result<(), (PullRequest, RpcError)> {
        let answer = match self.fetch_or_do_without(&pull_request).await {
            Ok(answer) => answer,
            Err(error) => return Err((pull_request, error)),
        };
        if let Answer::Objects(objects) = &answer {
            self.hand_over(&pull_request, objects.chunks_exact(PAGE)).await;
        }
        self.cache.cast(Pulled(pull_request, answer));
        Ok(())
    }

    async fn hand_over(&self, pull_request: &PullRequest, pages: impl Iterator<Item = &[Received]>) {
        for page in pages {
            self.cache.call(PulledPage(pull_request.clone(), page.to_vec())).await;
            yield_now().await;
        }
    }

    /// A stock server says nothing when its reply is too large for the broker.
    async fn fetch_or_do_without(&self, pull_request: &PullRequest) -> Result<Answer, RpcError> {
        let mut call = pin!(self.fetcher.fetch(pull_request));
        let is_stock = !self.fetcher.heartbeat.server_is_isospin();
        let group = match pull_request.ids[..] {
            [group] if pull_request.ask == Ask::Members && is_stock => SecurityGroupId(group),
            _ => return call.await,
        };
        let remembered = self.cache.call(RemembersMembers(group)).await.wait().await;
        if !remembered && pull_request.failures == 0 {
            return call.await;
        }
        let overdue = async {
            sleep(if remembered { TIMEOUT_WITH_COPY } else { TIMEOUT_AFTER_FAILURE }).await;
            self.check_known_members(group).await;
        };
        let answer = tokio::select! {
            biased;
            answer = &mut call => answer,
            () = overdue => return call.await,
        };
        if matches!(answer, Err(RpcError::Timeout { .. } | RpcError::Remote(_))) {
            self.check_known_members(group).await;
        }
        answer
    }

    /// A failure leaves all as it was, until the next attempt at the whole list is overdue.
    async fn check_known_members(&self, group: SecurityGroupId) {
        let (pull_request, mut ids) = self.cache.call(CheckKnownMembers(group)).await;
        // With no member to ask for, a call must still show that the server is there.
        ids.push(Uuid::nil());
        if let Ok(answer) = self.fetcher.ports(&ids).await {
            self.hand_over(&pull_request, answer.chunks(PAGE)).await;
            self.cache.cast(KnownMembersChecked(pull_request, answer));
        }
    }
}

fn trouble(pull_request: &PullRequest, error: &RpcError) -> String {
    format!("pulling {pull_request} failed: {error}")
}
