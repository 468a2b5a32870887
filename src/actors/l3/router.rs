//! One router's actors. The first keeps its namespaces and their translations, and tells the others what is wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use actix::Addr;
use anyhow::Result;
use futures::future::OptionFuture;
use isospin_model::{NetworkId, RouterId};
use isospin_supervision::{Call, Child, Life};
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{
    agent::Agent,
    cache::RouterCache,
    extensions::{Applied, RouterExtension},
    fip_allocator::FipAllocator,
    fip_namespaces::FipNamespaces,
    holders::Ownership,
    keepalived::Keepalived,
    links::RouterLinks,
    names::{SNAT_PREFIX, fip_name, snat_name},
    neighbours::Follower,
    reconciler::{NamespaceReconciler, RETRY, SPACING, TIMEOUT},
};
use crate::{
    actors::{
        namespace::{LeftOut, Member, Progress},
        ovsdb::task_on_switch,
    },
    host::netns::Netns,
    msgs::{
        actors::l3::{Allocate, FollowOpen, ReleaseAllocation, SaveAllocations, SetFipAttachment},
        router_info::RouterInfo,
    },
    plan::router::{self as plan, Contents, Router as Plan, distributed::FipAttachment, neighbours::Neighbours},
    settings::AgentMode,
};

#[derive(Clone)]
pub(crate) struct Router {
    agent: Rc<Agent>,
    cache: Addr<RouterCache>,
    fip_allocator: Addr<FipAllocator>,
    fip_namespaces: Addr<FipNamespaces>,
    member: Member<RouterId, RouterInfo>,
    keepalived: Rc<Keepalived>,
    neighbours: watch::Sender<Neighbours>,
    extensions: Rc<[Box<dyn RouterExtension>]>,
}

/// What one incarnation holds and has done.
struct Running {
    main: NamespaceReconciler,
    snat: Option<NamespaceReconciler>,
    /// A `snat-` namespace may be on the host, whether or not it is held.
    may_have_snat: bool,
    /// The external networks whose `fip-` namespace is there.
    open: watch::Receiver<BTreeSet<NetworkId>>,
    left_out: LeftOut,
}

impl Router {
    pub(crate) fn new(links: &RouterLinks, member: Member<RouterId, RouterInfo>) -> Self {
        let RouterLinks { agent, cache, ha_states, fip_allocator, fip_namespaces, extensions } = links.clone();
        let keepalived = Rc::new(Keepalived::new(&agent, ha_states, member.key));
        let extensions = extensions.iter().filter_map(|extension| extension.for_router(member.key)).collect();
        let neighbours = watch::Sender::default();
        Self { agent, cache, fip_allocator, fip_namespaces, member, keepalived, neighbours, extensions }
    }

    pub(crate) fn namespace(&self) -> Child {
        let router = self.clone();
        task_on_switch("namespace", move |life| router.clone().run(life))
    }

    /// `pulls` ticks when everything is to be pulled again.
    pub(crate) fn neighbours(&self, pulls: watch::Receiver<u64>) -> Child {
        let Self { agent, cache, member, neighbours: known, .. } = self.clone();
        let follower = Follower { agent, cache, member, pulls, known };
        Child::task("neighbours", move |life| follower.clone().run(life))
    }

    /// Only an agent that can have a gateway holds elections.
    pub(crate) fn ha_daemons(&self) -> Vec<Child> {
        match self.agent.local.settings.l3.agent_mode {
            AgentMode::Legacy | AgentMode::DvrSnat => {
                self.keepalived.conntrackd.child().into_iter().chain([self.keepalived.child()]).collect()
            }
            AgentMode::Dvr | AgentMode::DvrNoExternal => Vec::new(),
        }
    }

    pub(crate) fn extensions(&self) -> impl Iterator<Item = Child> {
        self.extensions.iter().flat_map(|extension| extension.children())
    }

    async fn run(mut self, life: Life) -> Result<()> {
        loop {
            if self.member.wanted().is_some() {
                self.serve(&life).await?;
            }
            self.clear(&life).await?;
            self.member.leave().await;
        }
    }

    /// Returns when the router is no longer wanted.
    async fn serve(&mut self, life: &Life) -> Result<()> {
        let (id, local) = (self.member.key, self.agent.local.clone());
        let busy = life.busy("opening the namespace", TIMEOUT);
        let main = NamespaceReconciler::open(&local, &local.namespace_name(id)).await?;
        let may_have_snat = local.owners_by(SNAT_PREFIX).await.contains(&id.to_string());
        let (open, mut neighbours) = (self.fip_namespaces.call(FollowOpen).await, self.neighbours.subscribe());
        let mut running = Running { main, snat: None, may_have_snat, open, left_out: LeftOut::default() };
        drop(busy);

        while let Some(router) = self.member.wanted() {
            let busy = life.busy("setting up the router", TIMEOUT);
            for reconciler in [&running.main].into_iter().chain(&running.snat) {
                if !reconciler.netns().is_named().await? {
                    life.lost("the namespace was deleted");
                    return std::future::pending().await;
                }
            }
            running.open.mark_unchanged();
            let allocation = self.fip_allocator.call(Allocate(router.clone())).await?;
            if router.distributed {
                self.fip_allocator.call(SaveAllocations).await?;
            }
            let known = neighbours.borrow_and_update().clone();
            let mut plan = self.agent.plan(&router, allocation, known).await?;
            self.prepare_snat(life, &mut running, &plan).await?;
            let awaited = self.apply(life, &mut running, &router, &mut plan).await?;
            drop(busy);

            awaited.as_ref().map_or_else(|| life.ready(), |what| life.waiting(what));
            sleep(SPACING).await;
            tokio::select! {
                () = self.member.changed() => {}
                disturbed = running.main.disturbed() => disturbed?,
                Some(disturbed) = OptionFuture::from(running.snat.as_mut().map(NamespaceReconciler::disturbed)) => disturbed?,
                changed = running.open.changed(), if plan.fip_attachment.is_some() => changed?,
                changed = neighbours.changed() => changed?,
                () = self.keepalived.gone.notified() => {}
                () = sleep(RETRY), if awaited.is_some() => {}
            }
        }
        info!("stopped serving the router");
        Ok(())
    }

    /// Opens the `snat-` namespace, or removes one that is not wanted.
    async fn prepare_snat(&self, life: &Life, running: &mut Running, plan: &Plan) -> Result<()> {
        let (local, name) = (&self.agent.local, snat_name(self.member.key));
        if plan.snat.is_some() && running.snat.is_none() {
            running.snat = Some(NamespaceReconciler::open(local, &name).await?);
        } else if plan.snat.is_none() && running.may_have_snat {
            running.snat = None;
            self.keepalived.stop(Netns::open(&name).await?.as_ref()).await?;
            local.destroy(&name, life).await?;
        }
        running.may_have_snat = plan.snat.is_some();
        Ok(())
    }

    /// Returns what is still awaited.
    async fn apply(
        &self,
        life: &Life,
        running: &mut Running,
        router: &RouterInfo,
        plan: &mut Plan,
    ) -> Result<Option<String>> {
        let (id, netns) = (self.member.key, running.main.netns().clone());
        let (gateway_reconciler, gateway_contents) = match running.snat.as_ref().zip(plan.snat.as_ref()) {
            Some(snat) => snat,
            None => (&running.main, &plan.main),
        };
        if gateway_contents.layout.vrrp.is_none() {
            self.keepalived.stop(Some(gateway_reconciler.netns())).await?;
        }

        let unjoined = self.veth(running, plan.fip_attachment.as_ref()).await?;
        let main = self.converge(&mut running.main, &mut plan.main, router).await?;
        let snat = match running.snat.as_mut().zip(plan.snat.as_mut()) {
            Some((reconciler, contents)) => self.converge(reconciler, contents, router).await?,
            None => Progress::default(),
        };
        // Only now that its translations are in place may packets be led to the router.
        self.fip_namespaces.cast(SetFipAttachment(id, plan.fip_attachment.clone()));
        if !plan::distributed::needs_fip_namespace(router, &self.agent.local.settings) {
            self.release_veth().await?;
        }

        let refusals = main.refused.values().chain(snat.refused.values());
        let left_out = running.left_out.update(plan.refused.iter().chain(refusals).cloned());
        let ports: usize = [&plan.main].into_iter().chain(&plan.snat).map(|own| own.layout.devices.len()).sum();
        let ha_state = match (router.vrrp().is_some(), main.stands_by || snat.stands_by) {
            (false, _) => "",
            (true, false) => "active, ",
            (true, true) => "standby, ",
        };
        let (floating_ips, extras) = (plan.floating_ips.len(), extras(router));
        life.note(format_args!("{ha_state}{ports} ports, {floating_ips} floating IPs{extras}{left_out}"));

        let awaited = main.awaited.clone().or(snat.awaited).or(unjoined);
        let applied = Applied { router, plan, netns: &netns, progress: &main, is_working: awaited.is_none() };
        for extension in self.extensions.iter() {
            extension.update(&applied).await?;
        }
        Ok(awaited)
    }

    /// Reconciles one namespace, and sees to the election if one is held in it.
    async fn converge(
        &self,
        reconciler: &mut NamespaceReconciler,
        contents: &mut Contents,
        router: &RouterInfo,
    ) -> Result<Progress> {
        let Some(vrrp) = &mut contents.layout.vrrp else { return reconciler.apply(contents, BTreeMap::new()).await };
        let (is_running, device) = (self.keepalived.is_running(reconciler.netns()).await, vrrp.device.clone());
        vrrp.may_lead = is_running;
        let (conntrackd, had_copies) =
            (&self.keepalived.conntrackd, reconciler.stood_by && vrrp.conntrackd_port.is_some());
        let mut progress = reconciler.apply(contents, BTreeMap::new()).await?;
        // keepalived never leads again on a device that was replaced under it.
        if is_running && progress.new_devices.contains(&device) {
            self.keepalived.end(Some(reconciler.netns())).await?;
        }
        // conntrackd has joined its multicast group on the old one.
        if progress.new_devices.contains(&device) {
            conntrackd.end(Some(reconciler.netns())).await?;
        }
        if had_copies && !progress.stands_by {
            if let Err(error) = conntrackd.commit(reconciler.netns(), &contents.layout).await {
                warn!("{error:#}");
            }
            // The last active host may not have heard of the latest translations.
            reconciler.forget_stale_connections(&contents.nat).await?;
        }
        self.keepalived.record(!progress.stands_by).await?;
        // On a port that is not wired it would hear no peer, and lead beside the host that already does.
        let is_wired = router.vrrp().is_some_and(|(port, _)| port.status.as_deref() == Some("ACTIVE"));
        if !is_wired && !is_running {
            progress.awaited.get_or_insert_with(|| "the OVS agent to wire the HA port".to_owned());
        }
        if progress.awaited.is_none() {
            conntrackd.run(reconciler.netns(), &contents.layout).await?;
            self.keepalived.run(reconciler.netns(), &contents.layout).await;
        }
        Ok(progress)
    }

    /// Joins the router to its `fip-` namespace, or says why that must wait.
    async fn veth(&self, running: &Running, fip_attachment: Option<&FipAttachment>) -> Result<Option<String>> {
        let Some(FipAttachment { port, veth, .. }) = fip_attachment else { return Ok(None) };
        let name = fip_name(port.network_id);
        let is_open = running.open.borrow().contains(&port.network_id);
        match Netns::open(&name).await?.filter(|_| is_open) {
            Some(beyond) => {
                running.main.namespace.join(&veth.near_end(), &beyond, &veth.far_end()).await.map(|()| None)
            }
            None => Ok(Some(format!("namespace {name}"))),
        }
    }

    async fn release_veth(&self) -> Result<()> {
        if self.fip_allocator.call(ReleaseAllocation(self.member.key)).await? {
            self.fip_allocator.call(SaveAllocations).await?;
        }
        Ok(())
    }

    /// Removes all that the router has on this host.
    async fn clear(&self, life: &Life) -> Result<()> {
        let (id, local) = (self.member.key, &self.agent.local);
        let _busy = life.busy("removing the router", TIMEOUT);
        let name = local.namespace_name(id);
        let netns = Netns::open(&name).await?;
        self.fip_namespaces.cast(SetFipAttachment(id, None));
        let snat = Netns::open(&snat_name(id)).await?;
        self.keepalived.stop(snat.as_ref().or(netns.as_ref())).await?;
        for extension in self.extensions.iter() {
            extension.remove(netns.as_ref()).await?;
        }
        local.destroy(&snat_name(id), life).await?;
        local.destroy(&name, life).await?;
        Ownership::discard(&self.agent, id).await?;
        self.release_veth().await
    }
}

/// Words for what few routers have.
fn extras(router: &RouterInfo) -> String {
    let counts =
        [(router.attached_helpers.len(), "conntrack helpers"), (router.ndp_proxies_here().count(), "NDP proxies")];
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect()
}
