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
    plan::router::{neighbours::Neighbours, pushed_ports::PushedPorts},
};

/// A fresh one knows no router, and so removes none until a pull of everything has been answered.
pub(crate) struct RouterCache {
    host: String,
    routers: Registry<RouterId, RouterInfo>,
    pulls: PullQueue<RouterId>,
    /// While a pull is under way.
    during_pull: Option<HeardDuringPull>,
    /// Only of members of `routers`. Each router's own actor writes them.
    neighbours: BTreeMap<RouterId, watch::Receiver<Neighbours>>,
    /// The server may still show the HA ports as they were before.
    has_rebooted: bool,
}

/// The pull's answer may be older than this.
#[derive(Default)]
struct HeardDuringPull {
    notifications: Vec<RefreshWhere>,
    ports: PushedPorts,
}

handlers!(RouterCache {
    Refresh<RouterId> => refresh,
    RefreshWhere => refresh_where,
    FollowPorts => follow_ports,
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
    pub(crate) fn child(mailbox: &Mailbox<Self>, host: &str, subtrees: Subtrees<RouterId, RouterInfo>) -> Child {
        let (host, subtrees) = (host.to_owned(), Rc::new(subtrees));
        Child::actor("cache", mailbox, async move |_| {
            Self::new(&host, &subtrees, Netns::list(NAMESPACE_PREFIX).is_empty())
        })
    }

    fn new(host: &str, subtrees: &Rc<Subtrees<RouterId, RouterInfo>>, has_rebooted: bool) -> Self {
        Self {
            host: host.to_owned(),
            routers: Registry::new(subtrees),
            pulls: PullQueue::new(),
            during_pull: None,
            neighbours: BTreeMap::new(),
            has_rebooted,
        }
    }

    fn refresh(&mut self, Refresh(router): Refresh<RouterId>) {
        self.pulls.refresh(router);
    }

    fn refresh_where(&mut self, notification: RefreshWhere) {
        for router in self.routers.wanted().iter().filter(|router| notification.concerns(router)) {
            self.pulls.refresh(router.id);
        }
        if let Some(heard) = &mut self.during_pull {
            heard.notifications.push(notification);
        }
    }

    fn follow_ports(&mut self, FollowPorts(ports): FollowPorts) {
        for router in self.routers.wanted().into_iter().filter(|router| ports.contradict(router, &self.host)) {
            self.routers.modify(router.id, |router| ports.mark_departures(router, &self.host));
            self.pulls.refresh(router.id);
        }
        if let Some(heard) = &mut self.during_pull {
            heard.ports.extend(ports);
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
        self.during_pull = Some(HeardDuringPull::default());
        (self.pulls.begin(|router| self.routers.get(router).is_some()), self.has_rebooted)
    }

    fn finish_pull(&mut self, FinishRouterPull(answer): FinishRouterPull) -> PullStatus {
        self.has_rebooted &= !matches!(answer.listing, Listing::Complete { .. });
        let HeardDuringPull { notifications, ports } = self.during_pull.take().unwrap_or_default();
        for (id, mut router) in self.pulls.finish(answer, self.routers.keys(), |_| false) {
            if let Some(router) = &mut router
                && (ports.contradict(router, &self.host) || notifications.iter().any(|one| one.concerns(router)))
            {
                ports.mark_departures(router, &self.host);
                self.pulls.refresh(id);
            }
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

#[cfg(test)]
mod tests {
    use isospin_supervision::Group;
    use serde::Deserialize;
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_notification_during_a_pull_is_held_against_the_answer() {
        let subtrees = Rc::new(Subtrees {
            group: Group::new(),
            owner: Mailbox::<RouterCache>::new().address().recipient(),
            build: Box::new(|member| Child::task(member.key, async |_| Ok(()))),
        });
        let (mut cache, id) = (RouterCache::new("here", &subtrees, false), RouterId(Uuid::nil()));
        let answer = || {
            let router = RouterInfo::deserialize(json!({"id": id, "distributed": true})).unwrap();
            FinishRouterPull(PullAnswer { listing: Listing::NotAsked, pulled: [(id, Ok(Some(router)))].into() })
        };

        cache.begin_pull(BeginRouterPull);
        cache.refresh_where(RefreshWhere(Box::new(|router| router.distributed)));
        cache.finish_pull(answer());
        assert_eq!(cache.begin_pull(BeginRouterPull).0.keys, [id]);

        cache.refresh_where(RefreshWhere(Box::new(|router| router.ha)));
        cache.finish_pull(answer());
        assert_eq!(cache.begin_pull(BeginRouterPull).0.keys, []);
    }
}
