//! Port security and security groups, as `[securitygroup] firewall_driver` asks.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use actix::Addr;
use futures::future::LocalBoxFuture;
use isospin_model::PortId;
use isospin_ovs::{Flow, eth_type};
use isospin_supervision::Call;

use super::{
    extension::{Extension, Plan, Wired},
    hybrid::{HYBRID_DEVICE, HybridFirewall},
    remote_groups::RemoteGroups,
};
use crate::{
    actors::{cache::ResourceCache, switch::bridge::Bridge},
    msgs::{
        actors::{
            bridge::{SetFlows, Withdraw},
            cache::ReadSecurityGroups,
            extensions::{FollowStockChains, KeepRemoteSets, Overlapping, UseRemoteSets},
        },
        objects::Placement,
    },
    plan::{
        firewall::{self, Guest, Mode, Multicast, iptables, remote::RemoteSet, rule::Permit},
        flows::Owner,
    },
    settings::{AgentExtension, Settings},
};

/// Port security alone, for a host that enforces no security groups.
pub(crate) struct AntiSpoofing;

impl Extension for AntiSpoofing {
    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move { plan.wanted.flows.extend(guarded(wired).iter().flat_map(Guest::anti_spoofing)) })
    }
}

#[derive(Clone)]
pub(crate) struct FirewallLinks {
    pub cache: Addr<ResourceCache>,
    pub integration: Addr<Bridge>,
    pub remote_groups: Addr<RemoteGroups>,
    pub hybrid: Addr<HybridFirewall>,
}

pub(crate) struct Firewall {
    /// The Ethernet types that pass unfiltered.
    ethertypes: Vec<u16>,
    multicast: Multicast,
    is_logged: bool,
    links: FirewallLinks,
}

impl Extension for Firewall {
    fn shared_flows(&self) -> Vec<Flow> {
        let mut flows = firewall::shared(&self.ethertypes, self.multicast);
        if self.is_logged {
            firewall::logging::tap_drops(&mut flows);
        }
        flows
    }

    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(guest) = guarded(wired) else {
                let (links, port) = (self.links.clone(), wired.known.port.id);
                return plan.send_with_flows(move || links.release(port));
            };
            let mode = self.filter(&guest, plan).await;
            if mode == Mode::Stateful && wired.device.starts_with(HYBRID_DEVICE) {
                self.overlap(&guest, plan).await;
            }
        })
    }

    fn release(&self, port: PortId) {
        self.links.release(port);
    }
}

impl FirewallLinks {
    fn release(&self, port: PortId) {
        self.remote_groups.cast(KeepRemoteSets(port, BTreeSet::new()));
        self.integration.cast(Withdraw(Owner::Overlap(port)));
    }
}

impl Firewall {
    pub(crate) fn new(settings: &Settings, links: FirewallLinks) -> Self {
        // Permitting a type that the firewall understands would switch the firewall off.
        let understood = [eth_type::IPV4, eth_type::IPV6, eth_type::ARP];
        let permitted = settings.securitygroup.permitted_ethertypes.iter().map(|kind| kind.0);
        Self {
            ethertypes: permitted.filter(|kind| !understood.contains(kind)).collect(),
            multicast: if settings.isospin.unfiltered_multicast { Multicast::Unfiltered } else { Multicast::Filtered },
            is_logged: settings.agent.extensions.contains(&AgentExtension::Log),
            links,
        }
    }

    async fn filter(&self, guest: &Guest<'_>, plan: &mut Plan) -> Mode {
        let ids = Vec::from_iter(guest.port.security_groups.iter().copied());
        let found = plan.read(self.links.cache.call(ReadSecurityGroups(ids.clone())).await);
        let mut groups = Vec::new();
        for (id, group) in ids.into_iter().zip(found) {
            groups.extend(plan.rely_on(group, || format!("the server to describe security group {id}")));
        }
        let mut permits = Vec::new();
        for rule in groups.iter().flat_map(|group| &group.rules) {
            match Permit::read(rule) {
                Ok(permit) => permits.push(permit),
                Err(flaw) => plan.remarks.push(format!("rule {} allows nothing: {flaw}", rule.id)),
            }
        }
        let sets = permits.iter().filter_map(|permit| RemoteSet::of(permit.remote)).collect();
        self.use_sets(guest.port.id, sets, plan).await;
        let stateless = !groups.is_empty() && groups.iter().all(|group| !group.stateful);
        let mode = if stateless { Mode::Stateless } else { Mode::Stateful };
        if plan.awaited.is_none() {
            plan.wanted.flows.extend(guest.filter(mode, &permits, &plan.conjunctions, &self.ethertypes));
        }
        plan.filtered = true;
        mode
    }

    /// The plan waits until the bridge has been sent the sets' addresses.
    async fn use_sets(&self, port: PortId, sets: BTreeSet<RemoteSet>, plan: &mut Plan) {
        let manager = self.links.remote_groups.clone();
        if !sets.is_empty() {
            for (set, local) in manager.call(UseRemoteSets(port, sets.clone())).await {
                let status = plan.watch(local.status.subscribe());
                plan.rely_on(status.filled, || format!("the server to list the addresses of group {set}"));
                plan.unlisted = plan.unlisted.or(status.is_unlisted.then_some(set));
                plan.conjunctions.insert(set, local.conjunction);
            }
        }
        // A port that waits keeps its old flows, which need the old sets.
        plan.send_with_flows(move || manager.cast(KeepRemoteSets(port, sets)));
    }

    /// Leaves a port's refusals to stock's iptables rules, if those still filter it.
    async fn overlap(&self, guest: &Guest<'_>, plan: &mut Plan) {
        let (links, port) = (self.links.clone(), guest.port.id);
        match plan.watch(links.hybrid.call(FollowStockChains).await) {
            None => _ = plan.awaited.get_or_insert_with(|| "a look at the host's iptables rules".to_owned()),
            Some(chains) if iptables::filters(&chains, port) => {
                let flows = guest.overlap();
                plan.send_with_flows(move || {
                    links.integration.cast(SetFlows(Owner::Overlap(port), flows.into()));
                    links.hybrid.cast(Overlapping(port));
                });
            }
            Some(_) => {}
        }
    }
}

/// `None` for a port without port security.
fn guarded<'a>(&Wired { known, network, ofport, .. }: &Wired<'a>) -> Option<Guest<'a>> {
    let resident = matches!(known.placement, Placement::Here(_));
    Guest::needs_guarding(&known.port).then(|| Guest { port: &known.port, ofport, vlan: network.vlan, resident })
}
