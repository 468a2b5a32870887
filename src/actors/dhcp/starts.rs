//! Shares out the starts of networks among projects.
//!
//! A start costs the server, the switch and this host far more than a change to a served network, which has to wait
//! behind it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

const AT_ONCE: usize = 4;
/// A network whose start takes longer goes on without holding up the next.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// A project with more networks waiting starts one at a time, and rests after each.
const BACKLOG: usize = 16;
/// In times the start's length. dnsmasq and the OVS agent do their part of a start in this time.
const REST: u32 = 2;
/// A start that took longer was waiting, not working.
const LONGEST_REST: Duration = Duration::from_millis(200);

pub(super) struct Starts {
    slots: Semaphore,
    /// Only the first of a project's networks competes for a slot. Each that waits holds a reference.
    queues: RefCell<BTreeMap<Option<String>, Rc<Semaphore>>>,
}

impl Default for Starts {
    fn default() -> Self {
        Self { slots: Semaphore::new(AT_ONCE), queues: RefCell::default() }
    }
}

impl Starts {
    /// Waits for a turn, and keeps it until `start` is done or overdue.
    pub(super) async fn in_turn(&self, project: Option<String>, start: impl Future<Output = ()>) -> Result<()> {
        let queue = self.queue(project);
        let first = queue.acquire().await?;
        let slot = self.slots.acquire().await?;
        let kept = (Rc::strong_count(&queue) > BACKLOG).then_some(first);
        let began = Instant::now();
        timeout(LONGEST_TURN, start).await.ok();
        drop(slot);
        if kept.is_some() {
            sleep((began.elapsed() * REST).min(LONGEST_REST)).await;
        }
        Ok(())
    }

    fn queue(&self, project: Option<String>) -> Rc<Semaphore> {
        let mut queues = self.queues.borrow_mut();
        queues.retain(|_, queue| Rc::strong_count(queue) > 1);
        queues.entry(project).or_insert_with(|| Rc::new(Semaphore::new(1))).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const START: Duration = Duration::from_millis(50);

    /// When each network began, in starts' lengths.
    async fn beginnings(projects: &[&str]) -> Vec<u128> {
        let (starts, zero) = (Starts::default(), Instant::now());
        let start = async |project: &&str| {
            let mut began = 0;
            let work = async {
                began = zero.elapsed().as_millis() / START.as_millis();
                sleep(START).await;
            };
            starts.in_turn(Some((*project).to_owned()), work).await.unwrap();
            began
        };
        join_all(projects.iter().map(start)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_networks_start_four_at_once() {
        assert_eq!(beginnings(&["a"; 9]).await, [0, 0, 0, 0, 1, 1, 1, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_delays_only_its_own_project() {
        let began = beginnings(&[&["a"; 25][..], &["b", "b"]].concat()).await;
        assert_eq!(began[..8], [0, 0, 0, 0, 1, 4, 7, 10]);
        assert_eq!(began[25..], [1, 1]);
    }
}
