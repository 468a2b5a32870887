//! The actor that keeps a `fip-` namespace, which the host's distributed routers on one external network share.

use std::rc::Rc;

use anyhow::Result;
use isospin_model::NetworkId;
use isospin_supervision::{Child, Life};
use tokio::time::sleep;

use super::{
    agent::Agent,
    names::FIP_PREFIX,
    reconciler::{NamespaceReconciler, PATIENCE, RETRY, SPACING},
};
use crate::{
    actors::{
        namespace::{LeftOut, Member, Space},
        ovsdb::task_on_switch,
    },
    host::netns::Netns,
    plan::router::{
        Contents,
        distributed::{Exit, FAR_END_PREFIX},
    },
};

pub(super) fn namespace_name(network: NetworkId) -> String {
    format!("{FIP_PREFIX}{network}")
}

impl Agent {
    /// The group of `fip-` namespaces.
    pub(crate) fn fip_namespaces(self: &Rc<Self>) -> Child {
        let agent = self.clone();
        self.fip_namespaces.registry.child("external-networks", move |member| {
            let agent = agent.clone();
            task_on_switch(member.key, move |life| agent.clone().keep_exit(life, member.clone()))
        })
    }

    /// A router that has a cable but has not spoken may yet turn out to be wanted.
    pub(super) fn plan_exit(&self, exit: &Exit) -> Contents {
        let known = self.fip_namespaces.registry.wanted();
        let fip_allocator = self.fip_allocator.borrow();
        let silent =
            fip_allocator.cables().filter(|cable| !known.iter().any(|exit| exit.branches.contains_key(&cable.router)));
        exit.plan(silent, &self.site.settings)
    }

    async fn keep_exit(self: Rc<Self>, life: Life, mut member: Member<NetworkId, Exit>) -> Result<()> {
        let (network, name) = (member.key, namespace_name(member.key));
        loop {
            self.fip_namespaces.open.send_if_modified(|open| open.remove(&network));
            if member.wanted().is_some() {
                self.serve_exit(&life, &mut member).await?;
            } else if self.is_unused(&life, &mut member).await? {
                self.site.destroy(&name, &life).await?;
                member.leave().await;
            }
        }
    }

    /// Returns when no router asks for it.
    async fn serve_exit(&self, life: &Life, member: &mut Member<NetworkId, Exit>) -> Result<()> {
        let network = member.key;
        let mut reconciler = NamespaceReconciler::open(&self.site, &namespace_name(network)).await?;
        let (mut released, mut left_out) = (self.fip_namespaces.released.subscribe(), LeftOut::default());
        while let Some(exit) = member.wanted() {
            if !reconciler.netns().is_named().await? {
                life.lost("the namespace was deleted");
                return std::future::pending().await;
            }
            let busy = life.busy("setting up the namespace", PATIENCE);
            let progress = reconciler.apply(&self.plan_exit(&exit), exit.announced()).await?;
            drop(busy);

            let left_out = left_out.update(progress.refused.into_values());
            life.note(format_args!(
                "{} routers, {} floating IPs{left_out}",
                exit.branches.len(),
                exit.announced().len()
            ));
            progress.awaited.as_ref().map_or_else(|| life.ready(), |what| life.waiting(what));
            self.fip_namespaces.open.send_if_modified(|open| progress.awaited.is_none() && open.insert(network));
            sleep(SPACING).await;
            tokio::select! {
                () = member.changed() => {}
                changed = released.changed() => changed?,
                disturbed = reconciler.disturbed() => disturbed?,
                () = sleep(RETRY), if progress.awaited.is_some() => {}
            }
        }
        Ok(())
    }

    /// Waits for the last cable to go, or for a router to ask after all.
    async fn is_unused(&self, life: &Life, member: &mut Member<NetworkId, Exit>) -> Result<bool> {
        let name = namespace_name(member.key);
        if Netns::open(&name).await?.is_none() {
            return Ok(true);
        }
        let mut space = Space::open(&self.site, &name, false).await?;
        while space.has_device(FAR_END_PREFIX).await? {
            life.waiting("word of the routers that are still cabled to it");
            tokio::select! {
                () = member.changed() => return Ok(false),
                disturbed = space.disturbed() => disturbed?,
            }
        }
        Ok(true)
    }
}
