//! Handing out the calls to make, in batches of bounded size, and taking them back.

use isospin_model::{NetworkId, PortId};

use super::{
    pull_queue::{PullRequest, Rank},
    query::{Ask, Query},
    recent::RecentNetworks,
    state::HostState,
    sync_state::SyncState,
};

/// The most ports that the lists in one call may have had, for them to share a call again.
const SHORT_LIST: usize = 1000;

impl HostState {
    /// Begins the full pull of this number, unless it has begun already.
    pub(crate) fn pull_all(&mut self, round: u64) {
        let last = std::mem::replace(&mut self.pull_queue.round, round);
        if last == round {
            return;
        }
        self.recent_networks = RecentNetworks::default();
        for &query in self.wants.keys() {
            self.pull_queue.ask_again(query);
        }
        // A table seeded from the switch has no port to speak for it until the server has described them all.
        let undescribed = |&port| self.sync_state(Query::port(port)) == SyncState::None;
        self.refresh_forwarding(last > 0 && !self.plugged.iter().any(undescribed));
    }

    /// Puts back the tickets that were lost with their holder.
    pub(crate) fn abandon_pulls(&mut self) {
        for query in std::mem::take(&mut self.pull_queue.in_flight) {
            if self.is_worth_asking(query) {
                self.pull_queue.ask_again(query);
            }
        }
    }

    /// How many queries have yet to be answered.
    pub(crate) fn pull_backlog(&self) -> usize {
        self.pull_queue.due.len() + self.pull_queue.in_flight.len()
    }

    pub(crate) fn has_pulls(&self) -> bool {
        self.pull_queue.waiting().next().is_some()
    }

    /// The most pressing call of the kinds that there is room for.
    pub(crate) fn next_pull_among(&mut self, has_room: impl Fn(Ask) -> bool) -> Option<PullRequest> {
        let (rank, first @ Query(ask, _)) = self.pull_queue.waiting().find(|(_, query)| has_room(query.0))?;
        // Halving the batch at each failure sets apart a query that fails by itself.
        let size = ask.batch().checked_shr(rank.failures).unwrap_or(0).max(1);
        let alike =
            self.pull_queue.due.range((rank, first)..).take_while(|(other, query)| (*other, query.0) == (rank, ask));
        let free = alike.map(|&(_, query)| query).filter(|query| !self.pull_queue.in_flight.contains(query));
        let ids = if self.pull_queue.may_share(first) {
            free.filter(|&query| self.pull_queue.may_share(query)).map(|query| query.1).take(size).collect()
        } else {
            vec![first.1]
        };
        for query in ids.iter().map(|&id| Query(ask, id)) {
            self.pull_queue.forget(query);
            self.pull_queue.in_flight.insert(query);
        }
        Some(PullRequest { ask, ids, failures: rank.failures, started: self.tick() })
    }

    pub(crate) fn pull_failed(&mut self, PullRequest { ask, ids, failures, .. }: PullRequest) {
        for query in ids.into_iter().map(|id| Query(ask, id)) {
            self.pull_queue.in_flight.remove(&query);
            self.pull_queue.short.remove(&query);
            if self.is_worth_asking(query) {
                let repeat = self.sync_state(query) == SyncState::Confirmed;
                self.pull_queue.ask(query, Rank { failures: failures.saturating_add(1), repeat });
            }
        }
    }

    /// Takes back a request whose answer had `size` items.
    pub(super) fn settle(&mut self, pull_request: &PullRequest, size: usize) {
        for query in pull_request.queries() {
            self.pull_queue.in_flight.remove(&query);
            if query.0.is_listing() && size <= SHORT_LIST && self.is_worth_asking(query) {
                self.pull_queue.short.insert(query);
            } else {
                self.pull_queue.short.remove(&query);
            }
        }
    }

    fn is_worth_asking(&self, Query(ask, id): Query) -> bool {
        let is_wanted = |ask| self.wants.contains_key(&Query(ask, id));
        match ask {
            // A table from the switch or the disk may be older than the need for its network, and is checked only once.
            Ask::NetworkPorts => is_wanted(Ask::Network) || self.overlay.tables.contains_key(&NetworkId(id)),
            Ask::Port => is_wanted(ask) || self.is_held_member(PortId(id)),
            _ => is_wanted(ask),
        }
    }
}
