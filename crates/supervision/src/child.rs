//! What a supervisor needs to know to start, restart and stop one child.

use std::{rc::Rc, time::Duration};

use actix::{Actor, Context};
use futures::future::LocalBoxFuture;
use tracing::Span;

use crate::{Exit, ExitKind, Group, Kind, Life, Mailbox, Tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restart {
    Permanent,
    Transient,
    Temporary,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    /// `None`: started as soon as it has been polled.
    pub(crate) start: Option<Duration>,
    pub(crate) stop: Duration,
    pub(crate) probe: Duration,
}

type Body = dyn Fn(Life, Deadlines) -> LocalBoxFuture<'static, Exit>;

/// A named factory, with its restart type and deadlines. Children are permanent unless told otherwise.
#[derive(Clone)]
#[must_use]
pub struct Child {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) restart: Restart,
    pub(crate) deadlines: Deadlines,
    pub(crate) labels: Option<Span>,
    pub(crate) body: Rc<Body>,
}

impl Child {
    fn new(name: String, kind: Kind, body: Rc<Body>) -> Self {
        let deadlines = Deadlines { start: None, stop: Duration::ZERO, probe: Duration::from_secs(90) };
        Self { name: name.replace('/', "_"), kind, restart: Restart::Permanent, deadlines, labels: None, body }
    }

    /// An actix actor, made afresh by `factory` at each start, that reads `mailbox`.
    pub fn actor<A>(name: impl ToString, mailbox: &Mailbox<A>, factory: impl Fn(Life) -> A + 'static) -> Self
    where
        A: Actor<Context = Context<A>>,
    {
        let mailbox = mailbox.clone();
        let body = move |life: Life, deadlines: Deadlines| -> LocalBoxFuture<'static, Exit> {
            Box::pin(mailbox.clone().serve(factory(life.clone()), life, deadlines.probe))
        };
        Self::new(name.to_string(), Kind::Actor, Rc::new(body))
    }

    /// An actor with no mailbox, written as an async function. An `Err` is a crash.
    pub fn task<F>(name: impl ToString, run: impl Fn(Life) -> F + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        let body = move |life, _| -> LocalBoxFuture<'static, Exit> {
            // Boxed apart, because awaiting a captured future would hold room for it twice.
            let task = Box::pin(run(life));
            Box::pin(async {
                task.await.map_or_else(|error| Exit::new(ExitKind::Failed, error), |()| Exit::finished())
            })
        };
        Self::new(name.to_string(), Kind::Actor, Rc::new(body))
    }

    /// A nested tree. It has started once its children have.
    pub fn tree(name: impl ToString, tree: Tree) -> Self {
        let kind = tree.kind();
        let tree = Rc::new(tree);
        Self::new(name.to_string(), kind, Rc::new(move |life, _| Box::pin(tree.clone().supervise(life))))
    }

    /// The members of `group`, each supervised by itself. It has started once the members that it began with have.
    pub fn group<K: Ord + Clone + 'static>(name: impl ToString, group: &Group<K>) -> Self {
        let group = group.clone();
        Self::new(name.to_string(), Kind::Group, Rc::new(move |life, _| Box::pin(group.clone().supervise(life))))
    }

    /// Adds the fields of `span` to whatever is logged by, or about, this child and those below it.
    pub fn labelled(mut self, span: Span) -> Self {
        self.labels = Some(span);
        self
    }

    /// Restart it unless it finished.
    pub fn transient(mut self) -> Self {
        self.restart = Restart::Transient;
        self
    }

    /// Never restart it unasked.
    pub fn temporary(mut self) -> Self {
        self.restart = Restart::Temporary;
        self
    }

    /// Start asynchronously: later siblings wait until it calls [`Life::ready`] or [`Life::waiting`], and it is stuck
    /// if that takes longer than `deadline`. Without this an actor has started once it has been polled.
    pub fn starts_within(mut self, deadline: Duration) -> Self {
        self.deadlines.start = Some(deadline);
        self
    }

    /// Let it run on for up to `deadline` after [`Life::stopping`] resolves. Without this an actor is polled once
    /// more, which runs `Actor::stopping` and `Actor::stopped`, and is then dropped.
    pub fn stops_within(mut self, deadline: Duration) -> Self {
        self.deadlines.stop = deadline;
        self
    }

    /// An actix actor that reads no mail for this long (90 s by default), and is not [`Life::waiting`], is stuck.
    pub fn stuck_after(mut self, silence: Duration) -> Self {
        self.deadlines.probe = silence;
        self
    }
}
