//! Keeps the remote groups and address groups that rules on this host name, each with its conjunction and its actor.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use actix::{Actor, Addr, AsyncContext, Context};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Group, Lease, Life, Mailbox, MemberFactory, Members, handlers};
use tokio::sync::watch;

use crate::{
    actors::switch::{
        bridge::Bridge,
        session::{Session, Sessions},
        takeover::{self, Takeover},
    },
    msgs::actors::{
        bridge::{AddressChange, ChangeAddresses, Withdraw},
        extensions::{AttachRemoteSet, KeepRemoteSets, LocalSet, SetStatus, UseRemoteSets},
        takeover::RemoveUnclaimed,
    },
    plan::{
        cache::Lookup,
        firewall::remote::{Conjunction, RemoteSet},
        flows::{Owner, labels::Labels},
    },
};

pub(crate) struct RemoteGroupsLinks {
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
    pub group: Group<RemoteSet>,
    pub remote_group: MemberFactory<RemoteSet, LocalSet>,
}

/// A set has an actor and a conjunction for exactly as long as a port names it.
pub(crate) struct RemoteGroups {
    /// The sets that each port's flows refer to, or are about to. None is empty.
    named_by: BTreeMap<PortId, BTreeSet<RemoteSet>>,
    /// How often `named_by` has each set. Exactly these are assigned in `sets`, each with a conjunction of its own.
    users: BTreeMap<RemoteSet, usize>,
    sets: Members<RemoteSet, LocalSet>,
    /// Those of `sets`.
    conjunctions: BTreeSet<Conjunction>,
    links: Rc<RemoteGroupsLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(RemoteGroups {
    UseRemoteSets => use_sets,
    KeepRemoteSets => keep_sets,
    AttachRemoteSet => attach,
    RemoveUnclaimed => remove_unclaimed,
});

impl Actor for RemoteGroups {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.spawn(context, takeover::then_remove_unclaimed(self.links.takeover.clone(), context.address()));
    }
}

impl RemoteGroups {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: RemoteGroupsLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("remote-groups", mailbox, move |session, life| Self {
            named_by: BTreeMap::new(),
            users: BTreeMap::new(),
            sets: Members::new(&links.group, &links.remote_group),
            conjunctions: BTreeSet::new(),
            links: links.clone(),
            session,
            life,
        })
    }

    fn use_sets(&mut self, UseRemoteSets(port, sets): UseRemoteSets) -> BTreeMap<RemoteSet, LocalSet> {
        let mut used = BTreeMap::new();
        for set in sets {
            if self.named_by.entry(port).or_default().insert(set) {
                *self.users.entry(set).or_default() += 1;
            }
            used.insert(set, self.sets.get(&set).unwrap_or_else(|| self.add(set)));
        }
        used
    }

    fn keep_sets(&mut self, KeepRemoteSets(port, kept): KeepRemoteSets) {
        let Some(mut named) = self.named_by.remove(&port) else { return };
        for set in Vec::from_iter(named.extract_if(.., |set| !kept.contains(set))) {
            let users = self.users.entry(set).or_default();
            *users -= 1;
            if *users == 0 {
                self.remove(set);
            }
        }
        if !named.is_empty() {
            self.named_by.insert(port, named);
        }
    }

    fn add(&mut self, set: RemoteSet) -> LocalSet {
        let status = watch::Sender::new(SetStatus { filled: Lookup::Pending, is_unlisted: false });
        let local = LocalSet { conjunction: self.choose_conjunction(set), status };
        self.conjunctions.insert(local.conjunction);
        self.sets.assign(set, local.clone());
        local
    }

    /// A conjunction that the switch has keeps its meaning.
    fn choose_conjunction(&self, set: RemoteSet) -> Conjunction {
        let found = self.session.labels.as_ref();
        let is_used = |wanted: Conjunction| self.conjunctions.contains(&wanted);
        let is_found = |wanted: Conjunction| found.into_iter().flat_map(Labels::values).any(|&other| other == wanted);
        let own = found.and_then(|found| found.get(&set).copied()).filter(|&own| !is_used(own));
        own.unwrap_or_else(|| set.conjunction(|wanted| is_used(wanted) || is_found(wanted)))
    }

    fn remove(&mut self, set: RemoteSet) {
        self.users.remove(&set);
        let Some(LocalSet { conjunction, .. }) = self.sets.remove(&set) else { return };
        self.conjunctions.remove(&conjunction);
        self.links.integration.cast(Withdraw(Owner::Remote(set)));
        self.links.integration.cast(ChangeAddresses(conjunction, AddressChange::Withdraw));
    }

    fn attach(&mut self, AttachRemoteSet(set): AttachRemoteSet) -> Lease<LocalSet> {
        self.sets.lease(&set)
    }

    fn remove_unclaimed(&mut self, _: RemoveUnclaimed) {
        self.sets.remove_unassigned();
    }
}
