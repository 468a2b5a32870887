//! One remote group or address group that a rule on this host names: the flows of its addresses.

use std::{convert::Infallible, future::pending, rc::Rc, time::Duration};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_model::SecurityGroupId;
use isospin_supervision::{Barrier, Call, Child, Life, Mailbox, fault_point, publish, until};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::warn;

use super::{kept, remote_groups::RemoteGroups};
use crate::{
    actors::{
        cache::{Fetcher, ResourceCache, partial},
        switch::{
            bridge::Bridge,
            bridges,
            pace::{self, Pace},
            session::{Session, Sessions},
            takeover::Takeover,
        },
    },
    msgs::actors::{
        bridge::{AddressChange, ChangeAddresses, Condition, SetFlows},
        cache::{Changes, IsPartial, ReadRemoteSetChanges, SetContents, Snapshot},
        extensions::{AttachRemoteSet, LocalSet, SetStatus},
        switch::Share,
        takeover::FollowTakeover,
    },
    plan::{
        cache::Lookup,
        firewall::remote::{Contents, RemoteSet},
        flows::{Owner, labels},
    },
};

/// Changes that come within this time of another share a bundle, since the switch checks its whole cache after each.
const SPACING: Duration = Duration::from_millis(20);
/// How many addresses or members are dealt with in one turn.
const SLICE: usize = 1000;
/// How long a set that the switch has refused stays empty.
const RETRY: Duration = Duration::from_secs(30);
/// How long ports keep their old flows, with any rule that has been revoked since, for want of a set's list.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct RemoteGroupLinks {
    pub cache: Addr<ResourceCache>,
    pub fetcher: Fetcher,
    pub takeover: Addr<Takeover>,
    pub pace: Addr<Pace>,
    pub integration: Addr<Bridge>,
    pub manager: Addr<RemoteGroups>,
}

/// The bridge keeps the set's addresses through this actor's restart, until it has listed them afresh.
#[derive(Clone)]
pub(crate) struct RemoteGroup {
    set: RemoteSet,
    links: Rc<RemoteGroupLinks>,
    session: Rc<Session>,
    life: Life,
}

impl Actor for RemoteGroup {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.session.spawn(context, &self.life, self.clone().run());
    }
}

impl RemoteGroup {
    pub(crate) fn child(sessions: &Sessions, set: RemoteSet, links: Rc<RemoteGroupLinks>) -> Child {
        sessions.actor(set, &Mailbox::new(), move |session, life| Self { set, links: links.clone(), session, life })
    }

    async fn run(self) -> Result<Infallible> {
        let lease = self.links.manager.call(AttachRemoteSet(self.set)).await;
        lease.follow(&self.life, "a rule that names it", async |local| self.keep(&local).await).await
    }

    async fn keep(&self, local: &LocalSet) -> Result<()> {
        let is_taken_over = self.links.takeover.call(FollowTakeover).await;
        loop {
            let mut listing = Listing {
                group: self,
                local,
                is_taken_over: is_taken_over.clone(),
                contents: Contents::default(),
                known: Lookup::Pending,
                is_unlisted: local.status.borrow().is_unlisted,
                is_partial: false,
                has_every_kept_member: false,
            };
            let refusal = tokio::select! {
                biased;
                Err(refusal) = bridges::wait_for(&self.links.integration, Condition::AddressesRefused(local.conjunction)) => refusal,
                never = listing.follow() => match never {},
            };
            warn!(group = %self.set, "its addresses are left out: {refusal}");
            self.life.waiting(format_args!("another attempt, and its rules allow nothing until then: {refusal}"));
            if listing.is_unread() {
                // Its ports must not wait for a list that nobody is reading.
                listing.known = Lookup::Confirmed(());
            }
            listing.publish_status();
            drop(listing);
            sleep(RETRY).await;
            self.links.integration.cast(ChangeAddresses(local.conjunction, AddressChange::Withdraw));
        }
    }
}

/// One attempt to give the bridge the set's addresses, and every change to them.
struct Listing<'a> {
    group: &'a RemoteGroup,
    local: &'a LocalSet,
    is_taken_over: watch::Receiver<bool>,
    /// What the bridge has been sent in this attempt, and the edits that it has not.
    contents: Contents,
    /// What `contents` rests on.
    known: Lookup<()>,
    /// Whether the addresses that the switch has for the set, if any, stand in for the server's list.
    is_unlisted: bool,
    /// Whether the server cannot list the members.
    is_partial: bool,
    /// Whether the cache knows every member that the switch has an address of.
    has_every_kept_member: bool,
}

impl Listing<'_> {
    async fn follow(&mut self) -> Infallible {
        let RemoteGroup { set, links, life, .. } = self.group;
        self.send(AddressChange::Refill);
        let mut wants_everything = true;
        loop {
            let (changes, is_whole, has_more) =
                pace::in_shared_turn(&links.pace, Share::RemoteGroups, self.read(wants_everything)).await;
            while self.contents.has_edits() {
                pace::in_shared_turn(&links.pace, Share::RemoteGroups, self.hand_over()).await;
            }
            if let Some(group) = self.unchecked_group() {
                self.find_kept_members(group).await;
                wants_everything = true;
                continue;
            }
            // Single members are of no use before the list.
            wants_everything = self.is_unread() && !self.is_unlisted;
            if has_more {
                continue;
            }
            if self.is_unread() {
                life.waiting("the server to list the group's addresses")
            } else {
                life.ready()
            }
            if let RemoteSet::Members(_) = set {
                life.note(format_args!("{} members", self.contents.member_count()));
            }
            let rested_at = Instant::now() + SPACING;
            tokio::select! {
                biased;
                () = changes.wait() => {}
                never = self.stay_empty_if_overdue() => match never {},
            }
            if !is_whole && Instant::now() < rested_at {
                sleep_until(rested_at).await;
            }
        }
    }

    /// Also says whether it read the whole set, and whether more members have changed than it read.
    async fn read(&mut self, wants_everything: bool) -> (Changes, bool, bool) {
        let request = ReadRemoteSetChanges { set: self.group.set, wants_everything, most_members: SLICE };
        let Snapshot { value, changes } = self.group.links.cache.call(request).await;
        let (mut is_whole, mut has_more) = (true, false);
        match value {
            SetContents::Members { members, is_partial } => {
                self.is_partial = is_partial;
                let members = if self.unchecked_group().is_some() { Lookup::Pending } else { members };
                self.take(members, |contents, members| contents.set_members(members.unwrap_or_default()));
            }
            SetContents::Addresses(group) => self.take(group, Contents::set_address_group),
            SetContents::ChangedMembers { members, has_more: more } => {
                (is_whole, has_more) = (false, more);
                if !self.is_unread() {
                    for (member, addresses) in members {
                        self.contents.set_member(member, addresses);
                    }
                }
            }
        }
        fault_point();
        self.hand_over().await;
        (changes, is_whole, has_more)
    }

    /// Takes the cache's answer for the whole set, if it has one.
    fn take<T>(&mut self, answer: Lookup<T>, replace: impl FnOnce(&mut Contents, Option<T>)) {
        let RemoteGroup { set, session, .. } = self.group;
        let found = session.labels.as_ref().filter(|_| self.is_unread() && !*self.is_taken_over.borrow());
        // What the last agent wrote is at least as new as the disk copy that it left.
        let skips_copy = self.is_unlisted || (found.is_some() && session.origin.is_first_takeover);
        let known = match answer {
            Lookup::Pending => Lookup::Pending,
            Lookup::Remembered(_) if skips_copy => Lookup::Pending,
            Lookup::Remembered(_) => Lookup::Remembered(()),
            Lookup::Absent | Lookup::Confirmed(_) => Lookup::Confirmed(()),
        };
        if known != Lookup::Pending {
            replace(&mut self.contents, answer.known());
            self.known = known;
        } else if let Some(found) = found {
            // The server takes long to list a large set, and every port on the host waits for the take-over.
            self.is_unlisted = true;
            if found.get(set) == Some(&self.local.conjunction) {
                self.send(AddressChange::Inherit);
            }
        } else {
            return;
        }
        self.send_flows();
    }

    /// Gives the bridge a slice of what has changed, and waits until it has taken that in.
    async fn hand_over(&mut self) {
        let edits = self.contents.take_edits(SLICE);
        self.send(AddressChange::Edit(edits));
        if !self.contents.has_edits() {
            if !self.is_unread() {
                self.send(AddressChange::Complete);
                self.is_unlisted = false;
            }
            self.publish_status();
        }
        self.group.links.integration.call(Barrier).await;
    }

    fn publish_status(&self) {
        let filled = if self.is_unread() && self.is_unlisted { Lookup::Confirmed(()) } else { self.known.clone() };
        publish(&self.local.status, SetStatus { filled, is_unlisted: self.is_unlisted });
    }

    /// Lets the set's ports go on without its addresses. Not while old flows admit members that this would cut off.
    async fn stay_empty_if_overdue(&mut self) -> Infallible {
        if self.is_unread() && !self.is_unlisted {
            if self.group.session.had_flows {
                until(&mut self.is_taken_over, |&is_complete| is_complete).await;
            }
            sleep(TIMEOUT).await;
            self.is_unlisted = true;
            self.send_flows();
            self.publish_status();
        }
        pending().await
    }

    /// The group, if only some of its members are known and an earlier agent's flows may still admit others.
    fn unchecked_group(&self) -> Option<SecurityGroupId> {
        let RemoteSet::Members(group) = self.group.set else { return None };
        let has_old_flows = self.is_unlisted || (self.group.session.had_flows && !*self.is_taken_over.borrow());
        (has_old_flows && self.is_partial && !self.has_every_kept_member).then_some(group)
    }

    async fn find_kept_members(&mut self, group: SecurityGroupId) {
        let RemoteGroup { links, session, life, .. } = self.group;
        let conjunction = self.is_unlisted.then_some(self.local.conjunction);
        let find = || async {
            let addresses = kept::addresses(&session.openflow, conjunction).await?;
            partial::find_members(&links.cache, &links.fetcher, group, addresses).await
        };
        let listed = async {
            while let Snapshot { value: true, changes } = links.cache.call(IsPartial(group)).await {
                changes.wait().await;
            }
        };
        tokio::select! {
            biased;
            () = listed => {}
            () = life.wait_for("the server to say who has the addresses that the switch has for it", find) => {}
        }
        self.has_every_kept_member = true;
    }

    fn is_unread(&self) -> bool {
        self.known == Lookup::Pending
    }

    fn send_flows(&self) {
        let (set, conjunction) = (self.group.set, self.local.conjunction);
        let mut flows = conjunction.verdicts();
        flows.push(labels::label(set, conjunction));
        self.group.links.integration.cast(SetFlows(Owner::Remote(set), flows.into()));
    }

    fn send(&self, change: AddressChange) {
        self.group.links.integration.cast(ChangeAddresses(self.local.conjunction, change));
    }
}
