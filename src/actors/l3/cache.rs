//! The routers that the server wants on this host. Its notifications only name a router, which is then pulled whole.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use actix::{Actor, Context};
use isospin_model::RouterId;
use isospin_supervision::{Child, Later, Mailbox, handlers};
use tokio::sync::watch;

use super::names::NAMESPACE_PREFIX;
use crate::{
    actors::namespace::{PullQueue, Registry, Subtrees},
    host::netns::Netns,
    msgs::{
        actors::{l3::*, pulls::*},
        router_info::RouterInfo,
    },
    plan::router::neighbours::Neighbours,
};

/// A fresh one knows no router, and so removes none until a pull of everything has been answered.
pub(crate) struct RouterCache {
    routers: Registry<RouterId, RouterInfo>,
    pulls: PullQueue<RouterId>,
    /// Only of members of `routers`. Each router's own actor writes them.
    neighbours: BTreeMap<RouterId, watch::Receiver<Neighbours>>,
    /// The server may still show the HA ports as they were before.
    has_rebooted: bool,
}

handlers!(RouterCache {
    Refresh<RouterId> => refresh,
    RefreshWhere => refresh_where,
    Withdraw<RouterId> => withdraw,
    Leave<RouterId> => leave,
    PullAgain => pull_again,
    AwaitPull => await_pull,
    AwaitFullPull => await_full_pull,
    BeginRouterPull => begin_pull,
    FinishRouterPull => finish_pull,
    ListRouters => list,
    ShowNeighbours => show_neighbours,
    ReadNeighbours => read_neighbours,
});

impl Actor for RouterCache {
    type Context = Context<Self>;
}

impl RouterCache {
    pub(crate) fn child(mailbox: &Mailbox<Self>, subtrees: Subtrees<RouterId, RouterInfo>) -> Child {
        let subtrees = Rc::new(subtrees);
        Child::actor("cache", mailbox, async move |_| Self {
            routers: Registry::new(&subtrees),
            pulls: PullQueue::new(),
            neighbours: BTreeMap::new(),
            has_rebooted: Netns::list(NAMESPACE_PREFIX).is_empty(),
        })
    }

    fn refresh(&mut self, Refresh(router): Refresh<RouterId>) {
        self.pulls.refresh(router);
    }

    fn refresh_where(&mut self, RefreshWhere(is_concerned): RefreshWhere) {
        for router in self.routers.wanted().iter().filter(|router| is_concerned(router)) {
            self.pulls.refresh(router.id);
        }
    }

    fn withdraw(&mut self, Withdraw(router): Withdraw<RouterId>) {
        self.pulls.withdraw(router);
        self.routers.withdraw(router);
    }

    fn leave(&mut self, Leave(router): Leave<RouterId>) {
        if self.routers.remove_if_unwanted(router) {
            self.neighbours.remove(&router);
        }
    }

    fn pull_again(&mut self, what: PullAgain) {
        self.pulls.again(what);
    }

    fn await_pull(&mut self, _: AwaitPull) -> Later<()> {
        self.pulls.await_pull()
    }

    fn await_full_pull(&mut self, _: AwaitFullPull) -> Option<Later<Vec<String>>> {
        self.pulls.await_full_pull()
    }

    fn begin_pull(&mut self, _: BeginRouterPull) -> (PullOrder<RouterId>, bool) {
        (self.pulls.begin(|router| self.routers.get(router).is_some()), self.has_rebooted)
    }

    fn finish_pull(&mut self, FinishRouterPull(answer): FinishRouterPull) -> PullStatus {
        self.has_rebooted &= !matches!(answer.listing, Listing::Complete { .. });
        for (id, router) in self.pulls.finish(answer, self.routers.keys(), |_| false) {
            self.routers.set(id, router);
        }
        PullStatus { wanted: self.routers.wanted().len(), trouble: self.pulls.trouble() }
    }

    fn list(&mut self, _: ListRouters) -> Vec<Arc<RouterInfo>> {
        self.routers.wanted()
    }

    fn show_neighbours(&mut self, ShowNeighbours(router, neighbours): ShowNeighbours) {
        if self.routers.contains(router) {
            self.neighbours.insert(router, neighbours);
        }
    }

    fn read_neighbours(&mut self, ReadNeighbours(router): ReadNeighbours) -> Neighbours {
        self.neighbours.get(&router).map(|known| known.borrow().clone()).unwrap_or_default()
    }
}
