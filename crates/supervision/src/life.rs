//! One incarnation's line to its supervisor.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use actix::{Actor, AsyncContext, Context, fut::wrap_future};
use futures::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    Backoff, Exit, ExitKind, State, fault_point,
    node::{Node, Wait},
};

/// What an incarnation tells its supervisor and operators. A `Life` that outlasts its incarnation does nothing.
#[derive(Clone)]
pub struct Life(Arc<Shared>);

struct Shared {
    node: Arc<Node>,
    signals: Mutex<Signals>,
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) started: bool,
    pub(crate) waiting: bool,
    /// Asked to stop in good order, and to count as having ended this way.
    pub(crate) stop: Option<Exit>,
    /// To be dropped at once.
    pub(crate) verdict: Option<Exit>,
    pub(crate) panic_requested: bool,
    pub(crate) hang_requested: bool,
    /// An injected hang has struck.
    pub(crate) is_stalled: bool,
    pub(crate) over: bool,
    /// By the number of their guards.
    steps: BTreeMap<u64, Step>,
    steps_begun: u64,
}

struct Step {
    what: String,
    allowed: Duration,
    /// `None` during a wait that was declared within the step.
    due: Option<Instant>,
}

impl Signals {
    /// The earliest deadline of a step, and what to say if it is missed.
    pub(crate) fn next_deadline(&self) -> Option<(Instant, &str, Duration)> {
        self.steps.values().filter_map(|step| Some((step.due?, step.what.as_str(), step.allowed))).min()
    }
}

impl Life {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self(Arc::new(Shared { node, signals: Mutex::default(), changed: Notify::new() }))
    }

    /// The child's place in the tree, such as `/ovs/switch/ovsdb`.
    pub fn path(&self) -> &str {
        &self.0.node.path
    }

    /// It has started, or its wait is over.
    pub fn ready(&self) {
        self.enter(None);
    }

    /// It cannot work until `what` is there. This counts as started, spends no budget, and lasts until
    /// [`ready`](Self::ready). Operators read it as "waiting for {what}".
    pub fn waiting(&self, what: impl Display) {
        self.enter(Some(Wait { what: format!("{what:#}"), is_for_item: false }));
    }

    /// The same for a child that goes on serving all but some of its items, such as one router of many.
    pub fn waiting_for_item(&self, what: impl Display) {
        self.enter(Some(Wait { what: format!("{what:#}"), is_for_item: true }));
    }

    /// Sets the few words that operators see beside the child, such as `pid 4711`.
    pub fn note(&self, text: impl Display) {
        fault_point();
        if !self.signals().over {
            self.0.node.set_note(text.to_string());
        }
    }

    /// Ends the incarnation as a crash, as soon as the current handler or poll returns.
    pub fn fail(&self, error: impl Display) {
        self.end(Exit::new(ExitKind::Failed, error));
    }

    /// Ends the incarnation because something that it depends on went away. The restart spends no budget.
    pub fn lost(&self, reason: impl Display) {
        self.end(Exit::new(ExitKind::Lost, reason));
    }

    /// Runs `work` as a part of an actix actor, which crashes if it fails.
    pub fn spawn<A, T>(&self, context: &mut Context<A>, work: impl Future<Output = anyhow::Result<T>> + 'static)
    where
        A: Actor<Context = Context<A>>,
    {
        let life = self.clone();
        context.spawn(wrap_future(work.map(move |outcome| {
            if let Err(error) = outcome {
                life.fail(error);
            }
        })));
    }

    /// Promises to drop the returned guard within `deadline`; otherwise the incarnation is stuck in `what`.
    /// [`waiting`](Self::waiting) stops the clock, and [`ready`](Self::ready) starts it again from zero.
    pub fn busy(&self, what: impl Display, deadline: Duration) -> Busy {
        fault_point();
        let step = Step { what: what.to_string(), allowed: deadline, due: Some(Instant::now() + deadline) };
        let key = self.signal(|signals| {
            signals.steps_begun += 1;
            signals.steps.insert(signals.steps_begun, step);
            signals.steps_begun
        });
        Busy { life: self.clone(), key }
    }

    /// Resolves when the incarnation is asked to stop. See [`Child::stops_within`](crate::Child::stops_within).
    pub async fn stopping(&self) {
        self.until(|signals| (signals.stop.is_some() || signals.over).then_some(())).await;
    }

    /// Repeats `attempt` with [`Backoff::REMOTE`] until it succeeds, waiting visibly for `what` in between.
    pub async fn wait_for<T, E: Display, F>(&self, what: impl Display, attempt: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        self.wait_for_paced(what, Backoff::REMOTE, attempt).await
    }

    /// [`wait_for`](Self::wait_for) at another pace, such as [`Backoff::LOCAL`].
    pub async fn wait_for_paced<T, E: Display, F>(
        &self,
        what: impl Display,
        pace: Backoff,
        mut attempt: impl FnMut() -> F,
    ) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut failures = 0;
        loop {
            match attempt().await {
                Ok(found) => return self.found(found),
                Err(error) => self.waiting(format_args!("{what}: {error:#}")),
            }
            tokio::time::sleep(pace.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Waits visibly for `what` until `pick` finds something in the watched value. A closed channel waits for ever.
    pub async fn wait_until<V, T>(
        &self,
        what: impl Display,
        watched: &mut watch::Receiver<V>,
        mut pick: impl FnMut(&V) -> Option<T>,
    ) -> T {
        loop {
            let picked = pick(&watched.borrow_and_update());
            match picked {
                Some(found) => return self.found(found),
                None => self.waiting(&what),
            }
            if watched.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn found<T>(&self, found: T) -> T {
        if self.is_waiting() {
            self.ready();
        }
        found
    }

    fn enter(&self, wait: Option<Wait>) {
        fault_point();
        let state = if wait.is_some() { State::Waiting } else { State::Running };
        let has_changed = {
            let mut signals = self.signals();
            if signals.over || signals.stop.is_some() || signals.verdict.is_some() {
                return;
            }
            let before = (signals.started, signals.waiting);
            (signals.started, signals.waiting) = (true, state == State::Waiting);
            for step in signals.steps.values_mut() {
                step.due = (state != State::Waiting).then(|| step.due.unwrap_or_else(|| Instant::now() + step.allowed));
            }
            before != (signals.started, signals.waiting)
        };
        self.0.node.enter(state, wait);
        if has_changed {
            self.0.changed.notify_waiters();
        }
    }

    fn end(&self, exit: Exit) {
        self.signal(|signals| _ = signals.verdict.get_or_insert(exit));
    }

    /// Asks for an orderly stop. A supervisor's request outranks an operator's, whose restart it would cancel anyway.
    pub(crate) fn stop(&self, exit: Exit) {
        self.signal(|signals| {
            if signals.stop.is_none() || exit.kind == ExitKind::Stopped {
                signals.stop = Some(exit);
            }
        });
    }

    /// What a stopping supervisor passes on to its children.
    pub(crate) async fn stop_request(&self) -> Exit {
        let exit = self.until(|signals| signals.stop.clone()).await;
        match exit.kind {
            ExitKind::Stopped => exit,
            _ => Exit::new(ExitKind::Stopped, format_args!("with {}: {exit}", self.path())),
        }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0.node
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.signals().waiting
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.signals().verdict.is_some()
    }

    pub(crate) fn signals(&self) -> MutexGuard<'_, Signals> {
        self.0.signals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn signal<T>(&self, change: impl FnOnce(&mut Signals) -> T) -> T {
        let result = change(&mut self.signals());
        self.0.changed.notify_waiters();
        result
    }

    pub(crate) async fn until<T>(&self, mut pick: impl FnMut(&Signals) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = pick(&self.signals()) {
                return found;
            }
            changed.await;
        }
    }
}

/// A deadline that is met by dropping this.
#[must_use = "the deadline is met as soon as the guard is dropped"]
pub struct Busy {
    life: Life,
    key: u64,
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.life.signals().steps.remove(&self.key);
    }
}
