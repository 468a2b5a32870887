//! A supervisor with a fixed list of children.

use std::rc::Rc;

use crate::{
    Child, Exit, ExitKind, Kind, Life, Observer,
    incarnation::Incarnation,
    supervisor::{Strategy, Supervisor},
};

/// Children in starting order, with a strategy that says which of them restart together.
#[must_use]
pub struct Tree {
    strategy: Strategy,
    children: Vec<Child>,
}

impl Tree {
    fn new(strategy: Strategy) -> Self {
        Self { strategy, children: Vec::new() }
    }

    /// A child that ends is restarted alone.
    pub fn one_for_one() -> Self {
        Self::new(Strategy::OneForOne)
    }

    /// A child that ends is restarted with those after it, which stay down while it is.
    pub fn rest_for_one() -> Self {
        Self::new(Strategy::RestForOne)
    }

    /// Adds a child after the others.
    ///
    /// # Panics
    /// If the tree already has a child of that name, or none that it [restarts from](Child::restarts_from).
    pub fn child(mut self, child: Child) -> Self {
        assert!(self.children.iter().all(|other| other.name != child.name), "two children are named {}", child.name);
        let first = child.restarts_from.clone();
        self.children.push(child);
        if let Some(first) = first {
            assert!(self.children.iter().any(|other| other.name == first), "no child is named {first}");
        }
        self
    }

    /// Adds each of `children`, which may be an `Option`.
    pub fn children(self, children: impl IntoIterator<Item = Child>) -> Self {
        children.into_iter().fold(self, Self::child)
    }

    /// Starts the tree on the current arbiter, as the root that `observer` shows.
    pub fn start(self, observer: &Observer) -> Root {
        observer.root.set_kind(self.kind());
        Root { running: Incarnation::start(&Child::tree("", self), &observer.root) }
    }

    pub(crate) fn kind(&self) -> Kind {
        if self.strategy == Strategy::RestForOne { Kind::RestForOne } else { Kind::OneForOne }
    }

    pub(crate) async fn supervise(self: Rc<Self>, life: Life) -> Exit {
        let children = self.children.iter().enumerate();
        let children = children.map(|(position, child)| (child.clone(), life.node().adopt(child, position)));
        Supervisor::new(self.strategy, children).run(life.stop_request(), || life.ready()).await
    }
}

/// A running tree. Dropping this kills it.
#[must_use]
pub struct Root {
    running: Incarnation,
}

impl Root {
    /// Resolves once every child has started, is waiting, or has failed to start.
    pub async fn started(&self) {
        self.running.started().await;
    }

    /// Stops the children in reverse order.
    pub async fn stop(self) {
        self.running.stop(&Exit::new(ExitKind::Stopped, "shut down")).await;
    }
}
