//! Hand-made frames, for [`Namespace::send_frame`](crate::Namespace::send_frame).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::Mac;

/// An EtherType set aside for experiments. tcpdump matches it with `ether proto 0x88b5`.
pub const EXPERIMENTAL: u16 = 0x88b5;
/// The EtherType with which QEMU announces a guest that has migrated.
pub const REVERSE_ARP: u16 = 0x8035;

/// An Ethernet frame, padded to the least length.
pub fn ethernet(from: Mac, to: Mac, ethertype: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&to.0[..], &from.0, &ethertype.to_be_bytes(), payload].concat();
    frame.resize(frame.len().max(60), 0);
    frame
}

/// The frame with a VLAN tag put in.
pub fn tagged(vlan: u16, frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &vlan.to_be_bytes(), &frame[12..]].concat()
}

/// A broadcast ARP request from `from`, in which `sender` asks for `target`. Equal addresses make it gratuitous.
pub fn arp_request(from: Mac, sender: (Mac, Ipv4Addr), target: Ipv4Addr) -> Vec<u8> {
    arp(from, Mac::BROADCAST, 1, sender, (Mac::ZERO, target))
}

/// An ARP reply from `from`, which tells `target` the addresses of `sender`.
pub fn arp_reply(from: Mac, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    arp(from, target.0, 2, sender, target)
}

fn arp(from: Mac, to: Mac, operation: u8, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let header = [0, 1, 8, 0, 6, 4, 0, operation];
    ethernet(
        from,
        to,
        0x0806,
        &[&header[..], &sender.0.0, &sender.1.octets(), &target.0.0, &target.1.octets()].concat(),
    )
}

/// A UDP datagram over IPv4 or IPv6, between two ends given as MAC, address and port.
pub fn udp(from: (Mac, IpAddr, u16), to: (Mac, IpAddr, u16), payload: &[u8]) -> Vec<u8> {
    let length = (8 + payload.len()) as u16;
    let datagram = [&from.2.to_be_bytes()[..], &to.2.to_be_bytes(), &length.to_be_bytes(), &[0, 0], payload].concat();
    ip((from.0, from.1), (to.0, to.1), 17, datagram, 6)
}

/// An ICMPv6 message, whose `body` follows the checksum.
pub fn icmpv6(from: (Mac, Ipv6Addr), to: (Mac, Ipv6Addr), icmp_type: u8, body: &[u8]) -> Vec<u8> {
    ip((from.0, from.1.into()), (to.0, to.1.into()), 58, [&[icmp_type, 0, 0, 0], body].concat(), 2)
}

/// A neighbour advertisement that overrides the receiver's cache with `claim`.
pub fn neighbour_advertisement(from: (Mac, Ipv6Addr), to: (Mac, Ipv6Addr), claim: (Mac, Ipv6Addr)) -> Vec<u8> {
    icmpv6(from, to, 136, &[&[0x20, 0, 0, 0][..], &claim.1.octets(), &[2, 1], &claim.0.0].concat())
}

/// An IGMP message of version 2 about `group`, followed by `text`.
pub fn igmp(from: (Mac, IpAddr), to: Ipv4Addr, igmp_type: u8, group: Ipv4Addr, text: &str) -> Vec<u8> {
    let mut message = [&[igmp_type, 1, 0, 0][..], &group.octets(), text.as_bytes()].concat();
    let [_, b, c, d] = to.octets();
    let mut frame = ip(from, (Mac([1, 0, 0x5e, b & 0x7f, c, d]), to.into()), 2, message.clone(), 2);
    // Its checksum leaves the addresses out.
    let sum = checksum(&message);
    message[2..4].copy_from_slice(&sum);
    frame[34..][..message.len()].copy_from_slice(&message);
    frame
}

/// Wraps a message in IP and Ethernet, and fills in its checksum at `checksum_at`.
fn ip(from: (Mac, IpAddr), to: (Mac, IpAddr), protocol: u8, mut message: Vec<u8>, checksum_at: usize) -> Vec<u8> {
    let addresses = [octets(from.1), octets(to.1)].concat();
    let length = message.len() as u16;
    let sum = checksum(&[&addresses[..], &[0, protocol], &length.to_be_bytes(), &message].concat());
    message[checksum_at..][..2].copy_from_slice(&sum);
    if from.1.is_ipv6() {
        let header = [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[protocol, 255], &addresses].concat();
        return ethernet(from.0, to.0, 0x86dd, &[header, message].concat());
    }
    let mut header =
        [&[0x45, 0][..], &(20 + length).to_be_bytes(), &[0, 0, 0, 0, 64, protocol, 0, 0], &addresses].concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    ethernet(from.0, to.0, 0x0800, &[header, message].concat())
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)));
    // One's complement addition is addition modulo 0xffff. The result is never 0, which to UDP means "none".
    ((0xffff - words.sum::<u64>() % 0xffff) as u16).to_be_bytes()
}
