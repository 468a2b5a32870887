//! Packets that the agents make themselves.

use std::net::Ipv6Addr;

pub(super) const IPV6: [u8; 2] = [0x86, 0xdd];
pub(super) const ICMPV6: u8 = 58;
const ECHO_REPLY: u8 = 129;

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

/// The Internet checksum of an even number of bytes.
pub(crate) fn checksum(bytes: &[u8]) -> u16 {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    !bytes.as_chunks().0.iter().fold(0, add)
}
