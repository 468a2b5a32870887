//! The addresses of the bridges that the agent writes to.

use std::{collections::BTreeMap, net::SocketAddr, rc::Rc};

use actix::Addr;
use anyhow::{Result, anyhow};
use isospin_model::{Segment, TunnelType};
use isospin_supervision::{Call, Mailbox};

use super::{
    bridge::Bridge,
    layout::{self, BridgeSpec},
};
use crate::{
    msgs::actors::bridge::{Await, Condition},
    settings::Settings,
};

pub(crate) type BridgeMailbox = (Rc<BridgeSpec>, Mailbox<Bridge>);

#[derive(Clone)]
pub(crate) struct BridgeAddress {
    pub spec: Rc<BridgeSpec>,
    pub address: Addr<Bridge>,
}

#[derive(Clone)]
pub(crate) struct Bridges {
    pub integration: BridgeAddress,
    /// `None` on a host without tunnels.
    pub tunnel: Option<BridgeAddress>,
    tunnel_types: Vec<TunnelType>,
    /// By physical network.
    physical: BTreeMap<String, BridgeAddress>,
}

impl Bridges {
    /// With a mailbox for each bridge's actor.
    pub(crate) fn new(settings: &Settings, controller: SocketAddr) -> (Self, Vec<BridgeMailbox>) {
        let mut mailboxes = Vec::new();
        let mut add = |spec| {
            let (spec, mailbox) = (Rc::new(spec), Mailbox::new());
            let address = mailbox.address();
            mailboxes.push((Rc::clone(&spec), mailbox));
            BridgeAddress { spec, address }
        };
        let integration = add(layout::integration(settings, controller));
        let tunnel = layout::tunnels(settings, controller).map(&mut add);
        let mut physical = BTreeMap::new();
        for (network, bridge) in &settings.ovs.bridge_mappings {
            physical.insert(network.clone(), add(layout::physical(settings, controller, bridge)));
        }
        (Self { integration, tunnel, tunnel_types: settings.agent.tunnel_types.clone(), physical }, mailboxes)
    }

    /// The integration bridge first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &BridgeAddress> {
        [&self.integration].into_iter().chain(&self.tunnel).chain(self.physical.values())
    }

    /// The bridge that carries a segment off the host, if it leaves the host; or the setting that is missing.
    pub(super) fn carrier(&self, segment: &Segment) -> Result<Option<&BridgeAddress>, String> {
        match segment {
            Segment::Local => Ok(None),
            Segment::Flat { physical_network } | Segment::Vlan { physical_network, .. } => {
                let unmapped = || format!("a bridge for {physical_network} in [ovs] bridge_mappings");
                self.physical.get(physical_network).map(Some).ok_or_else(unmapped)
            }
            Segment::Tunnel { kind, .. } => {
                let bridge = self.tunnel.as_ref().filter(|_| self.tunnel_types.contains(kind));
                bridge.map(Some).ok_or_else(|| format!("{kind} in [agent] tunnel_types"))
            }
        }
    }
}

/// Waits until the condition holds on the bridge. It is an error if the switch refuses what is waited for.
pub(super) async fn wait_for(bridge: &Addr<Bridge>, condition: Condition) -> Result<()> {
    bridge.call(Await(condition)).await.wait().await.map_err(|refusal| anyhow!(refusal))
}
