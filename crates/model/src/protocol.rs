//! IP protocols, as security group rules name them.

#[rustfmt::skip]
const NAMES: [(&str, u8); 25] = [
    ("ip", 0), ("hopopt", 0), ("icmp", 1), ("igmp", 2), ("ipip", 4), ("tcp", 6), ("egp", 8), ("udp", 17), ("dccp", 33),
    ("ipv6-encap", 41), ("ipv6-route", 43), ("ipv6-frag", 44), ("rsvp", 46), ("gre", 47), ("esp", 50), ("ah", 51),
    ("ipv6-icmp", 58), ("icmpv6", 58), ("ipv6-nonxt", 59), ("ipv6-opts", 60), ("ospf", 89), ("vrrp", 112),
    ("pgm", 113), ("sctp", 132), ("udplite", 136),
];

/// The name that Neutron has for a protocol.
pub fn protocol_name(protocol: u8) -> Option<&'static str> {
    NAMES.iter().find(|&&(_, number)| number == protocol).map(|&(name, _)| name)
}

/// The number of a protocol that is given in decimal, or by one of Neutron's lower-case names.
pub fn protocol_number(protocol: &str) -> Option<u8> {
    protocol.parse().ok().or_else(|| NAMES.iter().find(|(name, _)| *name == protocol).map(|&(_, number)| number))
}
