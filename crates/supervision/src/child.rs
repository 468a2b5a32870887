//! What a supervisor needs to know to start, restart and stop one child.

use std::{rc::Rc, time::Duration};

use actix::{Actor, Context};
use futures::future::LocalBoxFuture;
use tracing::Span;

use crate::{Exit, ExitKind, Group, Kind, Life, Mailbox, Tree};

#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    /// `None`: started as soon as it has been polled.
    pub(crate) start: Option<Duration>,
    pub(crate) stop: Duration,
}

type Body = dyn Fn(Life) -> LocalBoxFuture<'static, Exit>;

/// A named factory, with its deadlines. A child is restarted however it ends.
#[derive(Clone)]
#[must_use]
pub struct Child {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) deadlines: Deadlines,
    pub(crate) labels: Option<Span>,
    /// The first of the siblings that restart with it, if its supervisor's strategy is not to decide.
    pub(crate) restarts_from: Option<String>,
    /// Only an actix actor has it.
    pub(crate) discard_mail: Option<Rc<dyn Fn()>>,
    pub(crate) body: Rc<Body>,
}

impl Child {
    fn new(name: String, kind: Kind, body: Rc<Body>) -> Self {
        Self {
            name: name.replace('/', "_"),
            kind,
            deadlines: Deadlines { start: None, stop: Duration::ZERO },
            labels: None,
            restarts_from: None,
            discard_mail: None,
            body,
        }
    }

    /// An actix actor, made afresh by `factory` at each start, that reads `mailbox`. Mail waits while the factory does.
    /// It is stuck if it stops reading its mail for 10 to 15 s.
    pub fn actor<A>(name: impl ToString, mailbox: &Mailbox<A>, factory: impl AsyncFn(Life) -> A + 'static) -> Self
    where
        A: Actor<Context = Context<A>>,
    {
        let (served, emptied, factory) = (mailbox.clone(), mailbox.clone(), Rc::new(factory));
        let body = move |life: Life| -> LocalBoxFuture<'static, Exit> {
            let (mailbox, factory) = (served.clone(), factory.clone());
            Box::pin(async move {
                let actor = factory(life.clone()).await;
                mailbox.serve(actor, life).await
            })
        };
        Self {
            discard_mail: Some(Rc::new(move || emptied.discard_mail())),
            ..Self::new(name.to_string(), Kind::Actor, Rc::new(body))
        }
    }

    /// An actor with no mailbox, written as an async function. An `Err` is a crash.
    pub fn task<F>(name: impl ToString, run: impl Fn(Life) -> F + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        let body = move |life| -> LocalBoxFuture<'static, Exit> {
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
        Self::new(name.to_string(), kind, Rc::new(move |life| Box::pin(tree.clone().supervise(life))))
    }

    /// The members of `group`, each supervised by itself. It has started once the members that it began with have.
    pub fn group<K: Ord + Clone + 'static>(name: impl ToString, group: &Group<K>) -> Self {
        let group = group.clone();
        Self::new(name.to_string(), Kind::Group, Rc::new(move |life| Box::pin(group.clone().supervise(life))))
    }

    /// Adds the fields of `span` to whatever is logged by, or about, this child and those below it.
    pub fn labelled(mut self, span: Span) -> Self {
        self.labels = Some(span);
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

    /// When it ends, restart `first` and every sibling after that, whatever the supervisor's strategy. For an actor
    /// whose state the others fill, or rest on. `first` is its own name or an earlier sibling's.
    pub fn restarts_from(mut self, first: &str) -> Self {
        self.restarts_from = Some(first.to_owned());
        self
    }
}
