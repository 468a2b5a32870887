//! The frames by which a distributed router's copy learns which guest holds an address that is listed as a pair.
//!
//! An ordinary request would be answered to the router's MAC address, and so to the copy on the guest's own host. A
//! probe names a group address as its sender instead, so the answer reaches every copy. It names no IP address of
//! the router, so it changes nothing that the guest knows.

use std::net::{IpAddr, Ipv6Addr};

use isospin_model::Mac;

use crate::plan::packet::{self, ADVERTISEMENT, ALL_NODES, ICMPV6, IPV6, TARGETS_MAC_OPTION};

const ARP: [u8; 8] = [8, 6, 0, 1, 8, 0, 6, 4];
const REQUEST: [u8; 2] = [0, 1];
const SOLICITATION: u8 = 135;

/// A guest's word that it holds an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) address: IpAddr,
    pub(crate) mac: Mac,
    /// It was asked, by this copy or another.
    pub(crate) is_answer: bool,
}

/// No machine has it, since it is made of a group address.
fn prober() -> Ipv6Addr {
    Mac::BROADCAST.link_local()
}

/// Asks one guest whether it holds the address.
pub(crate) fn probe(router: Mac, guest: Mac, address: IpAddr) -> Vec<u8> {
    let packet = match address {
        IpAddr::V4(address) => {
            [&ARP[..], &REQUEST, &Mac::BROADCAST.0, &[0; 4], &Mac::ZERO.0, &address.octets()].concat()
        }
        IpAddr::V6(address) => {
            let message = [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &address.octets(), &[1, 1], &ALL_NODES.0].concat();
            packet::icmpv6(prober(), address, message)
        }
    };
    [&guest.0[..], &router.0, &packet].concat()
}

fn at<const N: usize>(frame: &[u8], offset: usize) -> Option<[u8; N]> {
    frame.get(offset..)?.first_chunk().copied()
}

fn is_icmpv6(frame: &[u8], kind: u8) -> bool {
    (at(frame, 12), at(frame, 20), at(frame, 54)) == (Some(IPV6), Some([ICMPV6, 255]), Some([kind]))
}

/// The address that the router's kernel asks for, if the frame is its request.
pub(crate) fn question(frame: &[u8], router: Mac) -> Option<IpAddr> {
    if at(frame, 6)? != router.0 {
        None
    } else if (at(frame, 12)?, at(frame, 20)?, at(frame, 22)?) == (ARP, REQUEST, router.0) {
        at::<4>(frame, 38).map(IpAddr::from)
    } else {
        at::<16>(frame, 62)
            .filter(|_| is_icmpv6(frame, SOLICITATION) && at(frame, 22) != Some(prober().octets()))
            .map(IpAddr::from)
    }
}

/// What an ARP packet or a neighbour advertisement claims.
pub(crate) fn claim(frame: &[u8]) -> Option<Claim> {
    if at(frame, 12) == Some(ARP) {
        let (mac, address) = (Mac(at(frame, 22)?), at::<4>(frame, 28)?.into());
        return Some(Claim { address, mac, is_answer: at(frame, 38)? == [0; 4] });
    }
    if !is_icmpv6(frame, ADVERTISEMENT) {
        return None;
    }
    let mac = Mac(at(frame, if at(frame, 78) == Some(TARGETS_MAC_OPTION) { 80 } else { 6 })?);
    Some(Claim { address: at::<16>(frame, 62)?.into(), mac, is_answer: at(frame, 38)? == prober().octets() })
}
