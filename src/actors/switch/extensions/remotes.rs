//! An actor for each group or address group that a rule on this host names, which keeps the flows of its addresses.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use isospin_model::{PortId, SecurityGroupId};
use isospin_supervision::{Group, Life};
use tokio::{sync::watch, time::sleep};

use super::{Plan, Switch};
use crate::{
    actors::{
        cache::{Key, Lookup},
        switch::publish,
    },
    msgs::objects::Address,
    plan::{
        firewall::remote::{Conjunction, RemoteSet},
        flows::Owner,
    },
};

/// Changes that come within this time of another share a bundle, since the switch checks its whole cache after each.
const SPACING: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Remotes {
    pub group: Group<RemoteSet>,
    present: RefCell<BTreeMap<RemoteSet, Rc<Remote>>>,
    /// The sets that each port's flows refer to.
    named_by: RefCell<BTreeMap<PortId, BTreeSet<RemoteSet>>>,
}

struct Remote {
    set: RemoteSet,
    conjunction: Conjunction,
    users: RefCell<BTreeSet<PortId>>,
    /// Each member owns its flows, so that its coming and going costs the same in a group of any size.
    members: RefCell<BTreeSet<PortId>>,
    /// What the flows in the ledger rest on.
    filled: watch::Sender<Lookup<()>>,
}

impl Remotes {
    /// Makes `sets` the ones that `port` uses. Its plan waits until their flows are in the ledger.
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
            if remote.is_pending() {
                // Not left to the actor, or a take-over could find the port waiting for what is known already.
                remote.fill(switch);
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
                remote.members.take().into_iter().for_each(|member| remote.place(switch, member, Vec::new()));
            }
        }
    }

    pub(super) fn forget(&self) {
        self.present.borrow().values().for_each(|remote| publish(&remote.filled, Lookup::Pending));
    }

    fn ensure(&self, switch: &Rc<Switch>, set: RemoteSet) -> Rc<Remote> {
        if let Some(remote) = self.present.borrow().get(&set) {
            return remote.clone();
        }
        let conjunction =
            set.conjunction(|wanted| self.present.borrow().values().any(|other| other.conjunction == wanted));
        let (users, members) = Default::default();
        let remote = Rc::new(Remote { set, conjunction, users, members, filled: watch::Sender::new(Lookup::Pending) });
        self.present.borrow_mut().insert(set, remote.clone());
        let kept = remote.clone();
        self.group.ensure(set, || switch.actor(set, async move |switch, _, life| kept.run(switch, life).await));
        remote
    }
}

impl Remote {
    async fn run(&self, switch: &Switch, life: &Life) -> Result<Infallible> {
        let whole = match self.set {
            RemoteSet::Members(group) => Key::Members(group),
            RemoteSet::Addresses(group) => Key::AddressGroup(group),
        };
        let mut changes = switch.cache.subscribe([whole]);
        let mut changed = BTreeSet::from([whole]);
        // The actor may be polled once more after its last user has left.
        while !self.users.borrow().is_empty() {
            let is_refill = changed.contains(&whole) || self.is_pending();
            if is_refill {
                self.fill(switch);
            } else {
                for key in changed {
                    let Key::Member(group, member) = key else { continue };
                    self.place(switch, member, switch.cache.member(group, member));
                }
            }
            if self.is_pending() {
                life.waiting("the server to list the group's addresses")
            } else {
                life.ready()
            }
            if let RemoteSet::Members(_) = self.set {
                life.note(format_args!("{} members", self.members.borrow().len()));
            }
            if !is_refill {
                sleep(SPACING).await;
            }
            changed = changes.next().await;
        }
        std::future::pending().await
    }

    fn is_pending(&self) -> bool {
        *self.filled.borrow() == Lookup::Pending
    }

    fn fill(&self, switch: &Switch) {
        let mut flows = self.conjunction.verdicts();
        let filled = match self.set {
            RemoteSet::Members(group) => self.fill_members(switch, group),
            RemoteSet::Addresses(group) => inspect(switch.cache.address_group(group), |group| {
                flows.extend(self.conjunction.peers(group.iter().flat_map(|group| &group.addresses).copied()));
            }),
        };
        if filled != Lookup::Pending {
            switch.integration.set(Owner::Remote(self.set), flows);
            publish(&self.filled, filled);
        }
    }

    fn fill_members(&self, switch: &Switch, group: SecurityGroupId) -> Lookup<()> {
        inspect(switch.cache.members(group), |members| {
            let mut members = members.unwrap_or_default();
            self.members.borrow().iter().for_each(|&former| _ = members.entry(former).or_default());
            members.into_iter().for_each(|(member, addresses)| self.place(switch, member, addresses));
        })
    }

    fn place(&self, switch: &Switch, member: PortId, addresses: Vec<Address>) {
        let mut members = self.members.borrow_mut();
        if addresses.is_empty() {
            members.remove(&member)
        } else {
            members.insert(member)
        };
        switch.integration.set(Owner::Member(self.conjunction, member), self.conjunction.peers(addresses));
    }
}

/// Hands over the answer, if there is one yet, and keeps how well it is known.
fn inspect<T>(found: Lookup<T>, take: impl FnOnce(Option<T>)) -> Lookup<()> {
    let known = match found {
        Lookup::Pending => return Lookup::Pending,
        Lookup::Remembered(_) => Lookup::Remembered(()),
        Lookup::Absent | Lookup::Confirmed(_) => Lookup::Confirmed(()),
    };
    take(found.known());
    known
}
