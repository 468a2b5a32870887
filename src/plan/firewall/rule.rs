//! One security group rule: checked, and turned into matches.

use std::{fmt, ops::RangeInclusive};

use isospin_model::protocol_name;
use isospin_ovs::{CtState, Field, Match, ip_proto};

use super::{direction::PacketDirection, ip_frag, remote::Peer};
use crate::msgs::objects::{Direction, Ethertype, Remote, Rule, Traffic};

const IPV6_FRAGMENT: u8 = 44;

/// What a valid rule allows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Permit {
    pub direction: Direction,
    pub ethertype: Ethertype,
    pub service: Service,
    pub remote: Remote,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Service {
    Any,
    Protocol(u8),
    /// Destination ports of TCP, UDP or SCTP.
    Ports(u8, RangeInclusive<u16>),
    Icmp {
        kind: u8,
        code: Option<u8>,
    },
}

impl Permit {
    /// Reads a rule, or says why it allows nothing.
    pub(crate) fn read(rule: &Rule) -> Result<Self, String> {
        let traffic = rule.traffic.as_ref().map_err(Clone::clone)?;
        let &Traffic { direction, ethertype, remote, .. } = traffic;
        if let Remote::Prefix(prefix) = remote
            && prefix.addr().is_ipv4() != (ethertype == Ethertype::Ipv4)
        {
            return Err(format!("the prefix {prefix} is not of the rule's ethertype"));
        }
        Ok(Self { direction, ethertype, service: Service::read(traffic)?, remote })
    }

    /// Whether the rule's flows take `packet`, which goes in `direction`. `peers` are those of the set that it names.
    pub(crate) fn allows(&self, direction: Direction, packet: &Match, peers: &[Peer]) -> bool {
        let direction = if direction == Direction::Egress { PacketDirection::Egress } else { PacketDirection::Ingress };
        let far_end = match self.remote {
            Remote::Any => true,
            Remote::Prefix(prefix) => Peer::from(prefix).matches(direction).covers(packet),
            Remote::Group(_) | Remote::AddressGroup(_) => {
                peers.iter().any(|peer| peer.matches(direction).covers(packet))
            }
        };
        far_end && self.packets(true).iter().any(|(its_way, matches)| *its_way == direction && matches.covers(packet))
    }

    /// The packets that the rule allows, but for their other end: those of the side that begins, and with `stateful`
    /// their replies.
    pub(super) fn packets(&self, stateful: bool) -> Vec<(PacketDirection, Match)> {
        let (forth, back) = if self.direction == Direction::Egress {
            (PacketDirection::Egress, PacketDirection::Ingress)
        } else {
            (PacketDirection::Ingress, PacketDirection::Egress)
        };
        let ip = if self.ethertype == Ethertype::Ipv4 { Match::new().ipv4() } else { Match::new().ipv6() };
        let requests = self.narrow(ip.clone().ct_state(CtState::empty(), CtState::REPLY), false);
        let replies =
            if stateful { self.narrow(ip.ct_state(CtState::REPLY, CtState::empty()), true) } else { Vec::new() };
        let going = |direction| move |matches| (direction, matches);
        requests.into_iter().map(going(forth)).chain(replies.into_iter().map(going(back))).collect()
    }

    /// A stateless port judges singly the fragments that the userspace tracker cannot put together. The later ones read
    /// as port 0, as ICMP type 0, and in IPv6 as a protocol of their own, none of which must be taken at its word.
    fn narrow(&self, ip: Match, reply: bool) -> Vec<Match> {
        let unless_later = |fits_later: bool| if fits_later { ip_frag::with_header(ip.clone()) } else { ip.clone() };
        match self.service {
            Service::Any => vec![ip.clone()],
            Service::Protocol(protocol) => vec![unless_later(protocol == IPV6_FRAGMENT).ip_proto(protocol)],
            Service::Ports(protocol, ref range) => {
                let (source, destination) = match protocol {
                    ip_proto::TCP => (Field::TcpSrc, Field::TcpDst),
                    ip_proto::UDP => (Field::UdpSrc, Field::UdpDst),
                    _ => (Field::SctpSrc, Field::SctpDst),
                };
                let field = if reply { source } else { destination };
                let block =
                    |(first, mask): (u16, u16)| unless_later(first == 0).ip_proto(protocol).masked(field, first, mask);
                blocks(range).map(block).collect()
            }
            Service::Icmp { kind, code } => {
                let (kind_field, code_field) = match self.ethertype {
                    Ethertype::Ipv4 => (Field::IcmpType, Field::IcmpCode),
                    Ethertype::Ipv6 => (Field::Icmpv6Type, Field::Icmpv6Code),
                };
                let of_kind = |kind: u8| unless_later(kind == 0).ip_proto(icmp(self.ethertype)).exact(kind_field, kind);
                match (reply, code) {
                    (true, _) => answer_to(self.ethertype, kind).map(of_kind).into_iter().collect(),
                    (false, Some(code)) => vec![of_kind(kind).exact(code_field, code)],
                    (false, None) => vec![of_kind(kind)],
                }
            }
        }
    }
}

impl Service {
    fn read(traffic: &Traffic) -> Result<Self, String> {
        let protocol = match traffic.protocol.as_deref().map_or(Ok(0), protocol_number)? {
            ip_proto::ICMP => icmp(traffic.ethertype),
            protocol => protocol,
        };
        let byte = |number: u16| u8::try_from(number).map_err(|_| format!("{number} is no ICMP type or code"));
        match (protocol, traffic.port_range_min, traffic.port_range_max) {
            (0, None, None) => Ok(Self::Any),
            (_, None, None) => Ok(Self::Protocol(protocol)),
            (_, Some(kind), code) if protocol == icmp(traffic.ethertype) => {
                Ok(Self::Icmp { kind: byte(kind)?, code: code.map(byte).transpose()? })
            }
            (_, None, Some(_)) => Err("it has port_range_max without port_range_min".to_owned()),
            (1.., Some(0 | 1), Some(u16::MAX)) => Ok(Self::Protocol(protocol)),
            (ip_proto::TCP | ip_proto::UDP | ip_proto::SCTP, Some(first), last) => match last.unwrap_or(first) {
                last if last < first => Err(format!("its port range {first} to {last} is empty")),
                last => Ok(Self::Ports(protocol, first..=last)),
            },
            _ => Err(format!("Open vSwitch cannot match the ports of IP protocol {protocol}")),
        }
    }
}

/// 0 stands for any protocol.
pub(crate) fn protocol_number(text: &str) -> Result<u8, String> {
    isospin_model::protocol_number(&text.to_lowercase()).ok_or_else(|| format!("{text:?} is not an IP protocol"))
}

fn icmp(ethertype: Ethertype) -> u8 {
    if ethertype == Ethertype::Ipv4 { ip_proto::ICMP } else { ip_proto::ICMPV6 }
}

/// The ICMP type that the connection tracker takes for the reply to `kind`.
fn answer_to(ethertype: Ethertype, kind: u8) -> Option<u8> {
    match (ethertype, kind) {
        (Ethertype::Ipv4, 8) => Some(0),
        (Ethertype::Ipv4, 13 | 15 | 17) | (Ethertype::Ipv6, 128 | 139) => Some(kind + 1),
        _ => None,
    }
}

/// Covers a range with the fewest aligned blocks, each as its first port and mask.
fn blocks(range: &RangeInclusive<u16>) -> impl Iterator<Item = (u16, u16)> {
    let (mut next, end) = (u32::from(*range.start()), u32::from(*range.end()) + 1);
    std::iter::from_fn(move || {
        let size = 1 << next.trailing_zeros().min(end.checked_sub(next)?.checked_ilog2()?);
        next += size;
        Some(((next - size) as u16, !(size - 1) as u16))
    })
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (direction, towards) =
            if self.direction == Direction::Egress { ("egress", "to") } else { ("ingress", "from") };
        write!(f, "{direction} {}", if self.ethertype == Ethertype::Ipv4 { "IPv4" } else { "IPv6" })?;
        let name = |protocol: u8| protocol_name(protocol).map_or_else(|| format!("protocol {protocol}"), str::to_owned);
        match &self.service {
            Service::Any => Ok(()),
            Service::Protocol(protocol) => write!(f, " {}", name(*protocol)),
            Service::Ports(protocol, ports) if ports.len() == 1 => write!(f, " {} {}", name(*protocol), ports.start()),
            Service::Ports(protocol, ports) => write!(f, " {} {}-{}", name(*protocol), ports.start(), ports.end()),
            Service::Icmp { kind, code: None } => write!(f, " icmp type {kind}"),
            Service::Icmp { kind, code: Some(code) } => write!(f, " icmp type {kind} code {code}"),
        }?;
        match self.remote {
            Remote::Any => write!(f, " {towards} anywhere"),
            Remote::Prefix(prefix) => write!(f, " {towards} {prefix}"),
            Remote::Group(group) => write!(f, " {towards} group {group}"),
            Remote::AddressGroup(group) => write!(f, " {towards} address group {group}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn blocks_cover_their_range_once_and_nothing_else(a: u16, b: u16, port: u16) {
            for range in [a.min(b)..=a.max(b), 0..=a, a..=u16::MAX] {
                for port in [port, a, b, a.wrapping_sub(1), a.wrapping_add(1)] {
                    let hits = blocks(&range).filter(|&(first, mask)| port & mask == first).count();
                    prop_assert_eq!(hits, usize::from(range.contains(&port)));
                }
                prop_assert!(blocks(&range).count() <= 30);
            }
        }
    }
}
