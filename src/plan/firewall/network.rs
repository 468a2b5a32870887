//! The firewall's flows for one network.

use ipnet::IpNet;
use isospin_model::Mac;
use isospin_ovs::{Flow, Match};

use super::{answers, shared::nearby};
use crate::plan::flows::{LocalVlan, NETWORK_REGISTER};

/// The flows that depend on a network's subnets. On a physical network, `base_mac` tells ports from other machines.
pub(crate) fn network(vlan: LocalVlan, subnets: &[IpNet], base_mac: Option<Mac>) -> Vec<Flow> {
    let within = || Match::new().reg(NETWORK_REGISTER, vlan.get().into());
    let mut flows = answers::network(vlan, subnets, base_mac);
    flows.extend(subnets.iter().map(|&subnet| nearby(within().ip_src(subnet))));
    flows
}
