//! VIPs on the tunnel bridge: what is sent to one goes to an external load balancer. `docs/vips.md` has the whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, Vni};
use isospin_ovs::{Action, Bucket, Field, Flow, HashGroup, Match, OfPort};
use sha1::{Digest, Sha1};

use super::{LocalVlan, tunnel, tunnel_tables::table};

/// The group of the balancers. It spells "isos".
pub(crate) const GROUP: u32 = 0x6973_6f73;
/// Above what l2population says of the same addresses, and so not mistaken for it by [`tunnel::recover`].
const VIP_PRIORITY: u16 = 3;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

/// A network's VIPs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Vips {
    pub served: BTreeMap<IpAddr, Mac>,
    /// A balancer may go on answering for these, which the bridge would learn from.
    pub disabled: BTreeSet<Mac>,
}

/// A bucket's id follows from the balancer's address, so that all hosts choose alike, however they list them.
pub(crate) fn group(fields: BTreeSet<Field>, tunnels: &BTreeMap<IpAddr, OfPort>) -> HashGroup {
    let bucket = |(address, &port): (&IpAddr, &OfPort)| {
        let digest = Sha1::digest(address.to_string());
        let id = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) >> 1;
        (id, Bucket { weight: 1, watch: Some(port), actions: vec![Action::Output(port)] })
    };
    HashGroup { id: GROUP, fields, buckets: tunnels.iter().map(bucket).collect() }
}

/// The one flow that uses the group, and those for answers about neighbours, which any balancer may have asked for.
pub(crate) fn shared(tunnels: &BTreeMap<IpAddr, OfPort>) -> Vec<Flow> {
    let tagged = || Match::new().tagged();
    let to_all = || [Action::PopVlan].into_iter().chain(tunnels.values().copied().map(Action::Output));
    vec![
        Flow::new(table::BALANCE, 2, tagged().arp(), to_all()),
        Flow::new(table::BALANCE, 2, tagged().icmpv6_type(NEIGHBOUR_ADVERTISEMENT), to_all()),
        Flow::new(table::BALANCE, 1, tagged(), [Action::PopVlan, Action::Group(GROUP)]),
    ]
}

pub(crate) fn network(vlan: LocalVlan, Vni(key): Vni, vips: &Vips) -> Vec<Flow> {
    let within = || Match::new().vlan(vlan.get());
    let balance = || [Action::set_tun_id(key), Action::Goto(table::BALANCE)];
    let flows = |(&address, &mac): (&IpAddr, &Mac)| {
        let resolution = match address {
            IpAddr::V4(address) => tunnel::arp_answer(VIP_PRIORITY, vlan, address, mac),
            // The kernel's datapath cannot turn a solicitation into an advertisement, so a balancer answers.
            IpAddr::V6(address) => {
                let asked = within().icmpv6_type(NEIGHBOUR_SOLICITATION).nd_target(address);
                Flow::new(table::OUTBOUND, VIP_PRIORITY, asked, balance())
            }
        };
        [resolution, Flow::new(table::UNICAST, VIP_PRIORITY, within().eth_dst(mac), balance())]
    };
    let shut = vips.disabled.iter().map(|&mac| Flow::new(table::UNICAST, VIP_PRIORITY, within().eth_dst(mac), []));
    vips.served.iter().flat_map(flows).chain(shut).collect()
}
