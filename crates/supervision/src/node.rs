//! What is known of one place in the tree. It outlasts the incarnations that run there.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};

use tracing::Span;

use crate::{Child, EventKind, Exit, ExitKind, Life, fault::Armed, observer::Journal};

/// What sort of child runs at a place in the tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// An actix actor or a task.
    Actor,
    /// See [`Tree::one_for_one`](crate::Tree::one_for_one).
    OneForOne,
    /// See [`Tree::rest_for_one`](crate::Tree::rest_for_one).
    RestForOne,
    /// See [`Group`](crate::Group).
    Group,
}

/// Where a child is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Made, and not yet ready.
    Starting,
    /// At work.
    Running,
    /// Started, and waiting for something that it depends on.
    Waiting,
    /// Asked to stop.
    Stopping,
    /// Down, and backing off.
    Restarting,
    /// Down, with its budget spent.
    Parked,
    /// Down until its supervisor or an earlier sibling is up.
    Stopped,
}

impl State {
    /// The name used in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Stopping => "stopping",
            Self::Restarting => "restarting",
            Self::Parked => "parked",
            Self::Stopped => "stopped",
        }
    }
}

/// A child and everything below it at one moment. Times are seconds since the Unix epoch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The last part of `path`.
    pub name: String,
    /// Such as `/ovs/switch/ovsdb`; the root is `/`.
    pub path: String,
    /// An actor, or which supervisor.
    pub kind: Kind,
    /// Whether it is a member of a group, or below one.
    pub in_group: bool,
    /// Where it is in its life.
    pub state: State,
    /// When it entered that state.
    pub since: f64,
    /// What it is waiting for, if it is.
    pub waiting_for: Option<String>,
    /// See [`Life::waiting_for_item`].
    #[serde(skip)]
    pub waits_for_item: bool,
    /// See [`Life::note`].
    pub note: Option<String>,
    /// How often it has been started again, for its own sake or another's.
    pub restarts: u64,
    /// Why it last ended.
    pub last_exit: Option<Exit>,
    /// When it last ended.
    pub last_exit_at: Option<f64>,
    /// In starting order; a group's members by name.
    pub children: Vec<Snapshot>,
}

impl Snapshot {
    /// This child and all below it, parents first.
    pub fn iter(&self) -> impl Iterator<Item = &Snapshot> {
        let mut ahead = vec![self];
        std::iter::from_fn(move || {
            let next = ahead.pop()?;
            ahead.extend(next.children.iter().rev());
            Some(next)
        })
    }
}

pub(crate) struct Node {
    pub(crate) path: String,
    /// The path, with `*` for the name of a group's member.
    pub(crate) pattern: String,
    pub(crate) span: Span,
    labels: Span,
    /// Cuts a back-off short.
    pub(crate) retry: Notify,
    journal: Arc<Journal>,
    record: Mutex<Record>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Wait {
    pub(crate) what: String,
    pub(crate) is_for_item: bool,
}

struct Record {
    kind: Kind,
    state: State,
    since: f64,
    wait: Option<Wait>,
    note: Option<String>,
    starts: u64,
    last_exit: Option<(Exit, f64)>,
    down_since: Option<Instant>,
    life: Option<Life>,
    /// With each child's place in the starting order.
    children: BTreeMap<String, (usize, Arc<Node>)>,
}

pub(crate) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Node {
    pub(crate) fn root(journal: Arc<Journal>) -> Arc<Self> {
        Self::new("/".to_owned(), "/".to_owned(), Kind::OneForOne, Span::none(), journal)
    }

    fn new(path: String, pattern: String, kind: Kind, labels: Span, journal: Arc<Journal>) -> Arc<Self> {
        let span = tracing::info_span!(parent: &labels, "actor", actor = %path);
        let record = Record {
            kind,
            state: State::Stopped,
            since: now(),
            wait: None,
            note: None,
            starts: 0,
            last_exit: None,
            down_since: None,
            life: None,
            children: BTreeMap::new(),
        };
        Arc::new(Self { path, pattern, span, labels, retry: Notify::new(), journal, record: Mutex::new(record) })
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The child of this name, made if it is new.
    pub(crate) fn adopt(&self, child: &Child, position: usize) -> Arc<Node> {
        let below = |parent: &str, name| format!("{}/{name}", parent.trim_end_matches('/'));
        self.child(&child.name).unwrap_or_else(|| {
            let path = below(&self.path, child.name.as_str());
            let pattern = below(&self.pattern, if self.kind() == Kind::Group { "*" } else { &child.name });
            let labels = child.labels.as_ref().unwrap_or(&self.labels).clone();
            let node = Self::new(path, pattern, child.kind, labels, self.journal.clone());
            self.record().children.insert(child.name.clone(), (position, node.clone()));
            node
        })
    }

    pub(crate) fn in_group(&self) -> bool {
        self.pattern != self.path
    }

    pub(crate) fn child(&self, name: &str) -> Option<Arc<Node>> {
        self.record().children.get(name).map(|(_, child)| child.clone())
    }

    pub(crate) fn forget(&self, name: &str) {
        self.record().children.remove(name);
    }

    pub(crate) fn kind(&self) -> Kind {
        self.record().kind
    }

    pub(crate) fn set_kind(&self, kind: Kind) {
        self.record().kind = kind;
    }

    pub(crate) fn state(&self) -> State {
        self.record().state
    }

    pub(crate) fn life(&self) -> Option<Life> {
        self.record().life.clone()
    }

    pub(crate) fn set_note(&self, note: String) {
        self.record().note = Some(note);
    }

    pub(crate) fn begin(&self, life: Life) {
        let mut record = self.record();
        record.starts += 1;
        record.life = Some(life);
        drop(record);
        self.enter(State::Starting, None);
        self.tell(EventKind::Started);
    }

    pub(crate) fn enter(&self, state: State, wait: Option<Wait>) {
        let mut record = self.record();
        let reworded = record.wait != wait;
        record.wait.clone_from(&wait);
        if std::mem::replace(&mut record.state, state) != state {
            record.since = now();
        } else if !reworded {
            return;
        }
        let down_for = record.down_since.take_if(|_| state == State::Running).map(|since| since.elapsed());
        drop(record);
        if state == State::Running {
            self.tell(EventKind::Ready { down_for });
        } else if let Some(Wait { what, .. }) = wait {
            self.tell(EventKind::Waiting(what));
        }
    }

    pub(crate) fn end(&self, exit: &Exit) {
        let mut record = self.record();
        record.last_exit = Some((exit.clone(), now()));
        record.note = None;
        drop(record);
        self.enter(State::Stopped, None);
        if exit.kind == ExitKind::Stopped {
            self.tell(EventKind::Stopped);
        }
    }

    /// A node and its `Life` point at each other until this.
    pub(crate) fn release(&self) {
        self.record().life = None;
    }

    pub(crate) fn back_off(&self, state: State, exit: Exit, delay: Duration) {
        self.record().down_since.get_or_insert_with(Instant::now);
        self.enter(state, None);
        self.tell(EventKind::Restarting { exit, delay, parked: state == State::Parked });
    }

    pub(crate) fn armed(&self) -> MutexGuard<'_, Option<Armed>> {
        self.journal.armed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count_strike(&self) {
        self.journal.strikes.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn tell(&self, kind: EventKind) {
        self.journal.write(self, kind);
    }

    fn children(&self) -> Vec<Arc<Node>> {
        let mut children: Vec<_> = self.record().children.values().cloned().collect();
        children.sort_by_key(|(position, _)| *position);
        children.into_iter().map(|(_, child)| child).collect()
    }

    pub(crate) fn visit(&self, visitor: &mut impl FnMut(&Node)) {
        visitor(self);
        for child in self.children().iter() {
            child.visit(visitor);
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { children: self.children().iter().map(|child| child.snapshot()).collect(), ..self.snapshot_alone() }
    }

    pub(crate) fn snapshot_alone(&self) -> Snapshot {
        let record = self.record();
        let (last_exit, last_exit_at) = record.last_exit.clone().unzip();
        Snapshot {
            name: self.name().to_owned(),
            path: self.path.clone(),
            kind: record.kind,
            in_group: self.in_group(),
            state: record.state,
            since: record.since,
            waiting_for: record.wait.as_ref().map(|wait| wait.what.clone()),
            waits_for_item: record.wait.as_ref().is_some_and(|wait| wait.is_for_item),
            note: record.note.clone(),
            restarts: record.starts.saturating_sub(1),
            last_exit,
            last_exit_at,
            children: Vec::new(),
        }
    }
}
