//! Distributed routers on the integration bridge. `docs/distributed.md` follows a packet through these tables.
//!
//! A router's port has the same MAC address on every host, so that address must stay off the wire. What the port
//! sends leaves with the host's own DVR MAC as its source, and the receiving host puts the router's back.

use std::net::IpAddr;

use isospin_model::{Mac, SubnetId};
use isospin_ovs::{Action, Field, Flow, Match, OfPort};

use super::{
    LocalVlan, PORT_REGISTER,
    flag::{FLOODED, ROUTED},
    integration_tables::{priority::NEVER_FLOODED, table as switching, within},
    otherwise,
};
use crate::msgs::objects::Port;

/// The stock agent does this work in tables 1 to 4, which stay free for its return.
pub(crate) mod table {
    pub(crate) const LEAVING: u8 = 40;
    pub(crate) const UPLINK: u8 = 41;
    pub(crate) const ROUTED: u8 = 42;
    pub(crate) const SUBNET: u8 = 43;
    pub(crate) const GATEWAY: u8 = 44;
}

/// The priorities that a trace is read by.
pub(crate) mod priority {
    /// In [`LEAVING`](super::table::LEAVING).
    pub(crate) const FROM_ROUTER: u16 = 1;
    /// In [`LEAVING`](super::table::LEAVING) and [`ROUTED`](super::table::ROUTED): each host's router sees to it alone.
    pub(crate) const LOCAL_MATTER: u16 = 2;
}

/// The register that names the subnet of a routed packet's receiver.
const SUBNET_REGISTER: u8 = 3;
/// Above the flow of IGMP snooping, whose `NORMAL` would put a router's own address on the wire.
const UNLEARNED: u16 = 4;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;

/// The flows that need no port and no server.
pub(crate) fn shared() -> Vec<Flow> {
    let restore = [table::SUBNET, table::GATEWAY, switching::DESTINATION].map(Action::Resubmit);
    vec![
        otherwise(table::LEAVING, [Action::Resubmit(table::UPLINK)]),
        Flow::new(table::ROUTED, priority::LOCAL_MATTER, Match::new().multicast(), []),
        otherwise(table::ROUTED, [ROUTED.set(true)].into_iter().chain(restore)),
        // A guest that speaks only through its router is never heard on the wire, so its frames come to every host.
        Flow::new(switching::DELIVER, NEVER_FLOODED, ROUTED.is(true, Match::new()), []),
    ]
}

/// Recognises what another host's routers have sent. Only frames from an uplink have no port in their register.
pub(crate) fn peer(dvr_mac: Mac) -> Flow {
    let routed = Match::new().reg(PORT_REGISTER, 0).eth_src(dvr_mac);
    Flow::new(switching::LEARN, UNLEARNED, routed, [Action::Resubmit(table::ROUTED)])
}

/// Says which subnet each of a port's addresses is in, for networks that have a router's port in several.
pub(crate) fn receiver(port: &Port, vlan: LocalVlan) -> Vec<Flow> {
    let flow = |&(ip, subnet): &(IpAddr, SubnetId)| {
        Flow::new(table::SUBNET, 1, within(vlan).ip_dst(ip), [Action::set_reg(SUBNET_REGISTER, number(subnet))])
    };
    port.subnets.iter().map(flow).collect()
}

/// This host's copy of a distributed router's port.
pub(crate) struct Interface<'a> {
    pub port: &'a Port,
    pub ofport: OfPort,
    pub vlan: LocalVlan,
    /// Whether the network may have machines that no agent serves, which then depend on some host's advertisements.
    pub physical: bool,
}

impl Interface<'_> {
    pub(crate) fn flows(&self, dvr_mac: Mac) -> Vec<Flow> {
        let (mac, here) = (self.port.mac, || within(self.vlan));
        let disguise = [Action::set_mac(Field::EthSrc, dvr_mac), Action::Resubmit(table::UPLINK)];
        let restore =
            |priority, matches| Flow::new(table::GATEWAY, priority, matches, [Action::set_mac(Field::EthSrc, mac)]);
        // The ARP responder, and some machines, answer to the source of the frame that asked.
        let answer = |priority, matches: Match| {
            let select = Action::set_reg(PORT_REGISTER, self.ofport.0);
            let to_router = [Action::set_mac(Field::EthDst, mac), select, Action::Goto(switching::DELIVER)];
            Flow::new(switching::DESTINATION, priority, matches.eth_dst(dvr_mac), to_router)
        };
        let sent = Match::new().reg(PORT_REGISTER, self.ofport.0);
        // An address that is not known here is another host's, which this one may never hear from.
        let for_elsewhere = FLOODED.is(false, here().in_port(self.ofport));
        let mut flows = vec![
            Flow::new(switching::DELIVER, NEVER_FLOODED, for_elsewhere, [Action::Resubmit(table::LEAVING)]),
            Flow::new(switching::LEARN, UNLEARNED, sent, [Action::Resubmit(switching::DESTINATION)]),
            Flow::new(table::LEAVING, priority::FROM_ROUTER, here().eth_src(mac), disguise),
            answer(7, here().arp().exact(Field::ArpTha, u64::from(mac))),
            answer(6, here()),
            restore(1, here()),
        ];
        let subnets = self.port.subnets.iter();
        flows.extend(subnets.map(|&(_, subnet)| restore(2, here().reg(SUBNET_REGISTER, number(subnet)))));
        flows
            .extend(self.local_matters().map(|matches| Flow::new(table::LEAVING, priority::LOCAL_MATTER, matches, [])));
        flows
    }

    /// Questions that this copy answers, and what it says to its own guests.
    fn local_matters(&self) -> impl Iterator<Item = Match> {
        let here = || within(self.vlan);
        let link_local = IpAddr::V6(self.port.mac.link_local());
        let questions = self.port.fixed_ips.iter().copied().chain([link_local]).map(move |ip| match ip {
            IpAddr::V4(ip) => here().arp_tpa(ip),
            IpAddr::V6(ip) => here().icmpv6_type(NEIGHBOUR_SOLICITATION).nd_target(ip),
        });
        questions.chain((!self.physical).then(|| here().eth_src(self.port.mac).icmpv6_type(ROUTER_ADVERTISEMENT)))
    }
}

/// Tells the few subnets of one network apart. It is never 0, which means that the subnet is not known.
fn number(subnet: SubnetId) -> u32 {
    (subnet.0.as_u128() as u32).max(1)
}
