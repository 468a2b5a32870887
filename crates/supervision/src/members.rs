//! What an actor keeps about the members of a group that it manages, and each member's view of that.

use std::{collections::BTreeMap, convert::Infallible, fmt::Display, rc::Rc};

use tokio::sync::watch;

use crate::{Child, Exit, Group, Life, change_of, fault_point, until, until_changed};

/// Makes the member for a key, given its first assignment.
pub type MemberFactory<K, V> = Rc<dyn Fn(&K, &V) -> Child>;

/// A group's members, each with what it has been assigned.
///
/// Every member of the group has an entry. One that an earlier incarnation of the manager added has no assignment,
/// and waits until it gets one or is removed.
pub struct Members<K, V> {
    group: Group<K>,
    factory: MemberFactory<K, V>,
    assignments: BTreeMap<K, watch::Sender<Option<V>>>,
}

impl<K: Ord + Clone + 'static, V: Clone> Members<K, V> {
    /// Takes charge of `group`.
    pub fn new(group: &Group<K>, factory: &MemberFactory<K, V>) -> Self {
        let assignments = group.keys().into_iter().map(|key| (key, watch::Sender::new(None))).collect();
        Self { group: group.clone(), factory: factory.clone(), assignments }
    }

    /// Adds the member if it is new, and wakes it, even if it is parked.
    pub fn assign(&mut self, key: K, value: V) {
        if !self.group.ensure(key.clone(), || (self.factory)(&key, &value)) {
            self.group.retry(&key);
        }
        fault_point();
        self.assignments.entry(key).or_default().send_replace(Some(value));
    }

    /// Ends the member's lease at once, and stops it.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let assigned = self.assignments.remove(key)?.send_replace(None);
        fault_point();
        self.group.remove(key);
        assigned
    }

    /// Removes the members that have no assignment.
    pub fn remove_unassigned(&mut self) {
        for key in self.unassigned() {
            self.remove(&key);
        }
    }

    /// The member's assignment.
    pub fn get(&self, key: &K) -> Option<V> {
        self.assignments.get(key)?.borrow().clone()
    }

    /// Whether there is such a member, with an assignment or without.
    pub fn contains(&self, key: &K) -> bool {
        self.assignments.contains_key(key)
    }

    /// The members that have an assignment.
    pub fn assigned(&self) -> impl Iterator<Item = (&K, V)> {
        self.assignments.iter().filter_map(|(key, value)| Some((key, value.borrow().clone()?)))
    }

    /// The members that have none.
    pub fn unassigned(&self) -> Vec<K> {
        self.assignments.iter().filter(|(_, value)| value.borrow().is_none()).map(|(key, _)| key.clone()).collect()
    }

    /// For the member with this key. One that has been removed is never assigned anything.
    pub fn lease(&self, key: &K) -> Lease<V> {
        Lease(self.assignments.get(key).map_or_else(|| watch::channel(None).1, watch::Sender::subscribe))
    }

    /// Whether an incarnation of the member holds its lease.
    pub fn is_leased(&self, key: &K) -> bool {
        self.assignments.get(key).is_some_and(|value| value.receiver_count() > 0)
    }

    /// Why the member last ended, if it has.
    pub fn last_exit(&self, key: &K) -> Option<Exit> {
        self.group.last_exit(key)
    }
}

/// A member's assignment, and with it the right to act.
///
/// A member is stopped some time after it is removed, but its work is never polled after its assignment has changed.
/// So whatever it has sent comes before what the manager sends to undo it.
#[derive(Clone)]
pub struct Lease<V>(watch::Receiver<Option<V>>);

impl<V: Clone> Lease<V> {
    /// Runs `work` for each assignment, until the next. With none, it waits visibly for `what`.
    pub async fn follow(
        mut self,
        life: &Life,
        what: impl Display,
        mut work: impl AsyncFnMut(V) -> anyhow::Result<()>,
    ) -> anyhow::Result<Infallible> {
        loop {
            let assigned = life.wait_until(&what, &mut self.0, Option::clone).await;
            until_changed(work(assigned), change_of(Some(&mut self.0))).await?;
        }
    }

    /// The same, but work goes on through assignments that are the `same` to it as the one that it began with.
    pub async fn follow_unless(
        mut self,
        life: &Life,
        what: impl Display,
        same: impl Fn(&V, &V) -> bool,
        mut work: impl AsyncFnMut(&V) -> anyhow::Result<()>,
    ) -> anyhow::Result<Infallible> {
        loop {
            let assigned = life.wait_until(&what, &mut self.0, Option::clone).await;
            let differs = |now: &Option<V>| !now.as_ref().is_some_and(|now| same(&assigned, now));
            until_changed(work(&assigned), until(&mut self.0, differs)).await?;
        }
    }

    /// For a part of that work which does depend on each assignment. It leaves the member waiting or not, as it is.
    pub async fn follow_within(
        mut self,
        mut work: impl AsyncFnMut(V) -> anyhow::Result<()>,
    ) -> anyhow::Result<Infallible> {
        loop {
            let assigned = self.0.borrow_and_update().clone();
            let pass = async { if let Some(assigned) = assigned { work(assigned).await } else { Ok(()) } };
            until_changed(pass, change_of(Some(&mut self.0))).await?;
        }
    }

    /// The assignment as it is now.
    pub fn latest(&self) -> Option<V> {
        self.0.borrow().clone()
    }

    /// Whether the member has an assignment now.
    pub fn is_held(&self) -> bool {
        self.0.borrow().is_some()
    }
}
