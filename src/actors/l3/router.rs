//! One router's actors. The first keeps its namespaces and their translations, and tells the others what is wanted.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::Result;
use futures::future::OptionFuture;
use isospin_model::RouterId;
use isospin_supervision::{Child, Life};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::info;

use super::{
    agent::Agent,
    election::Keepalived,
    exit,
    holders::Ownership,
    migrations,
    names::{SNAT_PREFIX, snat_name},
    neighbours::Follower,
    pairs,
    radvd::NextUser,
    reconciler::{NamespaceReconciler, PATIENCE, RETRY, SPACING},
    status::{self, Working},
};
use crate::{
    actors::{
        daemon::DaemonControl,
        metadata::Scope,
        namespace::{LeftOut, Member, MetadataSlot, Progress},
        ovsdb::task_on_switch,
    },
    host::{files, netns::Netns},
    msgs::router_info::RouterInfo,
    plan::router::{self as plan, Contents, Router as Plan, distributed::Branch},
    settings::AgentMode,
};

#[derive(Clone)]
pub(crate) struct Router {
    agent: Rc<Agent>,
    member: Member<RouterId, RouterInfo>,
    radvd: Rc<DaemonControl<NextUser>>,
    keepalived: Rc<Keepalived>,
    metadata: MetadataSlot,
    working: watch::Sender<Working>,
    neighbours_changed: Rc<Notify>,
    pairs: watch::Sender<pairs::Wanted>,
    migrations: watch::Sender<migrations::Wanted>,
}

/// What one incarnation holds and has done.
struct Running {
    main: NamespaceReconciler,
    snat: Option<NamespaceReconciler>,
    /// A `snat-` namespace may be on the host, whether or not it is held.
    may_have_snat: bool,
    left_out: LeftOut,
}

impl Router {
    pub(crate) fn new(agent: &Rc<Agent>, member: Member<RouterId, RouterInfo>) -> Self {
        let radvd = DaemonControl::new(agent.radvd(member.key), &agent.site);
        let keepalived = Rc::new(Keepalived::new(agent, member.key));
        let metadata = MetadataSlot::new(&agent.site.settings);
        let (working, pairs, neighbours_changed) = (watch::Sender::new(None), watch::Sender::new(None), Rc::default());
        let (agent, migrations) = (agent.clone(), watch::Sender::new(None));
        Self { agent, member, radvd, keepalived, metadata, working, neighbours_changed, pairs, migrations }
    }

    pub(crate) fn namespace(&self) -> Child {
        let router = self.clone();
        task_on_switch("namespace", move |life| router.clone().run(life))
    }

    pub(crate) fn floating_ips(&self) -> Child {
        let (bus, id, working) = (self.agent.bus.clone(), self.member.key, self.working.subscribe());
        let routers = self.agent.routers.clone();
        let is_distributed = move || routers.get(id).is_some_and(|router| router.distributed);
        Child::task("floating-ips", move |life| {
            status::run(life, bus.clone(), id, working.clone(), is_distributed.clone())
        })
    }

    /// `pulls` ticks when everything is to be pulled again.
    pub(crate) fn neighbours(&self, pulls: watch::Receiver<u64>) -> Child {
        let (agent, member, changed) = (self.agent.clone(), self.member.clone(), self.neighbours_changed.clone());
        let follower = Follower { agent, member, pulls, changed };
        Child::task("neighbours", move |life| follower.clone().run(life))
    }

    /// Only a distributed router's copies have to be told who holds an address.
    pub(crate) fn address_pairs(&self) -> Option<Child> {
        let (wanted, mode) = (self.pairs.subscribe(), self.agent.site.settings.l3.agent_mode);
        (mode != AgentMode::Legacy).then(|| Child::task("address-pairs", move |life| pairs::run(life, wanted.clone())))
    }

    /// Only a host with a way out of its own takes floating IPs from others.
    pub(crate) fn migrations(&self) -> Option<Child> {
        let (wanted, mode) = (self.migrations.subscribe(), self.agent.site.settings.l3.agent_mode);
        let child = || Child::task("migrations", move |life| migrations::run(life, wanted.clone()));
        matches!(mode, AgentMode::Dvr | AgentMode::DvrSnat).then(child)
    }

    /// Only an agent that can have a gateway holds elections.
    pub(crate) fn keepalived(&self) -> Option<Child> {
        let mode = self.agent.site.settings.l3.agent_mode;
        matches!(mode, AgentMode::Legacy | AgentMode::DvrSnat).then(|| self.keepalived.child())
    }

    pub(crate) fn radvd(&self) -> Child {
        self.radvd.child()
    }

    pub(crate) fn metadata_proxy(&self) -> Option<Child> {
        self.agent.site.settings.l3.enable_metadata_proxy.then(|| self.metadata.child())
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
        let (id, site) = (self.member.key, self.agent.site.clone());
        let main = NamespaceReconciler::open(&site, &site.namespace_name(id)).await?;
        let may_have_snat = site.owners_by(SNAT_PREFIX).await.contains(&id.to_string());
        let mut running = Running { main, snat: None, may_have_snat, left_out: LeftOut::default() };
        let mut open_exits = self.agent.fip_namespaces.open.subscribe();

        while let Some(router) = self.member.wanted() {
            for reconciler in [&running.main].into_iter().chain(&running.snat) {
                if !reconciler.netns().is_named().await? {
                    life.lost("the namespace was deleted");
                    return std::future::pending().await;
                }
            }
            open_exits.mark_unchanged();
            let allotment = self.agent.fip_allocator.borrow_mut().allot(&router, &site.settings)?;
            if router.distributed {
                self.agent.save_allocations().await?;
            }
            let mut plan = self.agent.plan(&router, allotment).await?;
            self.prepare_snat(life, &mut running, &plan).await?;
            let busy = life.busy("setting up the router", PATIENCE);
            let awaited = self.apply(life, &mut running, &router, &mut plan).await?;
            drop(busy);

            awaited.as_ref().map_or_else(|| life.ready(), |what| life.waiting(what));
            sleep(SPACING).await;
            tokio::select! {
                () = self.member.changed() => {}
                disturbed = running.main.disturbed() => disturbed?,
                Some(disturbed) = OptionFuture::from(running.snat.as_mut().map(NamespaceReconciler::disturbed)) => disturbed?,
                changed = open_exits.changed(), if plan.branch.is_some() => changed?,
                () = self.neighbours_changed.notified() => {}
                () = self.keepalived.gone.notified() => {}
                () = sleep(RETRY), if awaited.is_some() => {}
            }
        }
        info!("stopped serving the router");
        Ok(())
    }

    /// Opens the `snat-` namespace, or removes one that is not wanted.
    async fn prepare_snat(&self, life: &Life, running: &mut Running, plan: &Plan) -> Result<()> {
        let (site, name) = (&self.agent.site, snat_name(self.member.key));
        if plan.snat.is_some() && running.snat.is_none() {
            running.snat = Some(NamespaceReconciler::open(site, &name).await?);
        } else if plan.snat.is_none() && running.may_have_snat {
            running.snat = None;
            self.keepalived.stop(Netns::open(&name).await?.as_ref()).await?;
            site.destroy(&name, life).await?;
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

        let uncabled = self.cable(&running.main, plan.branch.as_ref()).await?;
        let main = self.converge(&mut running.main, &mut plan.main, router).await?;
        let snat = match running.snat.as_mut().zip(plan.snat.as_mut()) {
            Some((reconciler, contents)) => self.converge(reconciler, contents, router).await?,
            None => Progress::default(),
        };
        // Only now that its translations are in place may packets be led to the router.
        self.agent.fip_namespaces.ask(id, plan.branch.as_ref());
        if !plan::distributed::needs_fip_namespace(router, &self.agent.site.settings) {
            self.release_cable().await?;
        }
        self.follow_pairs(&netns, &plan.main, &main);
        self.follow_migrations(&netns, plan, &main);

        let refusals = main.refused.into_values().chain(snat.refused.into_values());
        let left_out = running.left_out.update(plan.refused.iter().cloned().chain(refusals));
        let ports: usize = [&plan.main].into_iter().chain(&plan.snat).map(|own| own.layout.devices.len()).sum();
        let standing = match (router.vrrp().is_some(), main.stands_by || snat.stands_by) {
            (false, _) => "",
            (true, false) => "active, ",
            (true, true) => "standby, ",
        };
        life.note(format_args!("{standing}{ports} ports, {} floating IPs{left_out}", plan.floating_ips.len()));

        self.metadata.links.replace(plan.networks.clone());
        self.metadata.set(&netns, (!main.stands_by).then_some(Scope::Router(id)));
        match plan.radvd.as_ref().filter(|_| !main.stands_by) {
            Some(_) if main.awaited.is_some() => {}
            Some(text) => self.radvd.set(self.agent.radvd_spec(id, netns, text.clone()).await),
            None => self.stop_radvd(Some(&netns)).await?,
        }
        let awaited = main.awaited.or(snat.awaited).or(uncabled);
        if awaited.is_none() {
            let working = Some(plan.floating_ips.clone());
            self.working.send_if_modified(|known| std::mem::replace(known, working) != *known);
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
        let mut progress = reconciler.apply(contents, BTreeMap::new()).await?;
        // keepalived never leads again on a device that was replaced under it.
        if is_running && progress.new_devices.contains(&device) {
            self.keepalived.end(Some(reconciler.netns())).await?;
        }
        self.keepalived.record(!progress.stands_by).await?;
        // On a port that is not wired it would hear no peer, and lead beside the host that already does.
        let is_wired = router.vrrp().is_some_and(|(port, _)| port.status.as_deref() == Some("ACTIVE"));
        if !is_wired && !is_running {
            progress.awaited.get_or_insert_with(|| "the OVS agent to wire the HA port".to_owned());
        }
        if progress.awaited.is_none() {
            self.keepalived.run(reconciler.netns(), &contents.layout).await;
        }
        Ok(progress)
    }

    /// Joins the router to its `fip-` namespace, or says why that must wait.
    async fn cable(&self, reconciler: &NamespaceReconciler, branch: Option<&Branch>) -> Result<Option<String>> {
        let Some(Branch { port, cable, .. }) = branch else { return Ok(None) };
        let name = exit::namespace_name(port.network_id);
        let is_open = self.agent.fip_namespaces.open.borrow().contains(&port.network_id);
        match Netns::open(&name).await?.filter(|_| is_open) {
            Some(beyond) => reconciler.space.join(&cable.near_end(), &beyond, &cable.far_end()).await.map(|()| None),
            None => Ok(Some(format!("namespace {name}"))),
        }
    }

    fn follow_pairs(&self, netns: &Netns, contents: &Contents, progress: &Progress) {
        let interfaces = pairs::interfaces(&contents.layout);
        // An entry that has just been written has a mere guess at the holder.
        let mut shared = interfaces.iter().flat_map(|interface| interface.shared.keys());
        let has_guess = shared.any(|address| progress.new_neighbours.contains(address));
        let is_known = self.pairs.borrow().as_ref().map_or(&[][..], |(_, known)| known) == interfaces;
        if has_guess || !is_known {
            self.pairs.send_replace((!interfaces.is_empty()).then(|| (netns.clone(), interfaces)));
        }
    }

    fn follow_migrations(&self, netns: &Netns, plan: &Plan, progress: &Progress) {
        let expected = plan.branch.as_ref().map(|branch| branch.migrations(&plan.main, &self.agent.site.settings));
        let expected = expected.unwrap_or_default();
        let is_known = self.migrations.borrow().as_ref().map_or(&[][..], |(_, known)| known) == expected;
        if !is_known || expected.iter().any(|migration| progress.new_devices.contains(&migration.device)) {
            self.migrations.send_replace((!expected.is_empty()).then(|| (netns.clone(), expected)));
        }
    }

    async fn release_cable(&self) -> Result<()> {
        let had_cable = self.agent.fip_allocator.borrow().allotment(self.member.key).cable.is_some();
        self.agent.fip_allocator.borrow_mut().release(self.member.key)?;
        if had_cable {
            self.agent.fip_namespaces.released.send_replace(());
            self.agent.save_allocations().await?;
        }
        Ok(())
    }

    async fn stop_radvd(&self, netns: Option<&Netns>) -> Result<()> {
        let file = self.agent.radvd_file(self.member.key);
        if self.radvd.may_be_running().await? || files::any_exists(vec![file.clone()]).await? {
            self.radvd.stop(netns).await?;
            files::discard(file).await?;
        }
        Ok(())
    }

    /// Removes all that the router has on this host.
    async fn clear(&self, life: &Life) -> Result<()> {
        let (id, site) = (self.member.key, &self.agent.site);
        let name = site.namespace_name(id);
        let netns = Netns::open(&name).await?;
        self.working.send_replace(None);
        self.pairs.send_replace(None);
        self.migrations.send_replace(None);
        self.agent.fip_namespaces.ask(id, None);
        let snat = Netns::open(&snat_name(id)).await?;
        self.keepalived.stop(snat.as_ref().or(netns.as_ref())).await?;
        self.stop_radvd(netns.as_ref()).await?;
        self.metadata.stop(netns.as_ref(), Scope::Router(id)).await?;
        site.destroy(&snat_name(id), life).await?;
        site.destroy(&name, life).await?;
        Ownership::discard(&self.agent, id).await?;
        self.release_cable().await
    }
}
