//! Decides when bridges that already had flows get theirs replaced: once every port, network and tunnel on the host
//! has said what it wants. Until then the old flows go on forwarding, however long the server stays silent.

use std::collections::BTreeMap;

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_supervision::{Barrier, Call, Child, Life, Mailbox, handlers, until};
use tokio::sync::watch;

use super::session::Sessions;
use crate::{
    actors::cache::ResourceCache,
    msgs::actors::{cache::TakenOver, takeover::*},
    plan::flows::Owner,
};

/// An owner that has started this often without deciding is crashing, and is taken to want nothing.
const MOST_STARTS: u8 = 4;

/// What operators are told of, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Ports,
    DvrMacs,
    Tunnels,
    Networks,
}

impl Kind {
    fn of(owner: Owner) -> Self {
        match owner {
            Owner::Port(_) => Self::Ports,
            Owner::DvrMacs => Self::DvrMacs,
            Owner::Network(_) => Self::Networks,
            _ => Self::Tunnels,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Ports => "the server's word on ports",
            Self::DvrMacs => "the server's list of DVR MACs",
            Self::Tunnels => "tunnels",
            Self::Networks => "networks",
        }
    }
}

/// It cannot complete early, because whoever brings an owner to the host has it expected before deciding itself.
pub(crate) struct Takeover {
    /// With how often each has started. No inner map is empty, and all are gone once the take-over is complete.
    undecided: BTreeMap<Kind, BTreeMap<Owner, u8>>,
    has_listed_ports: bool,
    is_first: bool,
    complete: watch::Sender<bool>,
    cache: Addr<ResourceCache>,
    life: Life,
}

handlers!(Takeover {
    Expect => expect,
    PortsListed => ports_listed,
    Started => owner_started,
    Decided => decided,
    Unanswered => unanswered,
    FollowTakeover => follow,
    InspectTakeover => inspect,
});

impl Actor for Takeover {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.advance();
    }
}

impl Takeover {
    /// `owners` are those that a host with these settings always has.
    pub(crate) fn child(
        sessions: &Sessions,
        mailbox: &Mailbox<Self>,
        cache: Addr<ResourceCache>,
        owners: Vec<Owner>,
    ) -> Child {
        sessions.actor("take-over", mailbox, move |session, life| {
            let mut undecided = BTreeMap::<Kind, BTreeMap<Owner, u8>>::new();
            for &owner in &owners {
                undecided.entry(Kind::of(owner)).or_default().insert(owner, 0);
            }
            Self {
                undecided,
                has_listed_ports: false,
                is_first: session.origin.is_first_takeover,
                complete: watch::Sender::new(false),
                cache: cache.clone(),
                life,
            }
        })
    }

    fn expect(&mut self, Expect(owner): Expect) {
        if !*self.complete.borrow() {
            self.undecided.entry(Kind::of(owner)).or_default().insert(owner, 0);
        }
    }

    fn ports_listed(&mut self, _: PortsListed) {
        self.has_listed_ports = true;
        self.advance();
    }

    fn owner_started(&mut self, Started(owner): Started) {
        if let Some(starts) = self.undecided.get_mut(&Kind::of(owner)).and_then(|owners| owners.get_mut(&owner)) {
            *starts += 1;
            if *starts >= MOST_STARTS {
                self.decided(Decided(owner));
            }
        }
    }

    fn decided(&mut self, Decided(owner): Decided) {
        if self.undecided.get_mut(&Kind::of(owner)).is_some_and(|owners| owners.remove(&owner).is_some()) {
            self.undecided.retain(|_, owners| !owners.is_empty());
            self.advance();
        }
    }

    fn unanswered(&mut self, Unanswered(owner): Unanswered) {
        if !self.is_first {
            self.decided(Decided(owner));
        }
    }

    fn follow(&mut self, _: FollowTakeover) -> watch::Receiver<bool> {
        self.complete.subscribe()
    }

    fn inspect(&mut self, _: InspectTakeover) -> Option<String> {
        if !self.has_listed_ports {
            return Some("the list of ports".to_owned());
        }
        let (kind, owners) = self.undecided.first_key_value()?;
        Some(format!("{}: {} to go", kind.words(), owners.len()))
    }

    fn advance(&mut self) {
        if let Some(what) = self.inspect(InspectTakeover) {
            return self.life.waiting(what);
        }
        self.life.ready();
        self.cache.cast(TakenOver);
        self.complete.send_replace(true);
    }
}

/// Waits until the take-over is complete, and `myself` has handled all that the owners sent it before they decided.
pub(super) async fn completed(takeover: &Addr<Takeover>, myself: &impl Call<Barrier>) {
    until(&mut takeover.call(FollowTakeover).await, |&is_complete| is_complete).await;
    myself.call(Barrier).await;
}

/// The same, saying that it waits and what holds meanwhile.
pub(super) async fn wait_visibly(takeover: &Addr<Takeover>, myself: &impl Call<Barrier>, life: &Life, meanwhile: &str) {
    life.waiting(format_args!("the take-over; {meanwhile}"));
    completed(takeover, myself).await;
    life.ready();
}

/// For the manager of a group, whose members from before its start nothing will claim once the take-over is complete.
pub(super) async fn then_remove_unclaimed(takeover: Addr<Takeover>, myself: impl Call<RemoveUnclaimed>) -> Result<()> {
    until(&mut takeover.call(FollowTakeover).await, |&is_complete| is_complete).await;
    myself.cast(RemoveUnclaimed);
    Ok(())
}
