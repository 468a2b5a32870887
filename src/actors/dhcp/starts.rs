//! Shares out the starts of networks among projects.
//!
//! A start costs the server, the switch and this host far more than a change to a served network, which has to wait
//! behind it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_supervision::{Call, Child, Mailbox, handlers};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use crate::msgs::actors::dhcp::{JoinStartQueue, ServedNetworkChanged, StartQueue};

/// Networks that start together share the server's and the switch's transactions.
const AT_ONCE: usize = 16;
/// While other projects are busy, each of a project's several starts takes this many of those slots.
const SLOTS_BESIDE_OTHERS: u32 = 4;
/// A network whose start takes longer goes on without holding up the next.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// While other projects are busy, one with more networks waiting starts one at a time, and rests after each.
const BACKLOG: usize = 16;
/// How long a project counts as busy after a change to a served network.
const BUSY_FOR: Duration = Duration::from_secs(60);
/// In times the start's length. dnsmasq and the OVS agent do their part of a start in this time.
const REST: u32 = 2;
/// A start that took longer was waiting, not working.
const LONGEST_REST: Duration = Duration::from_millis(200);

/// A network takes its project's permit first, and then a slot.
pub(crate) struct Starts {
    slots: Arc<Semaphore>,
    /// Of the projects that have had a network waiting since the last message.
    queues: BTreeMap<Option<String>, Arc<Semaphore>>,
    changes: watch::Sender<BTreeMap<Option<String>, Instant>>,
}

handlers!(Starts { JoinStartQueue => join, ServedNetworkChanged => note_change });

impl Actor for Starts {
    type Context = Context<Self>;
}

impl Default for Starts {
    fn default() -> Self {
        Self { slots: Arc::new(Semaphore::new(AT_ONCE)), queues: BTreeMap::new(), changes: watch::Sender::default() }
    }
}

impl Starts {
    pub(crate) fn child(mailbox: &Mailbox<Self>) -> Child {
        Child::actor("starts", mailbox, async |_| Self::default())
    }

    fn join(&mut self, JoinStartQueue(project): JoinStartQueue) -> StartQueue {
        self.queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        let project = self.queues.entry(project).or_insert_with(|| Arc::new(Semaphore::new(1))).clone();
        StartQueue { slots: self.slots.clone(), project, changes: self.changes.subscribe() }
    }

    fn note_change(&mut self, ServedNetworkChanged(project): ServedNetworkChanged) {
        self.changes.send_modify(|changes| {
            changes.retain(|_, when| when.elapsed() < BUSY_FOR);
            changes.insert(project, Instant::now());
        });
    }
}

/// Waits for a turn, and keeps it until `start` is done or overdue.
pub(super) async fn in_turn(
    starts: &Addr<Starts>,
    project: Option<String>,
    start: impl Future<Output = ()>,
) -> Result<()> {
    take_turn(starts.call(JoinStartQueue(project.clone())).await, project, start).await
}

async fn take_turn(queue: StartQueue, project: Option<String>, start: impl Future<Output = ()>) -> Result<()> {
    let first = queue.project.acquire().await?;
    let others_are_busy =
        || queue.changes.borrow().iter().any(|(other, when)| *other != project && when.elapsed() < BUSY_FOR);
    // One reference is `Starts`', and one this network's.
    let is_one_of_several = Arc::strong_count(&queue.project) > 2;
    let slot =
        queue.slots.acquire_many(if is_one_of_several && others_are_busy() { SLOTS_BESIDE_OTHERS } else { 1 }).await?;
    let kept = (others_are_busy() && Arc::strong_count(&queue.project) > BACKLOG).then_some(first);
    let began = Instant::now();
    timeout(LONGEST_TURN, start).await.ok();
    drop(slot);
    if kept.is_some() {
        sleep((began.elapsed() * REST).min(LONGEST_REST)).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const START: Duration = Duration::from_millis(50);

    /// When each network began, in starts' lengths, after a change to a network of `busy`.
    async fn beginnings(projects: &[&str], busy: &str) -> Vec<u128> {
        let (starts, zero) = (std::cell::RefCell::new(Starts::default()), Instant::now());
        starts.borrow_mut().note_change(ServedNetworkChanged(Some(busy.to_owned())));
        let start = async |project: &&str| {
            let mut began = 0;
            let work = async {
                began = zero.elapsed().as_millis() / START.as_millis();
                sleep(START).await;
            };
            let queue = starts.borrow_mut().join(JoinStartQueue(Some((*project).to_owned())));
            take_turn(queue, Some((*project).to_owned()), work).await.unwrap();
            began
        };
        join_all(projects.iter().map(start)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_networks_start_four_at_once() {
        assert_eq!(beginnings(&["a"; 9], "b").await, [0, 0, 0, 0, 1, 1, 1, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_is_not_slowed_while_no_other_project_is_busy() {
        assert_eq!(beginnings(&["a"; 33], "a").await[15..], [&[0][..], &[1; 16], &[2]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_delays_only_its_own_project() {
        let began = beginnings(&[&["a"; 25][..], &["b", "b"]].concat(), "b").await;
        assert_eq!(began[..8], [0, 0, 0, 0, 1, 4, 7, 10]);
        assert_eq!(began[25..], [1, 1]);
    }
}
