//! The loop that keeps a list of children running. A group runs one such loop for each member.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use tokio::time::{Instant, sleep_until};

use crate::{
    Child, Exit, ExitKind, State,
    incarnation::Incarnation,
    node::Node,
    policy::{History, Verdict},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    OneForOne,
    RestForOne,
    /// It ends as a child does, and leaves the restart to the supervisor above.
    PassOn,
}

pub(crate) struct Supervisor {
    strategy: Strategy,
    slots: Vec<Slot>,
}

struct Slot {
    child: Child,
    node: Arc<Node>,
    history: History,
    phase: Phase,
}

enum Phase {
    /// To be started when its turn comes.
    Due,
    Starting(Incarnation),
    Up(Incarnation),
    Delayed(Instant),
}

enum Change {
    Started,
    Ended(Exit, Duration),
    DelayOver,
    Retried,
}

impl Supervisor {
    pub(crate) fn new(strategy: Strategy, children: impl IntoIterator<Item = (Child, Arc<Node>)>) -> Self {
        let slot = |(child, node)| Slot { child, node, history: History::default(), phase: Phase::Due };
        Self { strategy, slots: children.into_iter().map(slot).collect() }
    }

    /// `started` is called once, when no child is starting any more.
    pub(crate) async fn run(mut self, stop: impl Future<Output = Exit>, started: impl FnOnce()) -> Exit {
        let mut stop = pin!(stop);
        let mut started = Some(started);
        loop {
            self.start_due(started.is_some());
            if !self.slots.iter().any(|slot| matches!(slot.phase, Phase::Starting(_)))
                && let Some(started) = started.take()
            {
                started();
            }
            let (index, change) = tokio::select! {
                biased;
                why = &mut stop => {
                    self.stop_from(0, &why).await;
                    return why;
                }
                change = self.next_change() => change,
            };
            let slot = &mut self.slots[index];
            match (change, std::mem::replace(&mut slot.phase, Phase::Due)) {
                (Change::Started, Phase::Starting(running)) => slot.phase = Phase::Up(running),
                (Change::Started | Change::DelayOver, _) => {}
                (Change::Retried, _) => slot.history = History::default(),
                (Change::Ended(exit, _), _) if self.strategy == Strategy::PassOn => {
                    return Exit::new(exit.kind, format_args!("{}: {}", slot.node.name(), exit.reason));
                }
                (Change::Ended(exit, lived), over) => {
                    drop(over);
                    self.recover(index, exit, lived).await;
                }
            }
        }
    }

    fn start_due(&mut self, first_time: bool) {
        for slot in &mut self.slots {
            if matches!(slot.phase, Phase::Due) {
                slot.phase = Phase::Starting(Incarnation::start(&slot.child, &slot.node));
            }
            let has_dependants = self.strategy == Strategy::RestForOne || slot.child.restarts_from.is_some();
            match slot.phase {
                Phase::Starting(_) if has_dependants || first_time => return,
                Phase::Delayed(_) if has_dependants => return,
                _ => {}
            }
        }
    }

    /// Earlier children come first: when several end together, the first is the likeliest cause.
    async fn next_change(&mut self) -> (usize, Change) {
        if self.slots.is_empty() {
            return std::future::pending().await;
        }
        let (change, index, _) = select_all(self.slots.iter_mut().map(|slot| slot.next_change().boxed_local())).await;
        (index, change)
    }

    async fn recover(&mut self, index: usize, exit: Exit, lived: Duration) {
        let first_to_restart = match &self.slots[index].child.restarts_from {
            Some(first) => self.slots.iter().position(|slot| slot.child.name == *first),
            None => (self.strategy == Strategy::RestForOne).then_some(index),
        };
        let slot = &mut self.slots[index];
        let verdict = match exit.kind {
            ExitKind::Requested => Verdict::Restart(Duration::ZERO),
            ExitKind::Lost => slot.history.lost(lived),
            _ => slot.history.crashed(lived),
        };
        let (state, delay) = match verdict {
            Verdict::Restart(delay) => (State::Restarting, delay),
            Verdict::Park(delay) => (State::Parked, delay),
        };
        let why = Exit::new(ExitKind::Stopped, format_args!("with {}: {exit}", slot.node.path));
        let due = Instant::now() + delay;
        slot.node.back_off(state, exit, delay);
        if let Some(first) = first_to_restart {
            self.stop_from(first, &why).await;
        }
        if !delay.is_zero() {
            self.slots[index].phase = Phase::Delayed(due);
        }
    }

    async fn stop_from(&mut self, first: usize, why: &Exit) {
        for slot in self.slots[first..].iter_mut().rev() {
            match std::mem::replace(&mut slot.phase, Phase::Due) {
                Phase::Due => {}
                Phase::Starting(running) | Phase::Up(running) => running.stop(why).await,
                Phase::Delayed(_) => slot.node.enter(State::Stopped, None),
            }
        }
    }
}

impl Slot {
    async fn next_change(&mut self) -> Change {
        let running = match &mut self.phase {
            Phase::Due => return std::future::pending().await,
            Phase::Delayed(due) => {
                return tokio::select! {
                    biased;
                    () = self.node.retry.notified() => Change::Retried,
                    () = sleep_until(*due) => Change::DelayOver,
                };
            }
            Phase::Starting(running) => {
                running.started().await;
                if running.has_started() {
                    return Change::Started;
                }
                running
            }
            Phase::Up(running) => running,
        };
        Change::Ended(running.ended().await, running.born.elapsed())
    }
}
