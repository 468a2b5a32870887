//! One port's flows: which addresses it may use, and what its rules allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use isospin_model::Mac;
use isospin_ovs::{Action, CtState, Field, Flow, Match, OfPort, eth_type};

use super::{
    answers,
    direction::{ONWARD, PacketDirection},
    flooded,
    matches::{NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, both_versions, state},
    pings, priority,
    registers::STATELESS_REGISTER,
    remote::{Conjunction, RemoteSet},
    rule::Permit,
    table,
};
use crate::{
    msgs::objects::{Address, Port, Remote},
    plan::flows::{LocalVlan, NETWORK_REGISTER, PORT_REGISTER, integration::table as switching},
};

/// Below stock's flows in the same table, which so take over as soon as a returning stock agent adds them.
const OWN_SOURCE: u16 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Stateful,
    Stateless,
}

/// A port that is subject to port security.
pub(crate) struct Guest<'a> {
    pub port: &'a Port,
    pub ofport: OfPort,
    pub vlan: LocalVlan,
    /// Whether frames for its MAC address certainly go to it, as they do unless it is being migrated.
    pub resident: bool,
}

impl Guest<'_> {
    /// Routers, DHCP servers and their kin send from addresses that are not their own.
    pub(crate) fn needs_guarding(port: &Port) -> bool {
        port.port_security && !port.is_trusted()
    }

    /// The whole firewall, but for its shared flows. A rule whose set has no conjunction allows nothing.
    pub(crate) fn filter(
        &self,
        mode: Mode,
        permits: &[Permit],
        conjunctions: &BTreeMap<RemoteSet, Conjunction>,
        ethertypes: &[u16],
    ) -> Vec<Flow> {
        let mut flows = self.sources(mode, ethertypes);
        flows.extend(self.neighbour_discovery().map(|matches| {
            Flow::new(table::EGRESS_RULES, priority::CONTROL, matches.reg(PORT_REGISTER, self.ofport.0), [ONWARD])
        }));
        flows.extend(self.tracking(mode));
        flows.extend(self.addressed_multicast());
        flows.extend(rule_flows(self.ofport.0, permits, conjunctions, mode != Mode::Stateless));
        flows
    }

    /// Leaves refusals to the iptables rules that still filter the port. Meanwhile our zone gets to know its open
    /// connections, each from a packet that a rule allows.
    pub(crate) fn overlap(&self) -> Vec<Flow> {
        let own = || Match::new().reg(PORT_REGISTER, self.ofport.0);
        let invalid = own().ct_state(CtState::TRACKED | CtState::INVALID, CtState::empty());
        let refusals = [(priority::ADOPTED_INVALID, invalid), (priority::ADOPTED, own())];
        let passed = |direction: PacketDirection| {
            refusals
                .clone()
                .map(|(priority, matches)| Flow::new(direction.rules(), priority, matches, [direction.pass()]))
        };
        PacketDirection::BOTH.map(passed).concat()
    }

    /// All the port security that there is without a firewall: its own MAC addresses, and no claim to others' IP
    /// addresses by ARP or neighbour advertisement.
    pub(crate) fn anti_spoofing(&self) -> Vec<Flow> {
        let sent = |matches: Match| matches.in_port(self.ofport);
        let claims = |priority, matches, actions: &[Action]| {
            Flow::new(table::ADDRESS_CLAIMS, priority, sent(matches), actions.iter().cloned())
        };
        let onward = [Action::Goto(table::SOURCE_MAC)];
        let mut flows = vec![
            Flow::new(switching::ENTRY, 6, sent(Match::new().untagged()), [Action::Goto(table::ADDRESS_CLAIMS)]),
            claims(2, Match::new().arp(), &[]),
            claims(2, Match::new().icmpv6_type(NEIGHBOUR_ADVERTISEMENT), &[]),
            claims(1, Match::new(), &onward),
        ];
        flows.extend(self.arp().chain(self.neighbour_discovery()).map(|matches| claims(3, matches, &onward)));
        flows.extend(self.macs().into_iter().map(|mac| {
            Flow::new(table::SOURCE_MAC, 2, sent(Match::new().eth_src(mac)), [Action::Goto(switching::PACKET_RATE)])
        }));
        flows
    }

    fn sources(&self, mode: Mode, ethertypes: &[u16]) -> Vec<Flow> {
        let from = |mac| Match::new().eth_src(mac);
        let mut unfiltered: Vec<Match> = self.arp().collect();
        let mut ip: Vec<Match> = self.addresses().map(|address| from(address.mac).ip_src(address.ip)).collect();
        for mac in self.macs() {
            // A migrated guest announces itself by reverse ARP.
            unfiltered.extend([eth_type::RARP].iter().chain(ethertypes).map(|&kind| from(mac).eth_type(kind)));
            // A guest without an address yet; the next table lets it ask for one, and no more.
            ip.extend(
                [IpAddr::V4(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(|none| from(mac).ip_src(none)),
            );
        }
        let stateless = (mode == Mode::Stateless).then(|| Action::set_reg(STATELESS_REGISTER, 1));
        let to_rules: Vec<_> = stateless.into_iter().chain([Action::Resubmit(table::EGRESS_RULES)]).collect();
        let allow =
            |matches: Match, actions| Flow::new(table::SOURCE, OWN_SOURCE, matches.in_port(self.ofport), actions);
        let unfiltered = unfiltered.into_iter().map(|matches| allow(matches, vec![ONWARD]));
        unfiltered.chain(ip.into_iter().map(|matches| allow(matches, to_rules.clone()))).collect()
    }

    /// For packets to its own IP addresses in broadcast and multicast frames.
    fn addressed_multicast(&self) -> Vec<Flow> {
        let fixed = self.port.fixed_ips.iter().map(|&ip| {
            if !self.resident {
                return flooded::own_address(self.ofport, ip.into());
            }
            let to_guest = [Action::set_reg(PORT_REGISTER, self.ofport.0), Action::Goto(switching::DELIVER)];
            Flow::new(switching::DESTINATION, 5, self.on_network().multicast().ip_dst(ip), to_guest)
        });
        let pairs = self.port.allowed_address_pairs.iter().map(|pair| flooded::own_address(self.ofport, pair.ip));
        fixed.chain(pairs).collect()
    }

    fn tracking(&self, mode: Mode) -> Vec<Flow> {
        let own = || Match::new().reg(PORT_REGISTER, self.ofport.0);
        let mut flows = Vec::new();
        if mode == Mode::Stateless {
            let untracked = [Action::CtClear, Action::Resubmit(table::INGRESS_RULES)];
            flows.extend(both_versions(own()).map(|matches| Flow::new(table::INGRESS, 55, matches, untracked.clone())));
            // Its fragments are tracked all the same, to be put together.
            flows.push(Flow::new(
                table::INGRESS_ACCEPT,
                priority::UNRECORDED,
                own(),
                pings::accept(PacketDirection::Ingress),
            ));
            return flows;
        }
        flows.extend(answers::port(self.port, self.ofport));
        if self.resident {
            // Two guests on one host share a connection's record, so it is made only once both have agreed.
            let to_guest = self.on_network().eth_dst(self.port.mac);
            flows.push(Flow::new(table::EGRESS_ACCEPT, priority::LEFT_TO_RECEIVER, to_guest, [ONWARD]));
        }
        flows
    }

    fn arp(&self) -> impl Iterator<Item = Match> {
        self.addresses().filter_map(|Address { mac, ip }| match ip {
            IpNet::V4(prefix) => Some(Match::new().eth_src(mac).arp_spa(prefix).exact(Field::ArpSha, u64::from(mac))),
            IpNet::V6(_) => None,
        })
    }

    /// Solicitations and advertisements that claim only its own addresses. An absent option reads as zero.
    fn neighbour_discovery(&self) -> impl Iterator<Item = Match> {
        let solicitation = |mac| Match::new().icmpv6_type(NEIGHBOUR_SOLICITATION).exact(Field::NdSll, u64::from(mac));
        let advertisements = self.addresses().flat_map(|Address { mac, ip }| {
            let IpNet::V6(prefix) = ip else { return Vec::new() };
            let about = Match::new().icmpv6_type(NEIGHBOUR_ADVERTISEMENT).nd_target(prefix);
            [mac, Mac::ZERO].map(|mac| about.clone().exact(Field::NdTll, u64::from(mac))).into()
        });
        self.macs().into_iter().chain([Mac::ZERO]).map(solicitation).chain(advertisements)
    }

    /// Its fixed addresses and allowed pairs, and the link-local address of each MAC address.
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let link_local = |mac: Mac| Address { mac, ip: IpAddr::V6(mac.link_local()).into() };
        self.port.addresses().into_iter().chain(self.macs().into_iter().map(link_local))
    }

    fn macs(&self) -> BTreeSet<Mac> {
        self.port.allowed_address_pairs.iter().map(|pair| pair.mac).chain([self.port.mac]).collect()
    }

    fn on_network(&self) -> Match {
        Match::new().reg(NETWORK_REGISTER, self.vlan.get().into())
    }
}

/// Accepts what the rules allow, of the packets with this value in the port's register.
pub(super) fn rule_flows(
    port_register: u32,
    permits: &[Permit],
    conjunctions: &BTreeMap<RemoteSet, Conjunction>,
    with_replies: bool,
) -> Vec<Flow> {
    let mut flows = Vec::new();
    for permit in permits {
        for (direction, matches) in permit.packets(with_replies) {
            let matches = matches.reg(PORT_REGISTER, port_register);
            let plain = |matches| Flow::new(direction.rules(), priority::RULE, matches, [direction.accept()]);
            flows.extend(match (permit.remote, RemoteSet::of(permit.remote)) {
                (_, Some(set)) => conjunctions.get(&set).map(|conjunction| conjunction.rule(direction, matches)),
                (Remote::Prefix(prefix), _) => Some(plain(direction.far_end(matches, prefix))),
                _ => Some(plain(matches)),
            });
        }
    }
    flows
}

/// Refuses what would add to the port's tracked connections, whichever end opens it.
pub(crate) fn no_new_connections(port: OfPort) -> [Flow; 2] {
    let new = || state(CtState::NEW, CtState::ESTABLISHED).reg(PORT_REGISTER, port.0);
    PacketDirection::BOTH.map(|direction| Flow::new(direction.accepted(), priority::OVER_SHARE, new(), []))
}
