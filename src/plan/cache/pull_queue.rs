//! Which queries to send next.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use uuid::Uuid;

use super::{
    query::{Ask, Query},
    sync_state::Tick,
};

/// A call to make. It has to come back, answered or failed.
#[derive(Debug, Clone)]
pub(crate) struct PullRequest {
    pub ask: Ask,
    pub ids: Vec<Uuid>,
    /// How often these queries have failed.
    pub failures: u32,
    pub(super) started: Tick,
}

impl PullRequest {
    pub(super) fn queries(&self) -> impl Iterator<Item = Query> {
        self.ids.iter().map(|&id| Query(self.ask, id))
    }
}

impl fmt::Display for PullRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queries().take(1).try_for_each(|first| first.fmt(f))?;
        if self.ids.len() > 1 { write!(f, " and {} more", self.ids.len() - 1) } else { Ok(()) }
    }
}

/// Queries with no answer yet go before those that are only being repeated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub failures: u32,
    pub repeat: bool,
}

const FIRST: Rank = Rank { failures: 0, repeat: false };
const REPEAT: Rank = Rank { failures: 0, repeat: true };

#[derive(Default)]
pub(super) struct PullQueue {
    ranks: BTreeMap<Query, Rank>,
    pub due: BTreeSet<(Rank, Query)>,
    pub in_flight: BTreeSet<Query>,
    /// The listings that were short when last answered. Any other gets a call of its own, where it delays no neighbour.
    pub short: BTreeSet<Query>,
    /// The number of the last full pull begun.
    pub round: u64,
}

impl PullQueue {
    pub(super) fn ask_first(&mut self, query: Query) {
        self.ask(query, FIRST);
    }

    pub(super) fn ask_again(&mut self, query: Query) {
        if self.ranks.get(&query) != Some(&FIRST) {
            self.ask(query, REPEAT);
        }
    }

    pub(super) fn ask(&mut self, query: Query, rank: Rank) {
        self.forget(query);
        self.ranks.insert(query, rank);
        self.due.insert((rank, query));
    }

    pub(super) fn forget(&mut self, query: Query) {
        if let Some(rank) = self.ranks.remove(&query) {
            self.due.remove(&(rank, query));
        }
    }

    /// The query is not going to be asked again.
    pub(super) fn give_up(&mut self, query: Query) {
        self.forget(query);
        self.short.remove(&query);
    }

    pub(super) fn is_unanswered(&self, query: Query) -> bool {
        self.ranks.contains_key(&query) || self.in_flight.contains(&query)
    }

    pub(super) fn may_share(&self, query: Query) -> bool {
        !query.0.is_listing() || self.short.contains(&query)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = (Rank, Query)> {
        self.due.iter().copied().filter(|(_, query)| !self.in_flight.contains(query))
    }
}
