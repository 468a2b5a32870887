//! Packets that the agents make themselves.

use std::net::Ipv6Addr;

use isospin_model::Mac;

pub(super) const IPV6: [u8; 2] = [0x86, 0xdd];
pub(super) const ICMPV6: u8 = 58;
const ECHO_REPLY: u8 = 129;
pub(super) const ADVERTISEMENT: u8 = 136;
pub(super) const TARGETS_MAC_OPTION: [u8; 2] = [2, 1];
pub(super) const ALL_NODES: Mac = Mac([0x33, 0x33, 0, 0, 0, 1]);

/// All of a frame after its MAC addresses. `message` is short, and has zeros for its checksum.
pub(super) fn icmpv6(source: Ipv6Addr, destination: Ipv6Addr, mut message: Vec<u8>) -> Vec<u8> {
    let ends = [source.octets(), destination.octets()].concat();
    let length = message.len() as u8;
    let sum = checksum(&[&ends[..], &[0, length, 0, ICMPV6], &message].concat());
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    [&IPV6[..], &[0x60, 0, 0, 0, 0, length, ICMPV6, 255], &ends, &message].concat()
}

/// A frame for the connection tracker alone, so without MAC addresses.
pub(crate) fn echo_reply(source: Ipv6Addr, destination: Ipv6Addr, id: u16) -> Vec<u8> {
    let [high, low] = id.to_be_bytes();
    [vec![0; 12], icmpv6(source, destination, vec![ECHO_REPLY, 0, 0, 0, high, low, 0, 0])].concat()
}

/// A frame that makes every node on the link send the address's packets to `mac`.
pub(crate) fn advertisement(mac: Mac, address: Ipv6Addr) -> Vec<u8> {
    const OVERRIDE: u8 = 0x20;
    let header = [ADVERTISEMENT, 0, 0, 0, OVERRIDE, 0, 0, 0];
    let message = [&header[..], &address.octets(), &TARGETS_MAC_OPTION, &mac.0].concat();
    let packet = icmpv6(mac.link_local(), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1), message);
    [&ALL_NODES.0[..], &mac.0, &packet].concat()
}

/// The Internet checksum of an even number of bytes.
pub(crate) fn checksum(bytes: &[u8]) -> u16 {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    !bytes.as_chunks().0.iter().fold(0, add)
}
