//! One router's actors. The first keeps the namespace and its translations, and tells the others what is wanted.

use std::{rc::Rc, time::Duration};

use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Child, Life};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use super::{
    Agent,
    announce::Announcements,
    status::{self, Working},
};
use crate::{
    actors::{
        daemon::{Order, Orders},
        metadata::Scope,
        namespace::{LeftOut, Member, MetadataSlot, Space},
        ovsdb::task_on_switch,
    },
    host::{
        files,
        netfilter::{self, RuleChanges},
        netns::Netns,
    },
    msgs::router_info::RouterInfo,
    plan::router::{self as plan, Router as Plan},
    settings::DatapathType,
};

const PATIENCE: Duration = Duration::from_secs(180);
const RETRY: Duration = Duration::from_secs(2);
/// Keeps a fight with someone who changes the namespace from using a whole core.
const SPACING: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Router {
    agent: Rc<Agent>,
    member: Member<RouterId, RouterInfo>,
    radvd: Rc<Orders<()>>,
    metadata: MetadataSlot,
    working: watch::Sender<Working>,
}

/// What one incarnation holds and has done.
struct Running {
    space: Space,
    rule_changes: RuleChanges,
    announcements: Announcements,
    left_out: LeftOut,
    applied: Option<Plan>,
    rules_are_intact: bool,
}

impl Router {
    pub(crate) fn new(agent: &Rc<Agent>, member: Member<RouterId, RouterInfo>) -> Self {
        let radvd = Orders::new(agent.radvd(member.key), &agent.site.daemons);
        let metadata = MetadataSlot::new(&agent.site.settings);
        Self { agent: agent.clone(), member, radvd, metadata, working: watch::Sender::new(None) }
    }

    pub(crate) fn namespace(&self) -> Child {
        let router = self.clone();
        task_on_switch("namespace", move |life| router.clone().run(life))
    }

    pub(crate) fn floating_ips(&self) -> Child {
        let (bus, id, working) = (self.agent.bus.clone(), self.member.key, self.working.subscribe());
        Child::task("floating-ips", move |life| status::run(life, bus.clone(), id, working.clone()))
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
        let site = self.agent.site.clone();
        let is_userspace = site.settings.ovs.datapath_type == DatapathType::Netdev;
        let space = Space::open(&site, &site.namespace_name(self.member.key), is_userspace).await?;
        let rule_changes = RuleChanges::watch(space.netns()).await?;
        let mut running = Running {
            space,
            rule_changes,
            announcements: Announcements::default(),
            left_out: LeftOut::default(),
            applied: None,
            rules_are_intact: false,
        };

        while let Some(router) = self.member.wanted() {
            if !running.space.netns().is_named() {
                life.lost("the namespace was deleted");
                return std::future::pending().await;
            }
            let plan = plan::plan(&router, &site.settings);
            let busy = life.busy("setting up the router", PATIENCE);
            let awaited = self.apply(life, &mut running, &plan).await?;
            drop(busy);

            awaited.as_ref().map_or_else(|| life.ready(), |what| life.waiting(what));
            running.applied = Some(plan);
            sleep(SPACING).await;
            tokio::select! {
                () = self.member.changed() => {}
                disturbed = running.space.disturbed() => disturbed?,
                changed = running.rule_changes.any() => running.rules_are_intact = changed.map(|()| false)?,
                () = running.announcements.due() => {}
                () = sleep(RETRY), if awaited.is_some() => {}
            }
        }
        info!("stopped serving the router");
        Ok(())
    }

    /// The rules go in first, so that a new device or address is never without them.
    async fn apply(&self, life: &Life, running: &mut Running, plan: &Plan) -> Result<Option<String>> {
        let (netns, earlier) = (running.space.netns().clone(), running.applied.as_ref());
        if !running.rules_are_intact || earlier.is_none_or(|earlier| earlier.rules != plan.rules) {
            netfilter::install(&netns, &plan.rules).await?;
            if earlier.is_none() {
                netfilter::remove_stock_chains(&netns).await?;
            }
            running.rule_changes.forget();
            running.rules_are_intact = true;
            let nat = plan.nat.clone();
            match netfilter::forget_connections(&netns, move |connection| nat.forbids(connection)).await? {
                0 => {}
                count => info!(count, "ended connections that had lost their translation"),
            }
        }

        let progress = running.space.converge(&plan.layout).await?;
        if !progress.added.is_empty() || earlier.is_none_or(|earlier| earlier.sysctls != plan.sysctls) {
            netns.set_sysctls(plan.sysctls.clone()).await?;
        }
        running.announcements.add(&progress.added);
        running.announcements.send(&netns, &plan.layout).await;

        let left_out = running.left_out.update(plan.refused.iter().cloned().chain(progress.refused.into_values()));
        life.note(format_args!(
            "{} ports, {} floating IPs{left_out}",
            plan.layout.devices.len(),
            plan.floating_ips.len()
        ));

        let id = self.member.key;
        self.metadata.links.replace(plan.networks.clone());
        self.metadata.set(&netns, Some(Scope::Router(id)));
        if progress.awaited.is_some() {
            return Ok(progress.awaited);
        }
        match &plan.radvd {
            Some(text) => {
                let (args, files) = (self.agent.radvd_args(id), vec![(self.agent.radvd_file(id), text.clone())]);
                self.radvd.give(Order { netns, args, files, hooks: () });
            }
            None => self.stop_radvd(Some(&netns)).await?,
        }
        let working = Some(plan.floating_ips.clone());
        self.working.send_if_modified(|known| std::mem::replace(known, working) != *known);
        Ok(None)
    }

    async fn stop_radvd(&self, netns: Option<&Netns>) -> Result<()> {
        let file = self.agent.radvd_file(self.member.key);
        if self.radvd.may_be_running() || file.exists() {
            self.radvd.stop(netns).await?;
        }
        files::remove(&file)
    }

    /// Removes all that the router has on this host.
    async fn clear(&self, life: &Life) -> Result<()> {
        let (id, site) = (self.member.key, &self.agent.site);
        let name = site.namespace_name(id);
        let netns = Netns::open(&name)?;
        self.working.send_replace(None);
        self.stop_radvd(netns.as_ref()).await?;
        self.metadata.stop(netns.as_ref(), Scope::Router(id)).await?;
        site.destroy(&name, life).await
    }
}
