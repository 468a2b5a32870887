//! The actor that follows the ports on one router's subnets.
//!
//! A distributed router needs them for its neighbour entries. A gateway needs them to forget the connections of an
//! address that changes hands. Each router pulls its own, so that a large subnet holds up no other router.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{FutureExt, future::OptionFuture};
use isospin_model::{PortId, RouterId, SubnetId};
use isospin_supervision::{Backoff, Life};
use serde::Deserialize;
use tokio::{
    sync::{Notify, Semaphore, broadcast, watch},
    time::sleep,
};

use super::{Agent, holders::Ownership, keeper::SPACING};
use crate::{
    actors::namespace::Member,
    bus::Endpoint,
    host::files,
    msgs::{
        Failure, Target,
        l3::{ArpChange, ArpEntry, GetPortsBySubnet},
        objects::{self, Object, Port},
        resources::{Event, Push, ResourceType},
        router_info::{Neighbour, RouterInfo},
        topics,
    },
    plan::router::{
        self as plan,
        neighbours::{Listings, Neighbours, Prefixes},
    },
};

/// A router that falls further behind pulls its subnets again.
const QUEUED_MESSAGES: usize = 4096;
const AWAITED_PULLS_AT_ONCE: usize = 8;
const ROUTINE_PULLS_AT_ONCE: usize = 2;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// What one of the server's messages says.
pub(super) enum News {
    Came(ArpChange),
    Went(ArpChange),
    Updated(Vec<Port>),
    Deleted(Vec<PortId>),
}

/// What the routers' actors share.
pub(super) struct Subnets {
    news: broadcast::Sender<Arc<News>>,
    known: RefCell<BTreeMap<RouterId, Neighbours>>,
    /// For pulls without which a router lacks neighbour entries.
    awaited_pulls: Semaphore,
    routine_pulls: Semaphore,
}

impl Subnets {
    pub(super) fn new() -> Self {
        Self {
            news: broadcast::Sender::new(QUEUED_MESSAGES),
            known: RefCell::default(),
            awaited_pulls: Semaphore::new(AWAITED_PULLS_AT_ONCE),
            routine_pulls: Semaphore::new(ROUTINE_PULLS_AT_ONCE),
        }
    }

    pub(super) fn neighbours(&self, router: RouterId) -> Neighbours {
        self.known.borrow().get(&router).cloned().unwrap_or_default()
    }
}

impl Agent {
    pub(super) fn hear(&self, news: News) {
        self.subnets.news.send(Arc::new(news)).ok();
    }

    /// How a distributed router's neighbours differ from what the server says now.
    pub(super) async fn stale_neighbours(&self, router: RouterId) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for subnet_id in self.subnets.neighbours(router).into_keys() {
            let answer = self.ports_on(subnet_id).await?;
            let Some(known) = self.subnets.neighbours(router).remove(&subnet_id) else { continue };
            let stale = files::blocking(move || Ok(known.stale_address(&Listings::of(&answer, subnet_id)))).await?;
            problems.extend(stale.map(|address| format!("the agent and the server differ on who has {address}")));
        }
        Ok(problems)
    }

    async fn ports_on(&self, subnet_id: SubnetId) -> Result<Vec<Neighbour>> {
        let call = GetPortsBySubnet { host: self.site.settings.common.host.clone(), subnet_id };
        let answer = self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
        files::blocking(move || Ok(answer.iter().map(Neighbour::deserialize).collect::<Result<_, _>>()?)).await
    }

    /// Takes the pushes that are meant for OVS agents, in whichever version those have asked for.
    pub(crate) fn port_endpoint(self: &Rc<Self>) -> Endpoint {
        let (agent, kind) = (self.clone(), ResourceType::Port);
        let topics = kind.versions().iter().map(|&version| kind.topic(version));
        Endpoint::fanouts("ports", topics).on(move |push: Push| {
            let agent = agent.clone();
            async move {
                if agent.subnets.news.receiver_count() > 0 {
                    agent.hear(files::blocking(move || Ok(read(&push))).await.map_err(Failure::internal)?);
                }
                Ok(())
            }
        })
    }
}

fn read(push: &Push) -> News {
    let primitives = push.resource_list.iter();
    if push.event_type == Event::Deleted {
        News::Deleted(primitives.filter_map(|it| objects::id_of(it).ok()).map(PortId).collect())
    } else {
        News::Updated(primitives.filter_map(|it| Port::read(it).ok()).collect())
    }
}

/// What outlasts a restart of the actor.
#[derive(Clone)]
pub(super) struct Follower {
    pub agent: Rc<Agent>,
    pub member: Member<RouterId, RouterInfo>,
    pub pulls: watch::Receiver<u64>,
    /// Rung when the router's neighbours have changed.
    pub changed: Rc<Notify>,
}

/// What one incarnation knows.
struct Following {
    follower: Follower,
    router: Arc<RouterInfo>,
    subnets: BTreeSet<SubnetId>,
    /// Those to pull.
    stale: BTreeSet<SubnetId>,
    last_pulled: Option<SubnetId>,
    /// `None` where the router has no gateway.
    ownership: Option<Ownership>,
}

impl Follower {
    pub(super) async fn run(mut self, life: Life) -> Result<()> {
        loop {
            match self.member.wanted() {
                Some(router) if self.is_needed(&router) => {
                    let (follower, (subnets, stale)) = (self.clone(), Default::default());
                    Following { follower, router, subnets, stale, last_pulled: None, ownership: None }
                        .run(&life)
                        .await?;
                }
                _ => {
                    life.note("not needed");
                    life.ready();
                    Ownership::discard(&self.agent, self.member.key).await?;
                    self.member.changed().await;
                }
            }
        }
    }

    fn is_needed(&self, router: &RouterInfo) -> bool {
        router.distributed || plan::has_gateway(router, &self.agent.site.settings)
    }
}

impl Following {
    /// Returns when the router no longer needs it.
    async fn run(&mut self, life: &Life) -> Result<()> {
        let agent = self.follower.agent.clone();
        let mut news = agent.subnets.news.subscribe();
        // The place in a queue is kept while news is heard.
        let (mut turn, mut queued_as, mut failures) = (None, None, 0);
        self.follower.pulls.mark_unchanged();
        self.adopt(self.router.clone()).await?;
        loop {
            if let Some(ownership) = &mut self.ownership {
                ownership.settle(&agent, &self.router).await?;
            }
            life.note(format_args!("{} subnets", self.subnets.len()));
            let next = self.next_pull();
            let is_awaited = next.map(|(is_awaited, _)| is_awaited);
            if std::mem::replace(&mut queued_as, is_awaited) != is_awaited {
                let queues = &agent.subnets;
                turn = is_awaited.map(|is_awaited| {
                    let queue = if is_awaited { &queues.awaited_pulls } else { &queues.routine_pulls };
                    let pause = (failures > 0).then(|| RETRY.delay(failures - 1));
                    Box::pin(OptionFuture::from(pause.map(sleep)).then(move |_| queue.acquire()))
                });
            }
            if next.is_none() {
                life.ready();
            }

            tokio::select! {
                () = self.follower.member.changed() => match self.follower.member.wanted() {
                    Some(router) if self.follower.is_needed(&router) => self.adopt(router).await?,
                    _ => return Ok(()),
                },
                changed = self.follower.pulls.changed() => {
                    changed?;
                    self.stale.clone_from(&self.subnets);
                }
                Some(()) = OptionFuture::from(self.ownership.as_mut().map(Ownership::lingered)) => {}
                first = news.recv() => {
                    let mut batch = vec![first.ok()];
                    batch.extend((0..news.len()).map(|_| news.try_recv().ok()));
                    if self.hear(batch) {
                        self.follower.changed.notify_one();
                        sleep(SPACING).await;
                    }
                }
                Some(permit) = OptionFuture::from(turn.as_mut()) => {
                    let _permit = permit?;
                    (turn, queued_as) = (None, None);
                    let Some((_, subnet)) = next else { continue };
                    self.last_pulled = Some(subnet);
                    failures = match self.pull(subnet).await {
                        Ok(()) => 0,
                        Err(error) => {
                            life.waiting(format_args!("the ports of subnet {subnet}: {error:#}"));
                            failures + 1
                        }
                    };
                }
            }
        }
    }

    /// A subnet to pull, and whether the router's neighbour entries wait for any. They take turns, so that one that
    /// keeps failing holds up no other.
    fn next_pull(&self) -> Option<(bool, SubnetId)> {
        let known = self.follower.agent.subnets.neighbours(self.router.id);
        let is_awaited = |subnet| self.router.distributed && !known.contains_key(subnet);
        let next = self.stale.iter().min_by_key(|subnet| (Some(**subnet) <= self.last_pulled, **subnet))?;
        Some((self.stale.iter().any(is_awaited), *next))
    }

    async fn adopt(&mut self, router: Arc<RouterInfo>) -> Result<()> {
        let agent = self.follower.agent.clone();
        let has_gateway = plan::has_gateway(&router, &agent.site.settings);
        if (has_gateway && self.ownership.is_none()) || router.distributed != self.router.distributed {
            self.subnets.clear();
        }
        if !has_gateway {
            self.ownership = None;
            Ownership::discard(&agent, router.id).await?;
        } else if self.ownership.is_none() {
            self.ownership = Some(Ownership::read(&agent, router.id).await?);
        }

        let addresses = router.interfaces.iter().flat_map(|port| &port.fixed_ips);
        let needed = addresses.filter(|own| router.distributed || own.ip_address.is_ipv4());
        let subnets: BTreeSet<_> = needed.map(|own| own.subnet_id).collect();
        self.stale = &(&self.stale & &subnets) | &(&subnets - &self.subnets);
        self.with_neighbours(|known| known.retain(|subnet, _| subnets.contains(subnet)));
        (self.router, self.subnets) = (router, subnets);
        Ok(())
    }

    fn with_neighbours<T>(&self, change: impl FnOnce(&mut Neighbours) -> T) -> T {
        change(self.follower.agent.subnets.known.borrow_mut().entry(self.router.id).or_default())
    }

    /// News that comes meanwhile waits, and is laid over the answer.
    async fn pull(&mut self, subnet_id: SubnetId) -> Result<()> {
        let ports = self.follower.agent.ports_on(subnet_id).await?;
        let read = files::blocking(move || {
            let holds = |port: &Neighbour| {
                let here = port.fixed_ips.iter().filter(|fixed| fixed.subnet_id == subnet_id);
                here.filter_map(|fixed| Some((ipv4(fixed.ip_address)?, port.id))).collect::<Vec<_>>()
            };
            Ok((Arc::new(Listings::of(&ports, subnet_id)), ports.iter().flat_map(holds).collect()))
        });
        let (listings, held) = read.await?;
        if self.router.distributed
            && self.with_neighbours(|known| known.insert(subnet_id, listings.clone())) != Some(listings)
        {
            self.follower.changed.notify_one();
        }
        if let Some(ownership) = &mut self.ownership {
            ownership.assign(held).await?;
        }
        self.stale.remove(&subnet_id);
        Ok(())
    }

    /// Says whether the neighbours changed. `None` stands for news that was missed.
    fn hear(&mut self, batch: Vec<Option<Arc<News>>>) -> bool {
        let mut changed = false;
        for news in batch {
            match news.as_deref() {
                Some(News::Came(change)) => changed |= self.set_listed(change, true),
                Some(News::Went(change)) => changed |= self.set_listed(change, false),
                Some(News::Updated(ports)) => ports.iter().for_each(|port| changed |= self.port_updated(port)),
                Some(News::Deleted(ports)) => ports.iter().for_each(|port| changed |= self.port_deleted(*port)),
                None => self.stale.clone_from(&self.subnets),
            }
        }
        changed
    }

    fn set_listed(&mut self, change: &ArpChange, is_listed: bool) -> bool {
        let ArpEntry { ip_address, mac_address, subnet_id } = change.arp_table;
        if change.router_id != self.router.id {
            return false;
        }
        let mut known = self.follower.agent.subnets.known.borrow_mut();
        let listings = known.get_mut(&self.router.id).and_then(|known| known.get_mut(&subnet_id));
        let Some(listings) = listings.filter(|it| it.contains(ip_address, mac_address) != is_listed) else {
            return false;
        };
        if is_listed {
            Arc::make_mut(listings).add(ip_address, mac_address);
        } else {
            // A stock server withdraws a pair without looking whether another port lists the same.
            if listings.is_pair(ip_address, mac_address) {
                self.stale.insert(subnet_id);
            }
            Arc::make_mut(listings).remove(ip_address, mac_address);
        }
        true
    }

    fn port_deleted(&mut self, port: PortId) -> bool {
        if let Some(ownership) = &mut self.ownership {
            ownership.holders.set(port, &BTreeSet::new());
        }
        self.set_prefixes(port, &BTreeSet::new(), &Prefixes::new())
    }

    fn port_updated(&mut self, port: &Port) -> bool {
        if !self.router.interfaces.iter().any(|own| own.network_id == port.network_id) {
            return false;
        }
        let here = || port.subnets.iter().filter(|(_, subnet)| self.subnets.contains(subnet));
        if let Some(ownership) = &mut self.ownership {
            ownership.holders.set(port.id, &here().filter_map(|(address, _)| ipv4(*address)).collect());
        }
        let subnets: BTreeSet<_> = here().map(|(_, subnet)| *subnet).collect();
        let is_working = port.admin_state_up && port.bindings.iter().any(|binding| binding.segment.is_some());
        let pairs = port.allowed_address_pairs.iter().filter(|_| is_working).map(|pair| (pair.ip, pair.mac));
        let (single, prefixes): (Prefixes, _) = pairs.partition(|(ip, _)| ip.prefix_len() == ip.max_prefix_len());

        // A stock server says nothing else of a pair whose address no port reserves.
        let lacks_one = |known: &Listings| single.iter().any(|(ip, mac)| !known.is_pair(ip.addr(), *mac));
        let known = self.follower.agent.subnets.neighbours(self.router.id);
        self.stale.extend(subnets.iter().filter(|subnet| known.get(subnet).is_some_and(|known| lacks_one(known))));
        drop(known);
        self.set_prefixes(port.id, &subnets, &prefixes)
    }

    /// Gives the port these prefixes on these subnets, and none on the others.
    fn set_prefixes(&self, port: PortId, subnets: &BTreeSet<SubnetId>, prefixes: &Prefixes) -> bool {
        let (none, mut changed) = (Prefixes::new(), false);
        self.with_neighbours(|known| {
            for (subnet, listings) in known {
                changed |= listings.set_prefixes(port, if subnets.contains(subnet) { prefixes } else { &none });
            }
        });
        changed
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.follower.agent.subnets.known.borrow_mut().remove(&self.router.id);
    }
}

fn ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    }
}
