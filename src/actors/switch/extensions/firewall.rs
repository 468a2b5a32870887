//! Port security and security groups, as `[securitygroup] firewall_driver` asks.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, rc::Rc};

use isospin_model::PortId;
use isospin_ovs::{Flow, eth_type};

use super::{Extension, Plan, Switch, Wired, hybrid::Handover, remotes::Remotes};
use crate::{
    actors::cache::Key,
    msgs::objects::Placement,
    plan::firewall::{self, Guest, Mode, Multicast, remote::RemoteSet, rule::Permit},
    settings::{FirewallDriver, Settings},
};

pub(crate) struct Firewall {
    pub(super) driver: FirewallDriver,
    /// The Ethernet types that pass unfiltered.
    ethertypes: Vec<u16>,
    multicast: Multicast,
    pub remotes: Remotes,
    pub(super) handover: Handover,
}

impl Firewall {
    pub(super) fn new(settings: &Settings) -> Self {
        let options = &settings.securitygroup;
        // Permitting a type that the firewall understands would switch the firewall off.
        let understood = [eth_type::IPV4, eth_type::IPV6, eth_type::ARP];
        let permitted = options.permitted_ethertypes.iter().map(|kind| kind.0);
        Self {
            driver: if options.enable_security_group { options.firewall_driver } else { FirewallDriver::Noop },
            ethertypes: permitted.filter(|kind| !understood.contains(kind)).collect(),
            multicast: if settings.isospin.unfiltered_multicast { Multicast::Unfiltered } else { Multicast::Filtered },
            remotes: Remotes::default(),
            handover: Handover::default(),
        }
    }

    /// Whether security groups are enforced.
    pub(crate) fn is_on(&self) -> bool {
        self.driver != FirewallDriver::Noop
    }

    fn filter(&self, switch: &Rc<Switch>, guest: &Guest, plan: &mut Plan) -> (Mode, Vec<Flow>) {
        let groups = guest.port.security_groups.iter().filter_map(|&id| {
            let what = || format!("the server to describe security group {id}");
            plan.read(Key::SecurityGroup(id), switch.cache.security_group(id), what)
        });
        let groups: Vec<_> = groups.collect();
        let mut permits = Vec::new();
        for rule in groups.iter().flat_map(|group| &group.rules) {
            match Permit::read(rule) {
                Ok(permit) => permits.push(permit),
                Err(flaw) => plan.remarks.push(format!("rule {} allows nothing: {flaw}", rule.id)),
            }
        }
        let sets: BTreeSet<_> = permits.iter().filter_map(|permit| RemoteSet::of(permit.remote)).collect();
        let conjunctions = self.remotes.join(switch, guest.port.id, &sets, plan);
        let stateless = !groups.is_empty() && groups.iter().all(|group| !group.stateful);
        let mode = if stateless { Mode::Stateless } else { Mode::Stateful };
        (mode, guest.filter(mode, &permits, &conjunctions, &self.ethertypes))
    }
}

impl Extension for Firewall {
    fn shared_flows(&self) -> Vec<Flow> {
        if self.is_on() { firewall::shared(&self.ethertypes, self.multicast) } else { Vec::new() }
    }

    fn plan(&self, switch: &Rc<Switch>, port: &Wired, plan: &mut Plan) {
        let &Wired { known, network, ofport, .. } = port;
        let resident = matches!(known.placement, Placement::Here(_));
        let guest = Guest { port: &known.port, ofport, vlan: network.vlan, resident };
        if !Guest::needs_guarding(guest.port) {
            self.release(switch, guest.port.id);
        } else if self.is_on() {
            let (mode, flows) = self.filter(switch, &guest, plan);
            plan.wanted.flows.extend(flows);
            plan.filtered = true;
            if mode == Mode::Stateful {
                self.handover.adopt(switch, &guest, port.device, plan);
            }
        } else {
            plan.wanted.flows.extend(guest.anti_spoofing());
        }
    }

    fn release(&self, switch: &Switch, port: PortId) {
        self.remotes.leave(switch, port, &BTreeSet::new());
        self.handover.release(switch, port);
    }

    fn forget(&self) {
        self.remotes.forget();
    }
}
