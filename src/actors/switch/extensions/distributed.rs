//! Distributed routers' part in switching, as `[agent] enable_distributed_routing` asks.

use std::convert::Infallible;

use actix::Addr;
use anyhow::Result;
use futures::future::LocalBoxFuture;
use isospin_model::Segment;
use isospin_ovs::Flow;
use isospin_supervision::{Call, Child, Life};

use super::extension::{Extension, Plan, Wired};
use crate::{
    actors::{
        cache::ResourceCache,
        switch::{bridge::Bridge, session::Sessions, takeover::Takeover, vswitchd::Vswitchd},
    },
    msgs::actors::{
        bridge::SetFlows,
        cache::{ReadDvrMac, ReadDvrPeers},
        switch::EnterDistributedMode,
        takeover::{Decided, Started, Unanswered},
    },
    plan::{
        cache::Lookup,
        flows::{
            Owner,
            distributed::{self, Interface},
        },
    },
};

pub(in crate::actors::switch) const AWAITED: &str = "the server to give this host its DVR MAC";

pub(crate) struct Distributed {
    pub enabled: bool,
    pub cache: Addr<ResourceCache>,
}

impl Extension for Distributed {
    fn shared_flows(&self) -> Vec<Flow> {
        if self.enabled { distributed::shared() } else { Vec::new() }
    }

    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        let (port, vlan, ofport) = (&*wired.known.port, wired.network.vlan, wired.ofport);
        Box::pin(async move {
            match (self.enabled, port.is_distributed()) {
                (true, true) => {
                    let physical = !matches!(wired.network.segment, Segment::Tunnel { .. });
                    // Without the MAC the port waits, as the router's own would show on the wire from many hosts.
                    let mac = plan.read(self.cache.call(ReadDvrMac).await);
                    if let Some(mac) = plan.rely_on(mac, || AWAITED.to_owned()) {
                        plan.wanted.flows.extend(Interface { port, ofport, vlan, physical }.flows(mac));
                    }
                }
                (true, false) => plan.wanted.flows.extend(distributed::receiver(port, vlan)),
                (false, true) => {
                    let remark = "its router is distributed, and [agent] enable_distributed_routing is off";
                    plan.remarks.push(remark.to_owned());
                }
                (false, false) => {}
            }
        })
    }
}

/// Keeps a flow for each other host's DVR MAC.
pub(crate) struct DvrMacs {
    pub cache: Addr<ResourceCache>,
    pub vswitchd: Addr<Vswitchd>,
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
}

impl DvrMacs {
    pub(crate) fn child(self, sessions: &Sessions) -> Child {
        sessions.task("dvr-macs", async move |_, life| self.run(life).await)
    }

    async fn run(&self, life: &Life) -> Result<Infallible> {
        self.takeover.cast(Started(Owner::DvrMacs));
        loop {
            // In this order, since the server confirms this host's MAC together with the list.
            let (own, peers) = (self.cache.call(ReadDvrMac).await, self.cache.call(ReadDvrPeers).await);
            let flows = Vec::from_iter(peers.value.iter().copied().map(distributed::peer));
            self.integration.cast(SetFlows(Owner::DvrMacs, flows.into()));
            match own.value {
                Lookup::Confirmed(_) => self.takeover.cast(Decided(Owner::DvrMacs)),
                _ => self.takeover.cast(Unanswered(Owner::DvrMacs)),
            }
            match own.value.known() {
                Some(own) => {
                    self.vswitchd.cast(EnterDistributedMode);
                    life.ready();
                    life.note(format_args!("{own} here, {} on other hosts", peers.value.len()));
                }
                None => life.waiting(AWAITED),
            }
            tokio::select! {
                biased;
                () = own.changes.wait() => {}
                () = peers.changes.wait() => {}
            }
        }
    }
}
