//! Local IPs on the integration bridge. `docs/local-ips.md` follows a packet through the tables.
//!
//! A request gets the port's own address before the firewall, and a reply gets the local IP after it. So the firewall
//! sees an ordinary connection between two guests, and the label of its record remembers which address was asked.

use std::net::{IpAddr, Ipv4Addr};

use isospin_model::Mac;
use isospin_ovs::{Action, Bits, Ct, CtState, Field, Flow, Match, OfPort, Zone};

use super::flows::{
    LocalVlan, NETWORK_REGISTER, PORT_REGISTER, arp,
    flag::{FLOODED, FROM_GUEST},
    integration::{self, SEND_TO_PORT, priority::CHOSEN, table as switching},
};
use crate::msgs::{
    local_ip::{Association, IpMode},
    objects::Port,
};

/// The stock agent does this work in tables 30 and 31, which stay free for its return.
pub(crate) mod table {
    pub(crate) const REQUEST: u8 = 32;
    pub(crate) const TRACKED: u8 = 33;
    pub(crate) const RECORD: u8 = 34;
}

/// Holds the local IP that a request was sent to, or 0.
const ASKED_REGISTER: u8 = 3;
/// The same, of a connection's latest request.
const ASKED: Bits = Field::CtLabel.bits(64, 32);
/// In `pkt_mark` above a port's number. The firewall's fragments have 1 to 6 there.
const MARK: u32 = 7 << 16;
/// Above every port's claim to an address.
const EXEMPT: u16 = u16::MAX;
const UNTRANSLATABLE: u16 = EXEMPT - 1;
const ONWARD: Action = Action::Resubmit(switching::BANDWIDTH);

/// An association that a host can serve.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Served {
    pub address: Ipv4Addr,
    /// What the address is translated to, if anything.
    pub fixed_ip: Option<Ipv4Addr>,
}

impl Served {
    /// The error is why `port` cannot serve it.
    pub(crate) fn read(association: &Association, port: &Port) -> Result<Self, String> {
        let (IpAddr::V4(address), IpAddr::V4(fixed_ip)) = (association.address(), association.fixed_ip) else {
            return Err("only IPv4 is supported".to_owned());
        };
        if port.is_trusted() {
            return Err(format!("the port belongs to {}", port.device_owner));
        }
        if !port.fixed_ips.contains(&association.fixed_ip) {
            return Err(format!("the port no longer has {fixed_ip}"));
        }
        Ok(Self { address, fixed_ip: (association.mode() == IpMode::Translate).then_some(fixed_ip) })
    }
}

pub(crate) fn shared() -> Vec<Flow> {
    let any = Match::new;
    vec![
        // A probe for a duplicate address is for the address's real owner to answer.
        Flow::new(table::REQUEST, EXEMPT, any().arp_spa(Ipv4Addr::UNSPECIFIED), [ONWARD]),
        Flow::new(table::REQUEST, 0, any(), [ONWARD]),
        Flow::new(table::TRACKED, 0, any(), []),
        already_recorded(Ipv4Addr::UNSPECIFIED),
        Flow::new(table::RECORD, 0, any(), SEND_TO_PORT),
    ]
}

/// What every port has.
pub(crate) fn port(port: &Port, ofport: OfPort, vlan: LocalVlan, filtered: bool) -> Vec<Flow> {
    let to_port = || Match::new().reg(PORT_REGISTER, ofport.0);
    // The userspace tracker may return others' fragments too, under this packet's registers but with their own marks.
    let returned = to_port().exact(Field::PktMark, MARK | ofport.0);
    let mut flows = vec![Flow::new(table::TRACKED, 1, returned, [unmark(), Action::Resubmit(switching::OUTPUT)])];
    if port.is_trusted() {
        // A reply that a router carries gets the local IP only as it reaches the guest.
        flows.push(Flow::new(switching::OUTPUT, 6, to_port(), SEND_TO_PORT));
        return flows;
    }
    let enter = [integration::enter(vlan), FROM_GUEST.set(true), Action::Resubmit(table::REQUEST)];
    flows.push(Flow::new(switching::PACKET_RATE, 1, Match::new().in_port(ofport), enter));
    if !filtered {
        let for_guest = to_port().reg(NETWORK_REGISTER, vlan.get().into()).ipv4();
        flows.push(Flow::new(switching::DELIVER, CHOSEN + 1, for_guest, [Action::Resubmit(switching::OUTPUT)]));
    }
    flows
}

/// What a port has for a local IP that it serves.
pub(crate) fn served(Served { address, fixed_ip }: Served, mac: Mac, ofport: OfPort, vlan: LocalVlan) -> Vec<Flow> {
    let on_network = || Match::new().reg(NETWORK_REGISTER, vlan.get().into());
    let from_port = || Match::new().in_port(ofport);
    let mut redirect = vec![Action::set_mac(Field::EthDst, mac)];
    if let Some(fixed_ip) = fixed_ip {
        redirect.push(Action::set_reg(ASKED_REGISTER, address.into()));
        redirect.push(Action::set(Field::Ipv4Dst, u32::from(fixed_ip)));
    }
    redirect.push(ONWARD);
    let mut flows = vec![
        // The port itself reaches the address's real owner, and that owner may announce itself.
        Flow::new(table::REQUEST, EXEMPT, from_port().arp_tpa(address), [ONWARD]),
        Flow::new(table::REQUEST, EXEMPT, from_port().ip_dst(IpAddr::V4(address)), [ONWARD]),
        Flow::new(table::REQUEST, EXEMPT, on_network().arp_spa(address), [ONWARD]),
        Flow::new(table::REQUEST, claim(ofport), arp::request(on_network(), address), arp::reply(address, mac)),
        Flow::new(table::REQUEST, claim(ofport), on_network().unicast().ip_dst(IpAddr::V4(address)), redirect),
    ];
    let Some(fixed_ip) = fixed_ip.map(IpAddr::V4) else { return flows };

    let zone = Zone::Fixed(vlan.get());
    let request = FROM_GUEST.is(true, FLOODED.is(false, Match::new().reg(PORT_REGISTER, ofport.0).ip_dst(fixed_ip)));
    let exec = vec![Action::Move { from: Field::reg(ASKED_REGISTER).all(), to: ASKED }];
    let record = Action::Clone(vec![Action::Ct(Box::new(Ct { zone, commit: true, force: false, table: None, exec }))]);
    let reply = || FLOODED.is(false, on_network().ip_src(fixed_ip));
    let untracked = reply().ct_state(CtState::empty(), CtState::TRACKED | CtState::INVALID);
    let track = [
        Action::set(Field::PktMark, MARK),
        Action::Move { from: Field::reg(PORT_REGISTER).bits(0, 16), to: Field::PktMark.bits(0, 16) },
        Ct::lookup(zone, table::TRACKED),
        unmark(),
    ];
    let restore = Action::set(Field::Ipv4Src, u32::from(address));
    // On a copy, since the sender's firewall may still have to record the packet as it was.
    let restored = Action::Clone([restore].into_iter().chain(SEND_TO_PORT).collect());
    flows.extend([
        Flow::new(switching::OUTPUT, 4, asked_of(address, reply()), [restored]),
        Flow::new(switching::OUTPUT, 3, untracked, track),
        Flow::new(switching::OUTPUT, 2, request.clone(), [Action::Resubmit(table::RECORD)]),
        already_recorded(address),
        Flow::new(table::RECORD, 1, request, [record].into_iter().chain(SEND_TO_PORT)),
    ]);
    flows
}

/// Drops what the userspace datapath would spoil. As it changes an address it corrects the checksum of TCP or UDP in
/// every fragment, although all but the first have payload in that place. Nor can it record a fragment twice.
pub(crate) fn without_fragments(Served { address, fixed_ip }: Served, vlan: LocalVlan) -> Vec<Flow> {
    let Some(fixed_ip) = fixed_ip else { return Vec::new() };
    let fragment = || Match::new().reg(NETWORK_REGISTER, vlan.get().into()).ipv4().masked(Field::IpFrag, 1_u8, 1_u8);
    let request = fragment().ip_dst(IpAddr::V4(address));
    let reply = asked_of(address, fragment().ip_src(IpAddr::V4(fixed_ip)));
    vec![Flow::new(table::REQUEST, UNTRANSLATABLE, request, []), Flow::new(switching::OUTPUT, 5, reply, [])]
}

/// For a port that may get no new connection. Those that have a record keep their local IP.
pub(crate) fn no_new_records(ofport: OfPort) -> [Flow; 2] {
    [Match::new().in_port(ofport), Match::new().reg(PORT_REGISTER, ofport.0)]
        .map(|either_end| Flow::new(table::RECORD, 2, either_end, SEND_TO_PORT))
}

/// Of several ports with one local IP, the one with the lowest number serves it.
fn claim(ofport: OfPort) -> u16 {
    UNTRANSLATABLE - 1 - ofport.0 as u16
}

/// The port to which a flow of [`table::REQUEST`] sends a packet, if it does.
pub(crate) fn claimant(priority: u16) -> Option<OfPort> {
    (1..UNTRANSLATABLE).contains(&priority).then(|| OfPort((UNTRANSLATABLE - 1 - priority).into()))
}

fn already_recorded(address: Ipv4Addr) -> Flow {
    Flow::new(table::RECORD, 2, asked_of(address, Match::new().reg(ASKED_REGISTER, address.into())), SEND_TO_PORT)
}

/// Narrows `matches` to connections whose latest request went to `address`.
fn asked_of(address: Ipv4Addr, matches: Match) -> Match {
    let [value, mask] = [u32::from(address), u32::MAX].map(|bits| u128::from(bits) << ASKED.offset);
    matches.ct_state(CtState::TRACKED, CtState::empty()).masked(Field::CtLabel, value, mask)
}

fn unmark() -> Action {
    Action::set(Field::PktMark, 0_u32)
}
