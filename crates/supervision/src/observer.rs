//! The tree as seen, and steered, from outside.

use std::{
    collections::VecDeque,
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::{
    Exit, ExitKind, Fault, Kind, Life, Snapshot, State,
    fault::Armed,
    node::{Node, now},
};

const RESTARTS_KEPT: usize = 200;
const EVENTS_QUEUED: usize = 1024;

/// Something that happened to one child.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The child.
    pub path: String,
    /// The path with `*` for the name of a group's member, for counting by kind of child.
    pub pattern: String,
    /// What happened.
    pub kind: EventKind,
}

/// The steps of a child's life.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// A new incarnation was made.
    Started,
    /// It is at work.
    Ready {
        /// The time since the exit that this recovers from, if there was one.
        down_for: Option<Duration>,
    },
    /// It waits for this.
    Waiting(String),
    /// It ended, and will be started again. Siblings that restart with it are only `Stopped`.
    Restarting {
        /// Why it ended.
        exit: Exit,
        /// How long it stays down.
        delay: Duration,
        /// Whether it has spent its budget.
        parked: bool,
    },
    /// Its supervisor stopped it.
    Stopped,
}

/// One entry in the history of restarts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restart {
    /// The child that ended.
    pub path: String,
    /// When, in seconds since the Unix epoch.
    pub at: f64,
    /// Why.
    pub exit: Exit,
    /// Whether it had spent its budget.
    pub parked: bool,
    /// Seconds until it was at work again, once it is.
    pub down_for: Option<f64>,
}

pub(crate) struct Journal {
    recoveries: broadcast::Sender<Event>,
    restarts: Mutex<VecDeque<Restart>>,
    pub(crate) armed: Mutex<Option<Armed>>,
    pub(crate) strikes: AtomicU32,
}

impl Journal {
    fn restarts(&self) -> MutexGuard<'_, VecDeque<Restart>> {
        self.restarts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self, node: &Node, kind: EventKind) {
        let path = node.path.as_str();
        log(node, &kind);
        match &kind {
            EventKind::Restarting { exit, parked, .. } => {
                let mut restarts = self.restarts();
                restarts.truncate(RESTARTS_KEPT - 1);
                let (path, exit) = (path.to_owned(), exit.clone());
                restarts.push_front(Restart { path, at: now(), exit, parked: *parked, down_for: None });
            }
            EventKind::Ready { down_for: Some(down_for) } => {
                if let Some(restart) = self.restarts().iter_mut().find(|restart| restart.path == path) {
                    restart.down_for = Some(down_for.as_secs_f64());
                }
            }
            _ => {}
        }
        let is_recovery = matches!(kind, EventKind::Restarting { .. } | EventKind::Ready { down_for: Some(_) });
        if is_recovery {
            _ = self.recoveries.send(Event { path: path.to_owned(), pattern: node.pattern.clone(), kind });
        }
    }
}

fn log(node: &Node, kind: &EventKind) {
    use tracing::{debug, error, info, warn};
    let (span, path) = (&node.span, &node.path);
    match kind {
        EventKind::Started => debug!(parent: span, "{path} started"),
        EventKind::Ready { down_for: None } => debug!(parent: span, "{path} is ready"),
        EventKind::Ready { down_for: Some(time) } => info!(parent: span, "{path} is back after {time:.1?}"),
        EventKind::Waiting(what) => debug!(parent: span, "{path} waits for {what}"),
        EventKind::Restarting { exit, delay, parked: true } => {
            error!(parent: span, "{path} is parked for {delay:.0?}: {exit}")
        }
        EventKind::Restarting { exit, delay: Duration::ZERO, .. } => warn!(parent: span, "{path} restarts: {exit}"),
        EventKind::Restarting { exit, delay, .. } => warn!(parent: span, "{path} restarts in {delay:.0?}: {exit}"),
        EventKind::Stopped => debug!(parent: span, "{path} stopped"),
    }
}

/// Why an [`Observer`] could not do as asked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandError {
    /// Nothing has this path.
    NotFound(String),
    /// The child at this path is in a state that the command does not apply to.
    NotRunning(String, State),
    /// The command applies to actors, and this path is a supervisor.
    NotAnActor(String),
    /// The root has no supervisor.
    Root,
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(path) => write!(f, "the tree has nothing at {path:?}"),
            Self::NotRunning(path, state) => write!(f, "{path} is {}", state.as_str()),
            Self::NotAnActor(path) => write!(f, "{path} is a supervisor; name one of its actors"),
            Self::Root => f.write_str("the root cannot be restarted; name one of its children"),
        }
    }
}

impl std::error::Error for CommandError {}

/// A view of one tree, for any thread. Paths may be written with or without their first slash.
#[derive(Clone)]
pub struct Observer {
    pub(crate) root: Arc<Node>,
    journal: Arc<Journal>,
}

impl Default for Observer {
    fn default() -> Self {
        Self::new()
    }
}

impl Observer {
    /// A view for [`Tree::start`](crate::Tree::start). It is made first so that the tree's own children can hold it.
    pub fn new() -> Self {
        let recoveries = broadcast::Sender::new(EVENTS_QUEUED);
        let journal = Arc::new(Journal {
            recoveries,
            restarts: Mutex::default(),
            armed: Mutex::default(),
            strikes: AtomicU32::new(0),
        });
        Self { root: Node::root(journal.clone()), journal }
    }

    fn find(&self, path: &str) -> Result<Arc<Node>, CommandError> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self.root.clone(), |node, name| node.child(name)).ok_or(CommandError::NotFound(path.to_owned()))
    }

    /// The subtree at `path`.
    pub fn snapshot(&self, path: &str) -> Result<Snapshot, CommandError> {
        Ok(self.find(path)?.snapshot())
    }

    /// Every child that is not running, each without its own children.
    pub fn unwell(&self) -> Vec<Snapshot> {
        let mut unwell = Vec::new();
        self.root.visit(&mut |node| {
            if node.state() != State::Running {
                unwell.push(node.snapshot_alone());
            }
        });
        unwell
    }

    /// The last 200 restarts, newest first.
    pub fn restarts(&self) -> Vec<Restart> {
        self.journal.restarts().iter().cloned().collect()
    }

    /// The restarts from now on, and the recoveries from them. A receiver that falls behind loses the oldest.
    pub fn recoveries(&self) -> broadcast::Receiver<Event> {
        self.journal.recoveries.subscribe()
    }

    /// Stops the child at `path` in good order and starts it again, with the siblings that its supervisor's strategy
    /// adds. A child that is parked or backing off starts now, with a new budget.
    pub fn restart(&self, path: &str) -> Result<(), CommandError> {
        let node = self.find(path)?;
        if Arc::ptr_eq(&node, &self.root) {
            return Err(CommandError::Root);
        }
        match (node.life(), node.state()) {
            (Some(life), _) => life.stop(Exit::new(ExitKind::Requested, "restarted by an operator")),
            (None, State::Restarting | State::Parked) => node.retry.notify_one(),
            (None, state) => return Err(CommandError::NotRunning(node.path.clone(), state)),
        }
        Ok(())
    }

    /// Makes the actor at `path` panic, to see what its supervisor does.
    pub fn panic(&self, path: &str) -> Result<(), CommandError> {
        self.actor_life(path).map(|life| life.signal(|signals| signals.panic_requested = true))
    }

    /// Stalls the actor at `path` where it is, with all that it holds, as in a step whose deadline is five seconds.
    pub fn hang(&self, path: &str) -> Result<(), CommandError> {
        self.actor_life(path).map(|life| life.signal(|signals| signals.hang_requested = true))
    }

    /// Lets the actors at or below `path` pass this many [fault points](crate::fault_point), and has `fault` strike the
    /// one that comes to the next within ten seconds. It takes the place of any fault that has yet to strike.
    pub fn inject(&self, path: &str, fault: Fault, points_to_pass: u32) -> Result<(), CommandError> {
        let node = self.find(path)?;
        *node.armed() = Some(Armed::new(&node.path, fault, points_to_pass));
        Ok(())
    }

    /// How many [injected](Self::inject) faults have struck.
    pub fn strikes(&self) -> u32 {
        self.journal.strikes.load(Ordering::Relaxed)
    }

    fn actor_life(&self, path: &str) -> Result<Life, CommandError> {
        let node = self.find(path)?;
        if node.kind() != Kind::Actor {
            return Err(CommandError::NotAnActor(node.path.clone()));
        }
        node.life().ok_or_else(|| CommandError::NotRunning(node.path.clone(), node.state()))
    }
}
