//! Distributed routers' part in switching, as `[agent] enable_distributed_routing` asks.

use std::{convert::Infallible, rc::Rc};

use anyhow::Result;
use isospin_model::{PortId, Segment};
use isospin_ovs::Flow;
use isospin_supervision::{Child, Life};

use super::{Extension, Plan, Switch, Wired};
use crate::{
    actors::cache::{Key, Lookup},
    plan::flows::{
        Owner,
        distributed::{self, Interface},
    },
    settings::Settings,
};

pub(in crate::actors::switch) const AWAITED: &str = "the server to give this host its DVR MAC";

pub(super) struct Distributed {
    enabled: bool,
}

impl Distributed {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { enabled: settings.agent.enable_distributed_routing }
    }
}

impl Extension for Distributed {
    fn shared_flows(&self) -> Vec<Flow> {
        if self.enabled { distributed::shared() } else { Vec::new() }
    }

    fn plan(&self, switch: &Rc<Switch>, &Wired { known, network, ofport, .. }: &Wired, plan: &mut Plan) {
        let (port, vlan) = (&*known.port, network.vlan);
        match (self.enabled, port.is_distributed()) {
            (true, true) => {
                let physical = !matches!(network.segment, Segment::Tunnel { .. });
                // Without the MAC the port waits, as the router's own would show on the wire from many hosts.
                if let Some(mac) = plan.read(Key::DvrMac, switch.cache.dvr_mac(), || AWAITED.to_owned()) {
                    plan.wanted.flows.extend(Interface { port, ofport, vlan, physical }.flows(mac));
                }
            }
            (true, false) => plan.wanted.flows.extend(distributed::receiver(port, vlan)),
            (false, true) => {
                plan.remarks
                    .push("its router is distributed, and [agent] enable_distributed_routing is off".to_owned());
            }
            (false, false) => {}
        }
    }

    fn release(&self, _: &Switch, _: PortId) {}
}

/// The actor that keeps a flow for each other host's DVR MAC.
pub(crate) fn child(switch: &Rc<Switch>) -> Option<Child> {
    let enabled = switch.settings.agent.enable_distributed_routing;
    enabled.then(|| switch.actor("dvr-macs", async |switch, _, life| run(switch, life).await))
}

async fn run(switch: &Switch, life: &Life) -> Result<Infallible> {
    switch.takeover.started(Owner::DvrMacs);
    let mut changes = switch.cache.subscribe([Key::DvrMac, Key::DvrPeers]);
    loop {
        let (own, peers) = (switch.cache.dvr_mac(), switch.cache.dvr_peers());
        switch.integration.set(Owner::DvrMacs, Vec::from_iter(peers.iter().copied().map(distributed::peer)));
        match own {
            Lookup::Confirmed(_) => switch.takeover.decided(Owner::DvrMacs),
            _ => switch.takeover.unanswered(Owner::DvrMacs),
        }
        match own.known() {
            Some(own) => {
                switch.announcer.enter_distributed_mode();
                life.ready();
                life.note(format_args!("{own} here, {} on other hosts", peers.len()));
            }
            None => life.waiting(AWAITED),
        }
        changes.next().await;
    }
}
