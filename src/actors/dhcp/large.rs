//! Pulls the networks that are large or slow, each by itself, so that no other network waits for them.
//!
//! A stock server's answer never comes if it is too large for the broker. That also goes for its list of this host's
//! networks, which has all their ports.

use std::rc::Rc;

use anyhow::Result;
use futures::{StreamExt, future::abortable, stream::FuturesUnordered};
use isospin_model::NetworkId;
use isospin_supervision::{Child, Life};
use tokio::{sync::Semaphore, time::sleep};

use super::{agent::Agent, large_pulls::Pull};
use crate::{actors::namespace::pull::RETRY, msgs::inspect::Difference};

const AT_ONCE: usize = 8;

impl Agent {
    pub(crate) fn large_networks(self: &Rc<Self>) -> Child {
        let agent = self.clone();
        Child::task("large-networks", move |life| agent.clone().pull_large(life))
    }

    async fn pull_large(self: Rc<Self>, life: Life) -> Result<()> {
        let (large, slots) = (&self.large, Semaphore::new(AT_ONCE));
        let (mut calls, mut listing) = (FuturesUnordered::new(), FuturesUnordered::new());
        // The calls of an earlier incarnation have ended with it.
        large.pulls.borrow_mut().values_mut().for_each(|pull| pull.call = None);
        loop {
            for (&network, pull) in large.pulls.borrow_mut().iter_mut().filter(|(_, pull)| pull.call.is_none()) {
                let (call, handle) = abortable(self.pull_until_answered(network, &slots));
                pull.call = Some(handle);
                calls.push(call);
            }
            if large.is_unlisted() && listing.is_empty() {
                listing.push(self.wait_until_listed());
            }
            match large.awaited().first() {
                Some(Difference { object, problem }) => life.waiting(format_args!("{object}: {problem}")),
                None => life.ready(),
            }
            tokio::select! {
                Some(_) = calls.next() => large.finished.notify_waiters(),
                Some(()) = listing.next() => {}
                () = large.asked.notified() => {}
            }
        }
    }

    async fn pull_until_answered(&self, network: NetworkId, slots: &Semaphore) {
        let edit = |edit: &dyn Fn(&mut Pull)| self.large.pulls.borrow_mut().get_mut(&network).map(edit);
        for failures in 0.. {
            let slot = slots.acquire().await;
            edit(&|pull| pull.is_due = false);
            match self.pull_whole(network).await {
                Ok(wanted) => {
                    self.networks.set(network, wanted);
                    edit(&|pull| (pull.call, pull.trouble) = (None, None));
                    self.large.pulls.borrow_mut().retain(|id, pull| *id != network || pull.is_due);
                    return;
                }
                Err(error) => {
                    edit(&|pull| pull.trouble = Some(format!("{error:#}")));
                    self.large.asked.notify_one();
                }
            }
            drop(slot);
            sleep(RETRY.delay(failures)).await;
        }
    }

    async fn wait_until_listed(&self) {
        for failures in 0.. {
            if self.bus.call_server(&self.listing()).await.is_ok() {
                break;
            }
            sleep(RETRY.delay(failures)).await;
        }
        self.large.is_unlisted.set(false);
        self.networks.refresh_all();
    }
}
