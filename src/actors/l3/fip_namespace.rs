//! The actor that keeps a `fip-` namespace, which the host's distributed routers on one external network share.

use std::{rc::Rc, sync::Arc};

use actix::Addr;
use anyhow::Result;
use isospin_model::NetworkId;
use isospin_supervision::{Call, Child, Life};
use tokio::time::sleep;

use super::{
    agent::Agent,
    fip_allocator::FipAllocator,
    fip_namespaces::FipNamespaces,
    names::fip_name,
    reconciler::{NamespaceReconciler, RETRY, SPACING, TIMEOUT},
};
use crate::{
    actors::{
        namespace::{LeftOut, Member, Namespace},
        ovsdb::task_on_switch,
    },
    host::netns::Netns,
    msgs::actors::l3::{FollowVethPairs, ListFipNamespaces, SetOpen},
    plan::router::{
        Contents,
        distributed::{FAR_END_PREFIX, FipLayout, FipVethPair},
    },
    settings::Settings,
};

#[derive(Clone)]
pub(crate) struct FipNamespace {
    pub agent: Rc<Agent>,
    pub allocator: Addr<FipAllocator>,
    pub manager: Addr<FipNamespaces>,
}

/// `fip` is one of `all`. A router that has a veth pair and is in none of them may yet turn out to be wanted.
pub(super) fn plan(fip: &FipLayout, all: &[Arc<FipLayout>], pairs: &[FipVethPair], settings: &Settings) -> Contents {
    let is_undecided = |pair: &FipVethPair| !all.iter().any(|fip| fip.attachments.contains_key(&pair.router));
    fip.plan(pairs.iter().copied().filter(is_undecided), settings)
}

impl FipNamespace {
    pub(crate) fn child(&self, member: Member<NetworkId, FipLayout>) -> Child {
        let namespace = self.clone();
        task_on_switch(member.key, move |life| namespace.clone().run(life, member.clone()))
    }

    async fn run(self, life: Life, mut member: Member<NetworkId, FipLayout>) -> Result<()> {
        loop {
            self.manager.cast(SetOpen(member.key, false));
            if member.wanted().is_some() {
                self.serve(&life, &mut member).await?;
            } else if self.is_unused(&life, &mut member).await? {
                self.agent.local.destroy(&fip_name(member.key), &life).await?;
                member.leave().await;
            }
        }
    }

    /// Returns when no router asks for it.
    async fn serve(&self, life: &Life, member: &mut Member<NetworkId, FipLayout>) -> Result<()> {
        let (network, local) = (member.key, &self.agent.local);
        let mut reconciler = NamespaceReconciler::open(local, &fip_name(network)).await?;
        let (mut pairs, mut left_out) = (self.allocator.call(FollowVethPairs).await, LeftOut::default());
        while member.wanted().is_some() {
            if !reconciler.netns().is_named().await? {
                life.lost("the namespace was deleted");
                return std::future::pending().await;
            }
            // This one and the others as of one moment, or a router could be missed in both.
            let all = self.manager.call(ListFipNamespaces).await;
            let Some(fip) = all.iter().find(|fip| fip.port.network_id == network) else { break };
            let contents = plan(fip, &all, &pairs.borrow_and_update(), &local.settings);
            let busy = life.busy("setting up the namespace", TIMEOUT);
            let progress = reconciler.apply(&contents, fip.announced()).await?;
            drop(busy);

            let (routers, floating_ips) = (fip.attachments.len(), fip.announced().len());
            let left_out = left_out.update(progress.refused.into_values());
            life.note(format_args!("{routers} routers, {floating_ips} floating IPs{left_out}"));
            match &progress.awaited {
                Some(what) => life.waiting(what),
                None => {
                    life.ready();
                    self.manager.cast(SetOpen(network, true));
                }
            }
            sleep(SPACING).await;
            tokio::select! {
                () = member.changed() => {}
                changed = pairs.changed() => changed?,
                disturbed = reconciler.disturbed() => disturbed?,
                () = sleep(RETRY), if progress.awaited.is_some() => {}
            }
        }
        Ok(())
    }

    /// Waits for the last veth pair to go, or for a router to ask after all.
    async fn is_unused(&self, life: &Life, member: &mut Member<NetworkId, FipLayout>) -> Result<bool> {
        let name = fip_name(member.key);
        if Netns::open(&name).await?.is_none() {
            return Ok(true);
        }
        let mut namespace = Namespace::open(&self.agent.local, &name, false).await?;
        while namespace.has_device(FAR_END_PREFIX).await? {
            life.waiting("word of the routers that are still joined to it");
            tokio::select! {
                () = member.changed() => return Ok(false),
                disturbed = namespace.disturbed() => disturbed?,
            }
        }
        Ok(true)
    }
}
