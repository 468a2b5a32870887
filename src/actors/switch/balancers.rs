//! The external load balancers as a whole: asks for a tunnel to each, and keeps the group over them.
//!
//! The switch itself leaves out a balancer that BFD has lost, so that needs no agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
};

use actix::Addr;
use anyhow::Result;
use isospin_model::TunnelType;
use isospin_ovs::OfPort;
use isospin_supervision::{Call, Child, Life, change_of, until_changed};

use super::{bridge::Bridge, bridges, session::Sessions, takeover::Takeover, tunnel_manager::TunnelManager};
use crate::{
    msgs::actors::{
        bridge::{Condition, SetFlows, SetGroup},
        takeover::{Decided, Started},
        tunnels::{FollowTunnels, NeedTunnels, TunnelPorts},
    },
    plan::{
        flows::{Owner, balanced},
        wiring::{Endpoint, TunnelSetup},
    },
    settings::Settings,
};

pub(crate) struct Balancers {
    pub settings: Arc<Settings>,
    pub setup: TunnelSetup,
    pub takeover: Addr<Takeover>,
    pub bridge: Addr<Bridge>,
    pub tunnels: Addr<TunnelManager>,
}

impl Balancers {
    pub(crate) fn child(self, sessions: &Sessions) -> Child {
        sessions.task("balancers", async move |_, life| self.run(life).await)
    }

    async fn run(&self, life: &Life) -> Result<Infallible> {
        self.takeover.cast(Started(Owner::Balancers));
        let endpoints = self.setup.balancers.iter().map(|&address| (TunnelType::Vxlan, address));
        let endpoints = BTreeSet::from_iter(endpoints.filter(|endpoint| self.setup.can_reach(endpoint)));
        self.tunnels.cast(NeedTunnels(Owner::Balancers, endpoints.clone()));
        let mut ports = self.tunnels.call(FollowTunnels).await;
        loop {
            let opened = opened(&endpoints, &ports.borrow_and_update());
            until_changed(self.wire(opened, life), change_of(Some(&mut ports))).await?;
        }
    }

    async fn wire(&self, tunnels: Option<BTreeMap<IpAddr, OfPort>>, life: &Life) -> Result<()> {
        let Some(tunnels) = tunnels else {
            life.waiting("the tunnels");
            return Ok(());
        };
        let fields = self.settings.ovs.to_idc_lb_hash_fields.iter().copied().collect();
        self.bridge.cast(SetGroup(balanced::group(fields, &tunnels)));
        self.bridge.cast(SetFlows(Owner::Balancers, balanced::shared(&tunnels).into()));
        self.takeover.cast(Decided(Owner::Balancers));
        life.ready();
        life.note(format_args!("{} in group {}", tunnels.len(), balanced::GROUP));
        bridges::wait_for(&self.bridge, Condition::Confirmed(Owner::Balancers)).await
    }
}

/// The port of each tunnel that the switch could open, once all have been looked at.
fn opened(endpoints: &BTreeSet<Endpoint>, ports: &TunnelPorts) -> Option<BTreeMap<IpAddr, OfPort>> {
    let mut opened = BTreeMap::new();
    for endpoint @ (_, address) in endpoints {
        if let Ok(port) = ports.get(endpoint)? {
            opened.insert(*address, *port);
        }
    }
    Some(opened)
}
