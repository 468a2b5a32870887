//! What one incarnation of the actor knows, and how pulls and updates change it.
//!
//! An update takes effect at once, also while a pull is under way, and is laid over that pull's answer again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use isospin_model::{PortId, SubnetId};
use isospin_supervision::{Backoff, Call, Life};
use tokio::time::sleep;

use super::{Answer, Follower, SLOW, ipv4};
use crate::{
    actors::l3::{
        holders::Ownership,
        reconciler::SPACING,
        subnets::{ArpUpdate, QUEUED_MESSAGES},
    },
    msgs::{
        actors::l3::ShowNeighbours,
        l3::{ArpChange, ArpEntry},
        objects::Port,
        router_info::RouterInfo,
    },
    plan::router::{
        self as plan,
        neighbours::{Listings, Neighbours, Prefixes, revisions::Revisions},
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// `None` stands for updates that were missed.
type Batch = Vec<Option<Arc<ArpUpdate>>>;

pub(super) struct Following {
    follower: Follower,
    router: Arc<RouterInfo>,
    subnets: BTreeSet<SubnetId>,
    /// Those to pull.
    stale: BTreeSet<SubnetId>,
    /// Those being pulled, each with the updates since it was asked for.
    asked: BTreeMap<SubnetId, Batch>,
    /// Those that wait for another attempt.
    resting: BTreeSet<SubnetId>,
    failures: BTreeMap<SubnetId, u32>,
    last_pulled: Option<SubnetId>,
    revisions: Revisions,
    /// `None` where the router has no gateway.
    ownership: Option<Ownership>,
}

impl Following {
    pub(super) fn new(follower: Follower, router: Arc<RouterInfo>) -> Self {
        Self {
            follower,
            router,
            subnets: BTreeSet::new(),
            stale: BTreeSet::new(),
            asked: BTreeMap::new(),
            resting: BTreeSet::new(),
            failures: BTreeMap::new(),
            last_pulled: None,
            revisions: Revisions::default(),
            ownership: None,
        }
    }

    /// Returns when the router no longer needs it.
    pub(super) async fn run(&mut self, life: &Life) -> Result<()> {
        let agent = self.follower.agent.clone();
        let mut updates = agent.subnets.updates.subscribe();
        // The place in a queue is kept while updates come.
        let (mut turn, mut queued_as) = (None, None);
        let (mut pulls, mut rests) = (FuturesUnordered::new(), FuturesUnordered::new());
        self.follower.pulls.mark_unchanged();
        self.adopt(self.router.clone()).await?;
        loop {
            if let Some(ownership) = &mut self.ownership {
                ownership.settle(&agent, &self.router).await?;
            }
            life.note(format_args!("{} subnets", self.subnets.len()));
            let next = self.next_pull();
            let wish = next.map(|(is_awaited, _)| (is_awaited, !self.asked.is_empty()));
            if std::mem::replace(&mut queued_as, wish) != wish {
                let queues = &agent.subnets;
                turn = wish.map(|(is_awaited, is_pulling)| {
                    let queue = if is_awaited { &queues.awaited_pulls } else { &queues.routine_pulls };
                    // A router has one pull under way, besides slow ones.
                    Box::pin(OptionFuture::from(is_pulling.then(|| sleep(SLOW))).then(move |_| queue.acquire()))
                });
            }
            if self.stale.is_empty() && self.asked.is_empty() {
                life.ready();
            }

            tokio::select! {
                () = self.follower.member.changed() => match self.follower.member.wanted() {
                    Some(router) if self.follower.is_needed(&router) => self.adopt(router).await?,
                    _ => return Ok(()),
                },
                changed = self.follower.pulls.changed() => {
                    changed?;
                    // The database may have been restored.
                    self.revisions = Revisions::default();
                    self.stale.clone_from(&self.subnets);
                }
                Some(()) = OptionFuture::from(self.ownership.as_mut().map(Ownership::lingered)) => {}
                first = updates.recv() => {
                    let mut batch = vec![first.ok()];
                    batch.extend((0..updates.len()).map(|_| updates.try_recv().ok()));
                    self.keep_for_answers(&batch);
                    self.hear_holders(&batch);
                    if self.hear_neighbours(&batch) {
                        self.wake_router();
                        sleep(SPACING).await;
                    }
                }
                Some(permit) = OptionFuture::from(turn.as_mut()) => {
                    (turn, queued_as) = (None, None);
                    let Some((_, subnet)) = next else { continue };
                    self.last_pulled = Some(subnet);
                    self.stale.remove(&subnet);
                    self.asked.insert(subnet, Batch::new());
                    pulls.push(agent.pull_subnet(subnet, permit?).map(move |answer| (subnet, answer)));
                }
                Some((subnet, answer)) = pulls.next() => {
                    let meanwhile = self.asked.remove(&subnet).unwrap_or_default();
                    let failures = self.failures.remove(&subnet).unwrap_or(0);
                    match answer {
                        _ if !self.subnets.contains(&subnet) => {}
                        Ok(answer) => self.take(subnet, answer, meanwhile).await?,
                        Err(error) => {
                            life.waiting(format_args!("the ports of subnet {subnet}: {error:#}"));
                            self.failures.insert(subnet, failures.saturating_add(1));
                            self.stale.insert(subnet);
                            self.resting.insert(subnet);
                            rests.push(sleep(RETRY.delay(failures)).map(move |()| subnet));
                        }
                    }
                }
                Some(subnet) = rests.next() => {
                    self.resting.remove(&subnet);
                }
            }
        }
    }

    /// A subnet to pull, and whether the router's neighbour entries wait for any. They take turns.
    fn next_pull(&self) -> Option<(bool, SubnetId)> {
        let known = self.follower.known.borrow().clone();
        let is_awaited =
            |subnet: SubnetId| self.router.distributed && !known.get(&subnet).is_some_and(|known| known.is_pulled());
        let due = || self.stale.iter().copied().filter(|it| !self.asked.contains_key(it) && !self.resting.contains(it));
        let next = due().min_by_key(|&subnet| (Some(subnet) <= self.last_pulled, subnet))?;
        Some((due().any(is_awaited), next))
    }

    async fn adopt(&mut self, router: Arc<RouterInfo>) -> Result<()> {
        let agent = self.follower.agent.clone();
        let has_gateway = plan::has_gateway(&router, &agent.local.settings);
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

    /// Changes them in place, since they may be many. The router sees it at its next pass.
    fn with_neighbours<T: Default>(&self, change: impl FnOnce(&mut Neighbours) -> T) -> T {
        let mut outcome = T::default();
        self.follower.known.send_if_modified(|known| {
            outcome = change(known);
            false
        });
        outcome
    }

    fn wake_router(&self) {
        self.follower.known.send_modify(|_| {});
    }

    fn keep_for_answers(&mut self, batch: &[Option<Arc<ArpUpdate>>]) {
        for (subnet, meanwhile) in &mut self.asked {
            if meanwhile.len() < QUEUED_MESSAGES {
                meanwhile.extend_from_slice(batch);
            } else {
                self.stale.insert(*subnet);
            }
        }
    }

    async fn take(&mut self, subnet: SubnetId, Answer { listings, ports }: Answer, meanwhile: Batch) -> Result<()> {
        let mut changed = self.router.distributed
            && self.with_neighbours(|known| known.insert(subnet, listings.clone())) != Some(listings);
        let mut held = Vec::new();
        for (port, revision, addresses) in ports {
            if self.revisions.admit(port, revision) {
                held.extend(addresses.into_iter().map(|address| (address, port)));
            }
        }
        // The router must not see the answer without the updates, so nothing is awaited in between.
        changed |= self.hear_neighbours(&meanwhile);
        if changed {
            self.wake_router();
        }
        if let Some(ownership) = &mut self.ownership {
            ownership.assign(held).await?;
        }
        self.hear_holders(&meanwhile);
        Ok(())
    }

    fn hear_holders(&mut self, batch: &[Option<Arc<ArpUpdate>>]) {
        for update in batch {
            match update.as_deref() {
                Some(ArpUpdate::Updated(ports)) => ports.iter().for_each(|port| self.port_updated(port)),
                Some(ArpUpdate::Deleted(ports)) => ports.iter().for_each(|port| self.port_deleted(*port)),
                Some(ArpUpdate::Came(_) | ArpUpdate::Went(_)) => {}
                None => self.stale.clone_from(&self.subnets),
            }
        }
    }

    /// Says whether the neighbours changed.
    fn hear_neighbours(&mut self, batch: &[Option<Arc<ArpUpdate>>]) -> bool {
        let mut changed = false;
        for update in batch.iter().flatten() {
            match &**update {
                ArpUpdate::Came(change) => changed |= self.set_listed(change, true),
                ArpUpdate::Went(change) => changed |= self.set_listed(change, false),
                ArpUpdate::Updated(ports) => {
                    for port in ports.iter() {
                        changed |= self.set_pairs(port);
                    }
                }
                ArpUpdate::Deleted(ports) => {
                    for &port in ports.iter() {
                        changed |= self.set_prefixes(port, &BTreeSet::new(), &Prefixes::new());
                    }
                }
            }
        }
        changed
    }

    fn set_listed(&mut self, change: &ArpChange, is_listed: bool) -> bool {
        let ArpEntry { ip_address, mac_address, subnet_id } = change.arp_table;
        if change.router_id != self.router.id || !self.router.distributed || !self.subnets.contains(&subnet_id) {
            return false;
        }
        let (is_changed, was_pair) = self.with_neighbours(|known| {
            let listings = known.entry(subnet_id).or_insert_with(|| Arc::new(Listings::unpulled()));
            if listings.is_pulled() && listings.contains(ip_address, mac_address) == is_listed {
                return (false, false);
            }
            let was_pair = listings.is_pair(ip_address, mac_address);
            if is_listed {
                Arc::make_mut(listings).add(ip_address, mac_address);
            } else {
                Arc::make_mut(listings).remove(ip_address, mac_address);
            }
            (true, was_pair)
        });
        // A stock server withdraws a pair without looking whether another port lists the same.
        if was_pair && !is_listed {
            self.stale.insert(subnet_id);
        }
        is_changed
    }

    fn port_deleted(&mut self, port: PortId) {
        // An answer that is on its way may still have the port.
        if self.revisions.knows(port) || !self.asked.is_empty() {
            self.revisions.delete(port);
        }
        if let Some(ownership) = &mut self.ownership {
            ownership.holders.set(port, &BTreeSet::new());
        }
    }

    /// The subnets of ours that the port is on. `None` if it is on none of our networks, or newer word of it has come.
    fn subnets_of(&mut self, port: &Port) -> Option<BTreeSet<SubnetId>> {
        let is_near = self.router.interfaces.iter().any(|own| own.network_id == port.network_id);
        let is_newer = is_near && self.revisions.admit(port.id, port.revision);
        is_newer
            .then(|| port.subnets.iter().map(|(_, subnet)| *subnet).filter(|it| self.subnets.contains(it)).collect())
    }

    fn port_updated(&mut self, port: &Port) {
        let (Some(subnets), Some(ownership)) = (self.subnets_of(port), &mut self.ownership) else { return };
        let here = port.subnets.iter().filter(|(_, subnet)| subnets.contains(subnet));
        if !ownership.holders.set(port.id, &here.filter_map(|(address, _)| ipv4(*address)).collect()) {
            self.stale.extend(subnets);
        }
    }

    fn set_pairs(&mut self, port: &Port) -> bool {
        let Some(subnets) = self.subnets_of(port) else { return false };
        let is_working = port.admin_state_up && port.bindings.iter().any(|binding| binding.segment.is_some());
        let pairs = port.allowed_address_pairs.iter().filter(|_| is_working).map(|pair| (pair.ip, pair.mac));
        let (single, prefixes): (Prefixes, _) = pairs.partition(|(ip, _)| ip.prefix_len() == ip.max_prefix_len());

        // A stock server says nothing else of a pair whose address no port reserves.
        let lacks_one = |known: &Listings| single.iter().any(|(ip, mac)| !known.is_pair(ip.addr(), *mac));
        let known = self.follower.known.borrow().clone();
        self.stale.extend(subnets.iter().filter(|subnet| known.get(*subnet).is_some_and(|known| lacks_one(known))));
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
        self.with_neighbours(Neighbours::clear);
    }
}

impl Follower {
    pub(in crate::actors::l3) async fn run(mut self, life: Life) -> Result<()> {
        self.cache.cast(ShowNeighbours(self.member.key, self.known.subscribe()));
        loop {
            match self.member.wanted() {
                Some(router) if self.is_needed(&router) => Following::new(self.clone(), router).run(&life).await?,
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
        router.distributed || plan::has_gateway(router, &self.agent.local.settings)
    }
}
