//! Broadcast and multicast on their way to filtered ports.
//!
//! All receivers would share one tracked connection, so a flooded packet is judged without one: it is always a request,
//! and no port's verdict is recorded where another's would find it. The exception is a packet for one of the port's own
//! IP addresses in a multicast frame, as some clusters send them, which is tracked like unicast.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use isospin_ovs::{Action, Ct, CtState, Flow, Match, OfPort};

use super::{
    direction::TO_GUEST,
    ip_frag,
    matches::{both_versions, state},
    priority,
    registers::ZONE,
    strays::CtStage,
    table,
};
use crate::plan::flows::{
    IPV4_MULTICAST, PORT_REGISTER,
    flag::{ADDRESSED, FLOODED},
    flood,
};

const IPV6_MULTICAST: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8));

/// These lie below the flows of stateless ports in the table of entry, and above those that track unicast.
const NOBODYS_ADDRESS: u16 = 54;
const OWN_ADDRESS: u16 = 53;
const OTHER_ADDRESS: u16 = 52;
const TRACK_A_COPY: u16 = 51;

/// What happens to broadcast and multicast.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Multicast {
    Filtered,
    /// It reaches every port of its network, as under the stock `openvswitch` driver.
    Unfiltered,
}

/// `exempt` matches the Ethernet types that need no rule.
pub(super) fn shared(multicast: Multicast, exempt: impl Iterator<Item = Match>) -> Vec<Flow> {
    let to_all = |matches| Flow::new(flood::table::FILTER, 1, matches, [Action::Resubmit(flood::table::EXEMPT)]);
    if multicast == Multicast::Unfiltered {
        let snooped = Flow::new(table::INGRESS, priority::FRAGMENT + 1, FLOODED.is(true, Match::new()), [TO_GUEST]);
        return vec![to_all(Match::new()), snooped];
    }
    let mut flows: Vec<Flow> = exempt.map(to_all).collect();
    // What the tracker finds does not matter here. Its recirculation gives this part of the ports limits of its own.
    let to_each = [FLOODED.set(true), Ct::lookup(ZONE, flood::table::JUDGED)];
    flows.extend(both_versions(Match::new()).map(|ip| Flow::new(flood::table::FILTER, 1, ip, to_each.clone())));
    let to_each = [vec![FLOODED.set(true)], CtStage::Flood.track()].concat();
    flows.extend(ip_frag::any(Match::new()).map(|ip| Flow::new(flood::table::FILTER, 2, ip, to_each.clone())));

    let as_request = |priority, matches| {
        Flow::new(table::INGRESS, priority, matches, [Action::CtClear, Action::Resubmit(table::INGRESS_RULES)])
    };
    // An allowed pair may be wide enough to contain these.
    let nobodys = [IPV4_MULTICAST, IpAddr::V4(Ipv4Addr::BROADCAST).into(), IPV6_MULTICAST];
    flows.extend(nobodys.map(|prefix| as_request(NOBODYS_ADDRESS, unsorted().ip_dst(prefix))));
    flows.extend(both_versions(unsorted()).map(|matches| as_request(OTHER_ADDRESS, matches)));
    // The ports whose turn comes next must not be sent the tracker's strays.
    let untracked = both_versions(ADDRESSED.is(true, state(CtState::empty(), CtState::TRACKED)));
    let track = [Action::Clone(vec![Ct::lookup(ZONE, table::INGRESS_RULES)])];
    flows.extend(untracked.map(|matches| Flow::new(table::INGRESS, TRACK_A_COPY, matches, track.clone())));
    flows
}

/// Has flooded packets for `address` tracked on their way to the port that may use it.
pub(super) fn own_address(ofport: OfPort, address: IpNet) -> Flow {
    let like_unicast = [ADDRESSED.set(true), Action::Resubmit(table::INGRESS), ADDRESSED.set(false)];
    Flow::new(table::INGRESS, OWN_ADDRESS, unsorted().reg(PORT_REGISTER, ofport.0).ip_dst(address), like_unicast)
}

fn unsorted() -> Match {
    ADDRESSED.is(false, FLOODED.is(true, Match::new()))
}
