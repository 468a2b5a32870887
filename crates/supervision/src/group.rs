//! A supervisor whose children come and go by key.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Notify, oneshot};

use crate::{
    Child, Exit, ExitKind, Life, State,
    node::Node,
    supervisor::{Strategy, Supervisor},
};

/// Children by key, each restarted alone. Clones share the members.
///
/// Membership belongs to this handle and outlasts the supervisor: when the group's place in the tree restarts, every
/// member is started again. Two members must not have the same name; one that takes the name of a member that has
/// left starts once that has stopped.
pub struct Group<K>(Rc<Shared<K>>);

struct Shared<K> {
    /// Of each member's own supervisor.
    strategy: Strategy,
    members: RefCell<BTreeMap<K, Rc<Child>>>,
    /// Keys that joined or left since the supervisor last looked.
    touched: RefCell<BTreeSet<K>>,
    /// Keys whose members wait for the name of one that is stopping.
    namesakes: RefCell<BTreeSet<K>>,
    changed: Notify,
    /// What the tree shows, which trails `members` while a member stops or the group is down.
    shown: RefCell<BTreeMap<K, Arc<Node>>>,
}

struct Running {
    child: Rc<Child>,
    stop: Option<oneshot::Sender<Exit>>,
}

impl Running {
    fn stop(&mut self, why: &Exit) {
        if let Some(stop) = self.stop.take() {
            _ = stop.send(why.clone());
        }
    }
}

impl<K> Clone for Group<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Ord + Clone + 'static> Default for Group<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Clone + 'static> Group<K> {
    /// An empty group, to be given to one [`Child::group`].
    pub fn new() -> Self {
        Self::with(Strategy::OneForOne)
    }

    /// An empty group that ends as soon as any member does, and for the same reason. Its own supervisor restarts it.
    pub fn interdependent() -> Self {
        Self::with(Strategy::PassOn)
    }

    fn with(strategy: Strategy) -> Self {
        Self(Rc::new(Shared {
            strategy,
            members: RefCell::default(),
            touched: RefCell::default(),
            namesakes: RefCell::default(),
            changed: Notify::new(),
            shown: RefCell::default(),
        }))
    }

    /// Adds a member unless `key` has one, and says whether it did. It starts once any earlier member with this key
    /// has stopped.
    pub fn ensure(&self, key: K, child: impl FnOnce() -> Child) -> bool {
        let new = !self.contains(&key);
        if new {
            let child = Rc::new(child());
            self.0.members.borrow_mut().insert(key.clone(), child);
            self.touch(key);
        }
        new
    }

    /// Stops and forgets a member, and says whether there was one.
    pub fn remove(&self, key: &K) -> bool {
        let removed = self.0.members.borrow_mut().remove(key);
        removed.map(|_| self.touch(key.clone())).is_some()
    }

    /// Whether `key` has a member.
    pub fn contains(&self, key: &K) -> bool {
        self.0.members.borrow().contains_key(key)
    }

    /// The members' keys, in order.
    pub fn keys(&self) -> Vec<K> {
        self.0.members.borrow().keys().cloned().collect()
    }

    /// Starts now whatever is parked or backing off in this member: for when the cause may have gone.
    pub fn retry(&self, key: &K) {
        if let Some(member) = self.0.shown.borrow().get(key) {
            member.visit(&mut |node| {
                if matches!(node.state(), State::Restarting | State::Parked) {
                    node.retry.notify_one();
                }
            });
        }
    }

    pub(crate) fn last_exit(&self, key: &K) -> Option<Exit> {
        self.0.shown.borrow().get(key)?.snapshot_alone().last_exit
    }

    fn touch(&self, key: K) {
        let seen = self.contains(&key) || self.0.shown.borrow().contains_key(&key);
        let mut touched = self.0.touched.borrow_mut();
        // A key that came and went while the group was down leaves nothing behind.
        _ = if seen { touched.insert(key) } else { touched.remove(&key) };
        self.0.changed.notify_one();
    }

    pub(crate) async fn supervise(self, life: Life) -> Exit {
        let mut running = BTreeMap::<K, Running>::new();
        let mut members = FuturesUnordered::new();
        let mut starting = FuturesUnordered::new();
        let mut started = false;
        let removed = Exit::new(ExitKind::Stopped, "removed");
        self.0.touched.borrow_mut().extend(self.keys());
        let (why, exit) = loop {
            for key in self.0.touched.take() {
                let wanted = self.0.members.borrow().get(&key).cloned();
                match (running.get_mut(&key), wanted) {
                    (Some(member), Some(child)) if Rc::ptr_eq(&member.child, &child) => {}
                    (Some(member), _) => member.stop(&removed),
                    (None, None) => self.hide(&key, &life),
                    (None, Some(child)) if self.is_name_being_vacated(&key, &child, &life) => {
                        self.hide(&key, &life);
                        self.0.namesakes.borrow_mut().insert(key);
                    }
                    (None, Some(child)) => {
                        let (stop, stopped) = oneshot::channel();
                        let (has_started, start) = oneshot::channel();
                        members.push(self.keep(key.clone(), &child, &life, stopped, has_started));
                        if !started {
                            starting.push(start);
                        }
                        running.insert(key, Running { child, stop: Some(stop) });
                    }
                }
            }
            if !started && starting.is_empty() {
                started = true;
                life.ready();
            }
            tokio::select! {
                biased;
                why = life.stop_request() => break (why.clone(), why),
                Some((key, exit)) = members.next() => {
                    running.remove(&key);
                    if exit.kind != ExitKind::Stopped {
                        break (Exit::new(ExitKind::Stopped, format_args!("with {}: {exit}", life.path())), exit);
                    }
                    self.hide(&key, &life);
                    self.touch(key);
                }
                Some(_) = starting.next() => {}
                () = self.0.changed.notified() => {}
            }
        };
        // Members do not depend on each other, so they stop together.
        for member in running.values_mut() {
            member.stop(&why);
        }
        while let Some((key, _)) = members.next().await {
            if !self.contains(&key) {
                self.hide(&key, &life);
            }
        }
        exit
    }

    fn keep(
        &self,
        key: K,
        child: &Child,
        group: &Life,
        stop: oneshot::Receiver<Exit>,
        started: oneshot::Sender<()>,
    ) -> impl Future<Output = (K, Exit)> + use<K> {
        if self.0.shown.borrow().get(&key).is_some_and(|node| node.name() != child.name) {
            self.hide(&key, group);
        }
        let node = group.node().adopt(child, 0);
        self.0.shown.borrow_mut().insert(key.clone(), node.clone());
        let supervisor = Supervisor::new(self.0.strategy, [(child.clone(), node)]);
        async move {
            let stop = async { stop.await.unwrap_or_else(|_| Exit::new(ExitKind::Stopped, "removed")) };
            (key, supervisor.run(stop, || _ = started.send(())).await)
        }
    }

    /// The tree knows members by name, so two of one name would share a node, and the first to end would remove it.
    fn is_name_being_vacated(&self, key: &K, child: &Child, group: &Life) -> bool {
        let Some(taken) = group.node().child(&child.name) else { return false };
        let (shown, members) = (self.0.shown.borrow(), self.0.members.borrow());
        if shown.get(key).is_some_and(|own| Arc::ptr_eq(own, &taken)) {
            return false;
        }
        let holder = shown.iter().find(|(_, node)| Arc::ptr_eq(node, &taken));
        holder.is_some_and(|(holder, _)| members.get(holder).is_none_or(|wanted| wanted.name != child.name))
    }

    fn hide(&self, key: &K, group: &Life) {
        let Some(node) = self.0.shown.borrow_mut().remove(key) else { return };
        group.node().forget(node.name());
        for namesake in self.0.namesakes.take() {
            self.touch(namesake);
        }
    }
}
