//! Which queries to send next, in batches of bounded size.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use isospin_model::{PortId, TunnelType};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{HostState, Knowledge, Query, Tick};

/// The most ports that the lists in one call may have had, for them to share a call again.
const SHORT_LIST: usize = 1000;

/// The kinds of query, most pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Ask {
    Tunnels(TunnelType),
    /// This host's, and everyone's.
    DvrMacs,
    Port,
    Network,
    /// Of a network.
    Subnets,
    SecurityGroup,
    /// Of a security group.
    Rules,
    AddressGroup,
    QosPolicy,
    /// Of a network.
    Vips,
    /// Of a security group.
    Members,
    /// To check forwarding entries against; the answer is not kept.
    NetworkPorts,
}

impl Ask {
    /// Whether it lists ports, of which there may be tens of thousands.
    pub(crate) fn is_listing(self) -> bool {
        matches!(self, Self::Members | Self::NetworkPorts)
    }

    /// How many ids go in one call: few where each may stand for thousands of objects.
    pub(super) fn batch(self) -> usize {
        match self {
            Self::Port | Self::Network => 64,
            Self::Subnets | Self::SecurityGroup | Self::Rules | Self::AddressGroup | Self::Vips => 16,
            Self::Members | Self::NetworkPorts => 4,
            Self::Tunnels(_) | Self::DvrMacs | Self::QosPolicy => 1,
        }
    }
}

/// A call to make. It has to come back, answered or failed.
#[derive(Debug, Clone)]
pub(crate) struct Ticket {
    pub ask: Ask,
    pub ids: Vec<Uuid>,
    /// How often these queries have failed.
    pub failures: u32,
    pub(super) started: Tick,
}

impl Ticket {
    pub(super) fn queries(&self) -> impl Iterator<Item = Query> {
        self.ids.iter().map(|&id| Query(self.ask, id))
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queries().take(1).try_for_each(|first| first.fmt(f))?;
        if self.ids.len() > 1 { write!(f, " and {} more", self.ids.len() - 1) } else { Ok(()) }
    }
}

/// Queries with no answer yet go before those that are only being repeated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    failures: u32,
    repeat: bool,
}

const FIRST: Rank = Rank { failures: 0, repeat: false };
const REPEAT: Rank = Rank { failures: 0, repeat: true };

#[derive(Default)]
pub(super) struct Agenda {
    ranks: BTreeMap<Query, Rank>,
    due: BTreeSet<(Rank, Query)>,
    in_flight: BTreeSet<Query>,
    /// The listings that were short when last answered. Any other gets a call of its own, where it delays no neighbour.
    short: BTreeSet<Query>,
    /// The number of the last full pull begun.
    round: u64,
}

impl Agenda {
    pub(super) fn ask_first(&mut self, query: Query) {
        self.ask(query, FIRST);
    }

    pub(super) fn ask_again(&mut self, query: Query) {
        if self.ranks.get(&query) != Some(&FIRST) {
            self.ask(query, REPEAT);
        }
    }

    fn ask(&mut self, query: Query, rank: Rank) {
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

    pub(super) fn may_share(&self, query: Query) -> bool {
        !query.0.is_listing() || self.short.contains(&query)
    }

    fn waiting(&self) -> impl Iterator<Item = (Rank, Query)> {
        self.due.iter().copied().filter(|(_, query)| !self.in_flight.contains(query))
    }
}

impl HostState {
    /// Begins the full pull of this number, unless it has begun already.
    pub(crate) fn pull_all(&mut self, round: u64) {
        let last = std::mem::replace(&mut self.agenda.round, round);
        if last == round {
            return;
        }
        self.wants.keys().for_each(|&query| self.agenda.ask_again(query));
        // A table seeded from the switch has no port to speak for it until the server has described them all.
        let undescribed = |&port| self.knowledge(Query::port(port)) == Knowledge::None;
        self.refresh_forwarding(last > 0 && !self.plugged.iter().any(undescribed));
    }

    /// Puts back the tickets that were lost with their holder.
    pub(crate) fn abandon_pulls(&mut self) {
        for query in std::mem::take(&mut self.agenda.in_flight) {
            if self.is_worth_asking(query) {
                self.agenda.ask_again(query);
            }
        }
    }

    /// How many queries have yet to be answered.
    pub(crate) fn pull_backlog(&self) -> usize {
        self.agenda.due.len() + self.agenda.in_flight.len()
    }

    pub(crate) fn has_pulls(&self) -> bool {
        self.agenda.waiting().next().is_some()
    }

    /// The most pressing call of the kinds that there is room for.
    pub(crate) fn next_pull_among(&mut self, has_room: impl Fn(Ask) -> bool) -> Option<Ticket> {
        let (rank, first @ Query(ask, _)) = self.agenda.waiting().find(|(_, query)| has_room(query.0))?;
        // Halving the batch at each failure sets apart a query that fails by itself.
        let size = ask.batch().checked_shr(rank.failures).unwrap_or(0).max(1);
        let alike =
            self.agenda.due.range((rank, first)..).take_while(|(other, query)| (*other, query.0) == (rank, ask));
        let free = alike.map(|&(_, query)| query).filter(|query| !self.agenda.in_flight.contains(query));
        let ids = if self.agenda.may_share(first) {
            free.filter(|&query| self.agenda.may_share(query)).map(|query| query.1).take(size).collect()
        } else {
            vec![first.1]
        };
        for query in ids.iter().map(|&id| Query(ask, id)) {
            self.agenda.forget(query);
            self.agenda.in_flight.insert(query);
        }
        Some(Ticket { ask, ids, failures: rank.failures, started: self.tick() })
    }

    pub(crate) fn pull_failed(&mut self, Ticket { ask, ids, failures, .. }: Ticket) {
        for query in ids.into_iter().map(|id| Query(ask, id)) {
            self.agenda.in_flight.remove(&query);
            self.agenda.short.remove(&query);
            if self.is_worth_asking(query) {
                let repeat = self.knowledge(query) == Knowledge::Confirmed;
                self.agenda.ask(query, Rank { failures: failures.saturating_add(1), repeat });
            }
        }
    }

    /// Takes back a ticket whose answer had `size` items.
    pub(super) fn settle(&mut self, ticket: &Ticket, size: usize) {
        for query in ticket.queries() {
            self.agenda.in_flight.remove(&query);
            if query.0.is_listing() && size <= SHORT_LIST && self.is_worth_asking(query) {
                self.agenda.short.insert(query);
            } else {
                self.agenda.short.remove(&query);
            }
        }
    }

    fn is_worth_asking(&self, Query(ask, id): Query) -> bool {
        self.wants.contains_key(&Query(if ask == Ask::NetworkPorts { Ask::Network } else { ask }, id))
            || (ask == Ask::Port && self.is_held_member(PortId(id)))
    }
}
