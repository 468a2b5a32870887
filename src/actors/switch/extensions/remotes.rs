//! An actor for each group or address group that a rule on this host names, which keeps the flows of its addresses.

mod kept;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use isospin_model::{PortId, SecurityGroupId};
use isospin_ovs::OpenFlow;
use isospin_supervision::{Group, Life};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{Plan, Switch};
use crate::{
    actors::{
        cache::{Key, Lookup},
        switch::{pace::Queue, publish},
    },
    plan::{
        firewall::{
            remote::{Conjunction, Contents, RemoteSet},
            table::INGRESS_RULES,
        },
        flows::{
            Owner,
            addresses::COOKIE_FLAG,
            integration::table::CANARY,
            labels::{self, Labels},
        },
    },
};

/// Changes that come within this time of another share a bundle, since the switch checks its whole cache after each.
const SPACING: Duration = Duration::from_millis(20);
/// How many addresses or members are dealt with in one turn.
const SLICE: usize = 1000;
/// How long a set that the switch has refused stays empty.
const RETRY: Duration = Duration::from_secs(30);
/// How long ports keep their old flows, with any rule that has been revoked since, for want of a set's list.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Remotes {
    pub group: Group<RemoteSet>,
    present: RefCell<BTreeMap<RemoteSet, Rc<Remote>>>,
    /// The sets that each port's flows refer to.
    named_by: RefCell<BTreeMap<PortId, BTreeSet<RemoteSet>>>,
    /// The sets that the switch had when it was connected to. `None` if a take-over cannot keep their addresses.
    found: RefCell<Option<Labels>>,
    /// One for all sets, so that together they delay a port no more than one would.
    queue: Queue,
}

struct Remote {
    set: RemoteSet,
    conjunction: Conjunction,
    users: RefCell<BTreeSet<PortId>>,
    contents: RefCell<Contents>,
    /// What `contents` rests on.
    known: RefCell<Lookup<()>>,
    /// The same, once the bridge has been given all of it.
    filled: watch::Sender<Lookup<()>>,
    /// Whether the addresses that the switch has for the set, if any, stand in for the server's list.
    is_awaited: watch::Sender<bool>,
    /// Whether the cache knows every member that the switch has an address of.
    has_every_kept_member: Cell<bool>,
}

impl Remotes {
    /// To be called before any port plans its flows.
    pub(crate) async fn read_labels(&self, switch: &Switch, openflow: &OpenFlow) -> Result<()> {
        let canaries = openflow.flows(Some(CANARY)).await?;
        let mut found = labels::read(&canaries, &[]).filter(|_| !switch.settings.agent.drop_flows_on_start);
        // Without a label, only the rules show whether there are addresses outside the pages.
        if found.as_ref().is_some_and(Labels::is_empty) {
            found = labels::read(&canaries, &openflow.flows_with_cookie(Some(INGRESS_RULES), 0, COOKIE_FLAG).await?);
        }
        self.found.replace(found);
        Ok(())
    }

    /// Makes `sets` the ones that `port` uses. Its plan waits until the bridge has been given their addresses.
    pub(super) fn join(
        &self,
        switch: &Rc<Switch>,
        port: PortId,
        sets: &BTreeSet<RemoteSet>,
        plan: &mut Plan,
    ) -> BTreeMap<RemoteSet, Conjunction> {
        let mut conjunctions = BTreeMap::new();
        for &set in sets {
            let remote = self.ensure(switch, set);
            remote.users.borrow_mut().insert(port);
            self.named_by.borrow_mut().entry(port).or_default().insert(set);
            if remote.is_unread() && !*remote.is_awaited.borrow() {
                // Not left to the actor, or a take-over could find the port waiting for what is known already.
                remote.read(switch);
                remote.hand_over(switch);
            }
            let filled = plan.watch(&remote.filled);
            plan.rely_on(filled, || format!("the server to list the addresses of group {set}"));
            conjunctions.insert(set, remote.conjunction);
        }
        // A port that waits keeps its old flows, which need the old sets.
        if plan.awaited.is_none() {
            self.leave(switch, port, sets);
        }
        conjunctions
    }

    /// Takes `port` off every set but those `kept`, and removes the sets that no port is left to use.
    pub(super) fn leave(&self, switch: &Switch, port: PortId, kept: &BTreeSet<RemoteSet>) {
        let named = self.named_by.borrow_mut().remove(&port).unwrap_or_default();
        if !kept.is_empty() {
            self.named_by.borrow_mut().insert(port, kept.clone());
        }
        for set in named.difference(kept) {
            let Some(remote) = self.present.borrow().get(set).cloned() else { continue };
            remote.users.borrow_mut().remove(&port);
            if remote.users.borrow().is_empty() {
                self.present.borrow_mut().remove(set);
                self.group.remove(set);
                switch.integration.withdraw(Owner::Remote(*set));
                switch.integration.withdraw_addresses(remote.conjunction);
            }
        }
    }

    /// A set of `port`'s that the take-over did not wait for, and that the server has yet to list.
    pub(crate) fn awaited_by(&self, port: PortId) -> Option<RemoteSet> {
        let present = self.present.borrow();
        let is_awaited = |set: &RemoteSet| present.get(set).is_some_and(|remote| *remote.is_awaited.borrow());
        self.named_by.borrow().get(&port)?.iter().copied().find(is_awaited)
    }

    pub(crate) async fn listed(&self, set: RemoteSet) {
        let awaited = self.present.borrow().get(&set).map(|remote| remote.is_awaited.subscribe());
        if let Some(mut awaited) = awaited {
            drop(awaited.wait_for(|&is_awaited| !is_awaited).await);
        }
    }

    /// Waits until the switch has the addresses of the sets that `port` uses, or has refused them.
    pub(crate) async fn installed(&self, switch: &Switch, port: PortId) {
        let sets = self.named_by.borrow().get(&port).cloned().unwrap_or_default();
        for set in sets {
            let Some(conjunction) = self.present.borrow().get(&set).map(|remote| remote.conjunction) else { continue };
            switch.integration.addresses_installed(conjunction).await;
        }
    }

    pub(super) fn forget(&self) {
        for remote in self.present.borrow().values() {
            remote.contents.take();
            remote.known.replace(Lookup::Pending);
            publish(&remote.filled, Lookup::Pending);
            publish(&remote.is_awaited, false);
        }
    }

    /// A conjunction that the switch has keeps its meaning.
    fn conjunction(&self, set: RemoteSet) -> Conjunction {
        let (present, found) = (self.present.borrow(), self.found.borrow());
        let is_used = |wanted: Conjunction| present.values().any(|other| other.conjunction == wanted);
        let is_found = |wanted: Conjunction| found.iter().flat_map(Labels::values).any(|&other| other == wanted);
        let own = found.as_ref().and_then(|found| found.get(&set).copied()).filter(|&own| !is_used(own));
        own.unwrap_or_else(|| set.conjunction(|wanted| is_used(wanted) || is_found(wanted)))
    }

    fn ensure(&self, switch: &Rc<Switch>, set: RemoteSet) -> Rc<Remote> {
        if let Some(remote) = self.present.borrow().get(&set) {
            return remote.clone();
        }
        let remote = Rc::new(Remote {
            set,
            conjunction: self.conjunction(set),
            users: RefCell::default(),
            contents: RefCell::default(),
            known: RefCell::new(Lookup::Pending),
            filled: watch::Sender::new(Lookup::Pending),
            is_awaited: watch::Sender::new(false),
            has_every_kept_member: Cell::new(false),
        });
        self.present.borrow_mut().insert(set, remote.clone());
        let kept = remote.clone();
        self.group.ensure(set, || switch.actor(set, async move |switch, _, life| kept.run(switch, life).await));
        remote
    }
}

impl Remote {
    async fn run(&self, switch: &Switch, life: &Life) -> Result<Infallible> {
        loop {
            let refusal = tokio::select! {
                biased;
                refusal = switch.integration.addresses_refused(self.conjunction) => refusal,
                never = self.follow(switch, life) => match never {},
            };
            warn!(group = %self.set, "its addresses are left out: {refusal}");
            life.waiting(format_args!("another attempt, and its rules allow nothing until then: {refusal}"));
            self.contents.take();
            publish(&self.filled, self.known.borrow().clone());
            sleep(RETRY).await;
            switch.integration.withdraw_addresses(self.conjunction);
        }
    }

    async fn follow(&self, switch: &Switch, life: &Life) -> Infallible {
        let whole = match self.set {
            RemoteSet::Members(group) => Key::Members(group),
            RemoteSet::Addresses(group) => Key::AddressGroup(group),
        };
        let mut changes = switch.cache.subscribe([whole]);
        let mut changed = BTreeSet::from([whole]);
        loop {
            if let Some(group) = self.unchecked_group(switch) {
                let conjunction = (*self.is_awaited.borrow()).then_some(self.conjunction);
                let find = life.wait_for("the server to say who has the addresses that the switch has for it", || {
                    kept::find_members(switch, group, conjunction)
                });
                let listed = async {
                    while switch.cache.is_partial(group) {
                        changes.next().await;
                    }
                };
                tokio::select! {
                    biased;
                    () = listed => {}
                    () = find => {}
                }
                self.has_every_kept_member.set(true);
                changed.insert(whole);
            }
            let is_refill = changed.contains(&whole) || self.is_unread();
            if self.is_unread() && *self.is_awaited.borrow() && !changed.contains(&whole) {
                // Single members are of no use before the list.
            } else if is_refill {
                self.in_turn(switch, || self.read(switch)).await;
            } else {
                for keys in Vec::from_iter(changed).chunks(SLICE) {
                    self.in_turn(switch, || self.read_members(switch, keys)).await;
                }
            }
            while self.contents.borrow().has_edits() {
                self.in_turn(switch, || {}).await;
            }
            if self.is_unread() {
                life.waiting("the server to list the group's addresses")
            } else {
                life.ready()
            }
            if let RemoteSet::Members(_) = self.set {
                life.note(format_args!("{} members", self.contents.borrow().member_count()));
            }
            if !is_refill {
                sleep(SPACING).await;
            }
            changed = tokio::select! {
                biased;
                changed = changes.next() => changed,
                never = self.stay_empty_if_overdue(switch) => match never {},
            };
        }
    }

    /// Lets the set's ports go on without its addresses. Not during a take-over, which would cut its members off.
    async fn stay_empty_if_overdue(&self, switch: &Switch) -> Infallible {
        if self.is_unread() && !*self.is_awaited.borrow() {
            drop(switch.takeover.completion().wait_for(|&complete| complete).await);
            sleep(PATIENCE).await;
            let go_on = || {
                publish(&self.is_awaited, self.is_unread());
                self.set_flows(switch);
            };
            self.in_turn(switch, go_on).await;
        }
        std::future::pending().await
    }

    /// Does `work`, and gives the bridge a slice of what has changed.
    async fn in_turn(&self, switch: &Switch, work: impl FnOnce()) {
        let turn = switch.pace.turn(&switch.extensions.firewall.remotes.queue).await;
        // The actor may be polled once more after its last user has left.
        if self.users.borrow().is_empty() {
            drop(turn);
            return std::future::pending().await;
        }
        work();
        self.hand_over(switch);
    }

    fn is_unread(&self) -> bool {
        *self.known.borrow() == Lookup::Pending
    }

    /// The group, if only some of its members are known and an earlier agent's flows may still admit others.
    fn unchecked_group(&self, switch: &Switch) -> Option<SecurityGroupId> {
        let RemoteSet::Members(group) = self.set else { return None };
        let has_old_flows = *self.is_awaited.borrow() || !switch.takeover.is_complete();
        (has_old_flows && !self.has_every_kept_member.get() && switch.cache.is_partial(group)).then_some(group)
    }

    fn read(&self, switch: &Switch) {
        let found = switch.extensions.firewall.remotes.found.borrow();
        let found = found.as_ref().filter(|_| self.is_unread() && !switch.takeover.is_complete());
        // What the last agent wrote is at least as new as the disk copy that it left.
        let skips_copy = *self.is_awaited.borrow() || (found.is_some() && switch.takeover.is_first());
        let mut contents = self.contents.borrow_mut();
        let known = match self.set {
            _ if self.unchecked_group(switch).is_some() => Lookup::Pending,
            RemoteSet::Members(group) => inspect(switch.cache.members(group), skips_copy, |members| {
                contents.set_members(members.unwrap_or_default())
            }),
            RemoteSet::Addresses(group) => {
                inspect(switch.cache.address_group(group), skips_copy, |group| contents.set_address_group(group))
            }
        };
        if known != Lookup::Pending {
            self.known.replace(known);
        } else if let Some(found) = found {
            // The server takes long to list a large set, and every port on the host waits for the take-over.
            publish(&self.is_awaited, true);
            if found.get(&self.set) == Some(&self.conjunction) {
                switch.integration.inherit_addresses(self.conjunction);
            }
        } else {
            return;
        }
        self.set_flows(switch);
    }

    fn set_flows(&self, switch: &Switch) {
        let mut flows = self.conjunction.verdicts();
        flows.push(labels::label(self.set, self.conjunction));
        switch.integration.set(Owner::Remote(self.set), flows);
    }

    fn read_members(&self, switch: &Switch, keys: &[Key]) {
        for &key in keys {
            let Key::Member(group, member) = key else { continue };
            self.contents.borrow_mut().set_member(member, switch.cache.member(group, member));
        }
    }

    fn hand_over(&self, switch: &Switch) {
        let mut contents = self.contents.borrow_mut();
        switch.integration.edit_addresses(self.conjunction, contents.take_edits(SLICE));
        if contents.has_edits() {
            return;
        }
        let mut known = self.known.borrow().clone();
        if known != Lookup::Pending {
            switch.integration.end_inheritance(self.conjunction, switch.takeover.is_complete());
            publish(&self.is_awaited, false);
        } else if *self.is_awaited.borrow() {
            known = Lookup::Confirmed(());
        }
        publish(&self.filled, known);
    }
}

/// Hands over the answer, if there is one yet, and keeps how well it is known.
fn inspect<T>(found: Lookup<T>, skips_copy: bool, take: impl FnOnce(Option<T>)) -> Lookup<()> {
    let known = match found {
        Lookup::Pending => return Lookup::Pending,
        Lookup::Remembered(_) if skips_copy => return Lookup::Pending,
        Lookup::Remembered(_) => Lookup::Remembered(()),
        Lookup::Absent | Lookup::Confirmed(_) => Lookup::Confirmed(()),
    };
    take(found.known());
    known
}
