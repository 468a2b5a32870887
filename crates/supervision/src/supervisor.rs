//! The loop that keeps a list of children running. A group runs one such loop for each member.

use std::{ops::Range, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use tokio::time::{Instant, sleep_until};

use crate::{
    Child, EventKind, Exit, ExitKind, Policy, State,
    child::Restart,
    incarnation::Incarnation,
    node::Node,
    policy::{History, Verdict},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    OneForOne,
    RestForOne,
    OneForAll,
}

pub(crate) struct Supervisor {
    strategy: Strategy,
    policy: Policy,
    slots: Vec<Slot>,
    ends_with_its_children: bool,
    /// Whether it ends as a child does, and leaves the restart to the supervisor above.
    passes_exits_on: bool,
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
    Finished,
}

enum Change {
    Started,
    Ended(Exit, Duration),
    DelayOver,
    Retried,
}

impl Supervisor {
    pub(crate) fn new(strategy: Strategy, policy: Policy, children: impl Iterator<Item = (Child, Arc<Node>)>) -> Self {
        let slots = children.map(|(child, node)| Slot { child, node, history: History::default(), phase: Phase::Due });
        Self { strategy, policy, slots: slots.collect(), ends_with_its_children: false, passes_exits_on: false }
    }

    pub(crate) fn of_member(policy: Policy, child: Child, node: Arc<Node>, passes_exits_on: bool) -> Self {
        let alone = Self::new(Strategy::OneForOne, policy, [(child, node)].into_iter());
        Self { ends_with_its_children: true, passes_exits_on, ..alone }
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
            if self.ends_with_its_children && self.slots.iter().all(|slot| matches!(slot.phase, Phase::Finished)) {
                return Exit::finished();
            }
            let next = tokio::select! {
                biased;
                why = &mut stop => Err(why),
                change = self.next_change() => Ok(change),
            };
            let outcome = match next {
                Ok((index, change)) => self.apply(index, change).await,
                Err(why) => {
                    self.stop(0..self.slots.len(), &why).await;
                    Err(why)
                }
            };
            if let Err(exit) = outcome {
                return exit;
            }
        }
    }

    fn start_due(&mut self, first_time: bool) {
        if self.strategy == Strategy::OneForAll && self.slots.iter().any(|slot| matches!(slot.phase, Phase::Delayed(_)))
        {
            return;
        }
        for slot in &mut self.slots {
            if matches!(slot.phase, Phase::Due) {
                slot.phase = Phase::Starting(Incarnation::start(&slot.child, &slot.node));
            }
            let dependent = self.strategy != Strategy::OneForOne || slot.child.restarts_from.is_some();
            match slot.phase {
                Phase::Starting(_) if dependent || first_time => return,
                Phase::Delayed(_) if dependent => return,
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

    async fn apply(&mut self, index: usize, change: Change) -> Result<(), Exit> {
        let slot = &mut self.slots[index];
        match (change, std::mem::replace(&mut slot.phase, Phase::Due)) {
            (Change::Started, Phase::Starting(running)) => slot.phase = Phase::Up(running),
            (Change::Started | Change::DelayOver, _) => {}
            (Change::Retried, _) => slot.history = History::default(),
            (Change::Ended(exit, lived), over) => {
                drop(over);
                return self.recover(index, exit, lived).await;
            }
        }
        Ok(())
    }

    async fn recover(&mut self, index: usize, exit: Exit, lived: Duration) -> Result<(), Exit> {
        let everyone = 0..self.slots.len();
        let first = self.slots[index].child.restarts_from.as_ref();
        let first = first.and_then(|first| self.slots.iter().position(|slot| slot.child.name == *first));
        let slot = &mut self.slots[index];
        if self.passes_exits_on {
            return Err(Exit::new(exit.kind, format_args!("{}: {}", slot.node.name(), exit.reason)));
        }
        let verdict = match (exit.kind, slot.child.restart) {
            (ExitKind::Requested, _) => Verdict::Restart(Duration::ZERO),
            (_, Restart::Temporary) | (ExitKind::Finished, Restart::Transient) => {
                slot.finish();
                slot.node.tell(EventKind::Ended(exit));
                return Ok(());
            }
            (ExitKind::Lost, _) => slot.history.lost(&self.policy, lived),
            _ => slot.history.crashed(&self.policy, lived),
        };
        let why = Exit::new(ExitKind::Stopped, format_args!("with {}: {exit}", slot.node.path));
        let (state, delay) = match verdict {
            Verdict::Restart(delay) => (State::Restarting, delay),
            Verdict::Park(delay) => (State::Parked, delay),
            Verdict::Escalate => {
                let gave_up =
                    Exit::new(ExitKind::Escalated, format_args!("{} spent its budget: {exit}", slot.node.name()));
                slot.node.tell(EventKind::Ended(exit));
                self.stop(everyone, &why).await;
                return Err(gave_up);
            }
        };
        let due = Instant::now() + delay;
        slot.node.back_off(state, exit, delay);
        match (first, self.strategy) {
            (Some(first), _) => self.stop(first..everyone.end, &why).await,
            (None, Strategy::OneForOne) => {}
            (None, Strategy::RestForOne) => self.stop(index..everyone.end, &why).await,
            (None, Strategy::OneForAll) => self.stop(everyone, &why).await,
        }
        if !delay.is_zero() {
            self.slots[index].phase = Phase::Delayed(due);
        }
        Ok(())
    }

    async fn stop(&mut self, range: Range<usize>, why: &Exit) {
        for slot in self.slots[range].iter_mut().rev() {
            match std::mem::replace(&mut slot.phase, Phase::Due) {
                Phase::Due => continue,
                Phase::Starting(running) | Phase::Up(running) => running.stop(why).await,
                Phase::Delayed(_) | Phase::Finished => slot.node.enter(State::Stopped, None),
            }
            if slot.child.restart == Restart::Temporary {
                slot.finish();
            }
        }
    }
}

impl Slot {
    fn finish(&mut self) {
        self.phase = Phase::Finished;
        self.node.enter(State::Finished, None);
    }

    async fn next_change(&mut self) -> Change {
        let running = match &mut self.phase {
            Phase::Due => return std::future::pending().await,
            Phase::Finished => return self.node.retry.notified().map(|()| Change::Retried).await,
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
